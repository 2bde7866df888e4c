import numpy as np
import pytest

from dfm_spark.kernels import holdout
from dfm_spark.kernels.holdout import held_out_quality, hold_out_entries
from dfm_spark.kernels.objective import Objective
from dfm_spark.kernels.queries import Queries
from recs_core.numerics import sparse


def test_an_item_that_a_user_had_in_two_contexts_is_held_out_of_both():
    twice = sparse.from_scipy(np.repeat(np.random.default_rng(0).random((30, 20)) < 0.5, 2, axis=0))
    split = hold_out_entries([Queries(np.arange(0, 61, 2), sparse.empty(60, 0), twice)], seed=0)
    cells = split.held_out.scipy().toarray()
    assert cells.any()
    np.testing.assert_array_equal(cells[::2], cells[1::2])


def test_quality_is_a_credit_by_rank_among_the_unseen_or_minus_the_squared_error():
    training = Queries(np.arange(2), sparse.empty(1, 0), sparse.from_scipy(np.array([[1, 0, 0, 0]])))
    held_out = sparse.from_scipy(np.array([[0, 2, 0, 4]]))
    query = np.float32([[2, 0]])
    items = np.float32([[9, 0], [3, 0], [2, 0.5], [1, 0]])  # The scores are 9, 3, 2.5 and 1.
    numbers = {"scale": 0.5, "confidence": 0.0, "penalty": 0.0, "balance": 0.0, "ridge": 0.0}
    ranking = Objective(ranking=True, binary=False, **numbers)
    rating = ranking._replace(ranking=False)

    assert held_out_quality(held_out, training, query, items, ranking) == pytest.approx(
        2 / 2 + 4 / 2 / (1 + 2 / 15)
    )
    assert held_out_quality(held_out, training, query, items, rating) == pytest.approx(-(1**2 + 3**2) / 2)


def test_ranks_from_a_sample_of_the_items_give_about_the_exact_credit(monkeypatch):
    random = np.random.default_rng(0)
    queries, items = (random.standard_normal((count, 9), np.float32) for count in (300, 2000))
    is_chosen = queries[:, :-1] @ items[:, :-1].T + random.gumbel(size=(300, 2000)) > 9
    entries = Queries(np.arange(301), sparse.empty(300, 0), sparse.from_scipy(is_chosen))
    training, held_out, columns = hold_out_entries([entries], seed=0)
    objective = Objective(True, False, scale=1.0, confidence=0.0, penalty=0.0, balance=0.0, ridge=0.0)
    exact = held_out_quality(held_out, training, queries, items[columns], objective)

    monkeypatch.setattr(holdout, "_POPULAR_RIVALS", 200)
    monkeypatch.setattr(holdout, "_OTHER_RIVALS", 300)
    estimate = held_out_quality(held_out, training, queries, items[columns], objective)

    assert estimate != exact
    assert estimate == pytest.approx(exact, rel=0.05)
