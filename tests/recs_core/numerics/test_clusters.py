import numpy as np

from recs_core.numerics.clusters import cluster_vectors


def test_every_vector_is_in_one_cluster_of_bounded_size_and_near_that_cluster():
    random = np.random.default_rng(0)
    tastes = random.integers(8, size=2000)
    vectors = np.float32(np.eye(16)[tastes] + 0.05 * random.standard_normal((2000, 16)))
    vectors[:300] = vectors[0]

    clusters = cluster_vectors(vectors, 50, largest=80)

    sizes = np.diff(clusters.edges)
    assert sorted(clusters.members) == [*range(2000)]
    assert 0 < sizes.min() <= sizes.max() == 80
    assignments = np.repeat(np.arange(len(sizes)), sizes)[np.argsort(clusters.members)]
    is_near = clusters.nearest(vectors, sizes, 100)
    assert is_near[np.arange(2000), assignments].all()
    assert (is_near[300:] @ sizes).mean() < 200
    assert not clusters.nearest(vectors, sizes * (np.arange(len(sizes)) > 0), 100)[:, 0].any()
