import numpy as np
import scipy.sparse

from fire_spark.kernels.subspace import extend_to_all_items, gram_times, orthonormalise
from recs_core.numerics.sparse import from_scipy


def test_gram_times_equals_the_dense_product():
    matrix = scipy.sparse.random(30, 20, 0.2, random_state=0).toarray()
    basis = np.random.default_rng(0).standard_normal((20, 5), np.float32)
    np.testing.assert_allclose(gram_times(from_scipy(matrix), basis), matrix.T @ matrix @ basis, atol=1e-5)


def test_orthonormalising_gives_the_singular_vectors_without_the_null_ones():
    random = np.random.default_rng(0)
    vectors = (random.normal(size=(40, 3)) @ random.normal(size=(3, 8))).astype(np.float32)
    overlap = orthonormalise(vectors).T @ np.linalg.svd(vectors)[0][:, :3]
    np.testing.assert_allclose(np.abs(overlap), np.eye(3), atol=1e-4)


def test_an_item_with_only_frequent_neighbours_gets_its_exact_row():
    matrix = np.random.default_rng(0).random((30, 8))
    graph, frequent = matrix.T @ matrix, np.array([0, 1, 3, 4, 6, 7])
    graph[np.ix_([2, 5], [2, 5])] = 0
    squares, vectors = (x[..., -2:] for x in np.linalg.eigh(graph))
    [found] = extend_to_all_items(from_scipy(graph), frequent, np.float32(vectors[frequent]), squares)
    np.testing.assert_allclose(found, vectors, atol=1e-5)


def test_zeros_have_no_direction():
    assert orthonormalise(np.zeros((5, 3), np.float32)).shape == (5, 0)
