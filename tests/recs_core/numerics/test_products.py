import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from recs_core.numerics.products import cut_product
from recs_core.numerics.sparse import from_scipy
from tests.support.dense_fire import keep_largest


def small_integers(random, *shape):
    """Make a sparse matrix of small integers, whose products have many exact ties."""
    return random.integers(3, size=shape).astype(np.float32) * (random.random(shape) < 0.4)


@given(seed=st.integers(0, 999), keep=st.integers(0, 25), floor=st.integers(0, 4), with_dense=st.booleans())
def test_cut_product_equals_cutting_the_whole_product(seed, keep, floor, with_dense):
    random = np.random.default_rng(seed)
    left = small_integers(random, 12, 9)
    right = small_integers(random, 9, 20)
    addend = with_dense * small_integers(random, 12, 20)
    whole = left @ right + addend
    dense = addend.__getitem__ if with_dense else None

    cut = cut_product(from_scipy(left), from_scipy(right), keep, floor, dense=dense)

    np.testing.assert_array_equal(cut.scipy().toarray(), keep_largest(whole * (whole >= floor), keep))


def test_a_row_keeps_its_diagonal_among_equals():
    ones = from_scipy(np.ones((4, 1)))
    cut = cut_product(ones, ones.transposed(), keep=2, favoured=np.arange(ones.height)).scipy().toarray()
    assert cut.tolist() == [[1, 1, 0, 0], [1, 1, 0, 0], [1, 0, 1, 0], [1, 0, 0, 1]]


def test_a_wide_product_lists_only_the_columns_of_its_terms():
    """With fewer terms than columns, a column that several terms share must still give one entry."""
    random = np.random.default_rng(0)
    left = small_integers(random, 12, 9)
    right = np.hstack([small_integers(random, 9, 20), np.zeros((9, 200))])

    cut = cut_product(from_scipy(left), from_scipy(right), keep=7)

    np.testing.assert_array_equal(cut.scipy().toarray(), keep_largest(left @ right, 7))
    assert cut.values.all()
