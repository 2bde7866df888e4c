import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fire_spark.kernels import similarity
from fire_spark.kernels.similarity import Known, Vectors, cosines
from recs_core.numerics import sparse


def test_clusters_find_nearly_all_neighbours_of_embeddings_and_leave_words_alone(monkeypatch):
    for name, value in {"EXACT_PROFILES": 0, "CLUSTER": 20, "NEAR_ONE": 100, "NEAR_A_CLUSTER": 300}.items():
        monkeypatch.setattr(similarity, f"_{name}", value)
    random, none = np.random.default_rng(0), sparse.empty(2000, 0)
    dense = np.float32(
        random.normal(size=(20, 16))[np.arange(2000) % 20] + 0.5 * random.normal(size=(2000, 16))
    )
    vectors = Vectors(none, none.transposed(), dense, 1 / np.linalg.norm(np.float64(dense), axis=1))
    clusters = similarity.clusters_of(vectors, 10)

    found = similarity.cosines_nearby(vectors, clusters, slice(0, len(clusters.centres)), 0.3, 10).scipy()

    exact = cosines(vectors, slice(0, 2000), 0.3, 10).take(clusters.members).scipy()
    assert (found.multiply(exact) > 0).sum() > 0.98 * exact.nnz
    assert similarity.clusters_of(vectors._replace(inverse_lengths=vectors.inverse_lengths / 2), 10) is None


@given(st.integers(0, 1000), st.sampled_from([0, 1, 4]), st.sampled_from([0, 3]), st.floats(0, 1))
def test_adding_profiles_to_known_cosines_equals_computing_all(seed, neighbours, dense_width, fresh_share):
    random = np.random.default_rng(seed)
    tokens, dense = (random.random((15, 6)) < 0.4) * 1.0, random.normal(size=(15, dense_width))
    lengths = sparse.inverse_root((tokens**2).sum(1) + (dense**2).sum(1))
    vectors = Vectors(
        sparse.from_scipy(tokens), sparse.from_scipy(tokens.T), dense.astype(np.float32), lengths
    )
    is_fresh = (random.random(15) < fresh_share) & (np.arange(15) != 7)
    old = np.flatnonzero(~is_fresh)
    before = cosines(vectors.take(old), slice(0, len(old)), 0.3, neighbours)
    edges = sparse.from_entries(old[before.rows], old[before.indices], before.values, (15, 15))

    updated = cosines(vectors, slice(3, 15), 0.3, neighbours, Known(edges, is_fresh))

    whole = cosines(vectors, slice(3, 15), 0.3, neighbours)
    np.testing.assert_allclose(updated.scipy().toarray(), whole.scipy().toarray(), atol=1e-5)
