import numpy as np

from dfm_spark.kernels.holdout import split
from dfm_spark.kernels.queries import Queries
from recs_core.kernels import sparse


def test_an_item_that_a_user_had_in_two_contexts_is_held_out_of_both():
    twice = sparse.from_scipy(np.repeat(np.random.default_rng(0).random((30, 20)) < 0.5, 2, axis=0))
    _, held, _ = split([Queries(np.arange(0, 61, 2), sparse.empty(60, 0), twice)], seed=0)
    cells = held.scipy().toarray()
    assert cells.any()
    np.testing.assert_array_equal(cells[::2], cells[1::2])
