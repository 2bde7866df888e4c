import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fire_spark.kernels import similarity
from fire_spark.kernels.similarity import EarlierCosines, FeatureVectors, cosine_similarity
from recs_core.numerics import sparse


def test_clusters_find_nearly_all_neighbours_of_embeddings_and_leave_words_alone(monkeypatch):
    monkeypatch.setattr(similarity, "_MAX_EXACT_PROFILES", 0)
    monkeypatch.setattr(similarity, "_CLUSTER_SIZE", 20)
    monkeypatch.setattr(similarity, "_SEARCHED_PER_PROFILE", 100)
    monkeypatch.setattr(similarity, "_SEARCHED_PER_CLUSTER", 300)
    random, none = np.random.default_rng(0), sparse.empty(2000, 0)
    dense = np.float32(
        random.normal(size=(20, 16))[np.arange(2000) % 20] + 0.5 * random.normal(size=(2000, 16))
    )
    vectors = FeatureVectors(none, none.transposed(), dense, 1 / np.linalg.norm(np.float64(dense), axis=1))
    clusters = similarity.clusters_for_search(vectors, 10)

    found = similarity.clustered_cosine_similarity(
        vectors, clusters, slice(0, len(clusters.centres)), 0.3, 10
    ).scipy()

    exact = cosine_similarity(vectors, slice(0, 2000), 0.3, 10).take(clusters.members).scipy()
    assert (found.multiply(exact) > 0).sum() > 0.98 * exact.nnz
    assert (
        similarity.clusters_for_search(vectors._replace(inverse_lengths=vectors.inverse_lengths / 2), 10)
        is None
    )


@given(st.integers(0, 1000), st.sampled_from([0, 1, 4]), st.sampled_from([0, 3]), st.floats(0, 1))
def test_adding_profiles_to_earlier_cosines_equals_computing_all(seed, neighbours, dense_width, new_share):
    random = np.random.default_rng(seed)
    tokens, dense = (random.random((15, 6)) < 0.4) * 1.0, random.normal(size=(15, dense_width))
    lengths = sparse.inverse_root((tokens**2).sum(1) + (dense**2).sum(1))
    vectors = FeatureVectors(
        sparse.from_scipy(tokens), sparse.from_scipy(tokens.T), dense.astype(np.float32), lengths
    )
    is_new = (random.random(15) < new_share) & (np.arange(15) != 7)
    old = np.flatnonzero(~is_new)
    before = cosine_similarity(vectors.take(old), slice(0, len(old)), 0.3, neighbours)
    edges = sparse.from_entries(old[before.rows], old[before.indices], before.values, (15, 15))

    updated = cosine_similarity(vectors, slice(3, 15), 0.3, neighbours, EarlierCosines(edges, is_new))

    whole = cosine_similarity(vectors, slice(3, 15), 0.3, neighbours)
    np.testing.assert_allclose(updated.scipy().toarray(), whole.scipy().toarray(), atol=1e-5)
