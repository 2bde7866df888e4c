import numpy as np

from dfm_spark.kernels.growing_items import GrowingItems, moved_factors
from dfm_spark.kernels.items import QueryBatch
from dfm_spark.kernels.objective import Objective, all_pairs_gram
from recs_core.numerics import sparse

CODES = Objective(ranking=True, binary=True, scale=0.1, confidence=5.0, penalty=1.0, balance=0.0, ridge=0.0)
REAL = CODES.relaxed(ridge=2.0)
BITS = 8


def towers_of_two_tastes(count=2000):
    random = np.random.default_rng(0)
    tastes = np.where(np.arange(count) % 2, 1, -1)
    vectors = np.sign(tastes[:, None] + random.normal(size=(count, BITS)))
    return np.hstack([vectors, np.zeros((count, 1))]).astype(np.float32)


def exact_factor(towers, users):
    """The real-valued factor that minimises the ranking loss of an item which these users chose once."""
    inputs = np.hstack([towers[:, :-1], np.ones((len(towers), 1))]).astype(float)
    is_chosen = np.isin(np.arange(len(towers)), users)
    weights = 1 + REAL.confidence * is_chosen
    hessian = inputs.T @ (weights[:, None] * inputs) + np.diag([REAL.ridge] * BITS + [REAL.penalty])
    return np.linalg.solve(hessian, inputs.T @ (weights * is_chosen))


def moved(factor, earlier_count, towers, users, objective):
    factors = np.array([factor], np.float32)
    entries = sparse.from_entries(users, np.zeros(len(users), int), 1, (len(towers), 1))
    items = GrowingItems(factors, factors.copy(), np.array([earlier_count]))
    return moved_factors(items, [QueryBatch(entries, towers)], all_pairs_gram(towers, objective), objective)[
        0
    ]


def test_a_new_item_gets_the_scores_of_its_exact_factor():
    towers = towers_of_two_tastes()
    users = np.arange(1, 120, 2)
    inputs = np.hstack([towers[:, :-1], np.ones((len(towers), 1))])
    exact_scores = inputs @ exact_factor(towers, users)
    scores = inputs @ moved(np.zeros(BITS + 1), 0, towers, users, REAL)
    assert np.linalg.norm(scores - exact_scores) < 0.05 * np.linalg.norm(exact_scores)


def test_a_growing_item_comes_near_the_factor_that_all_its_users_would_give():
    towers = towers_of_two_tastes()
    users = np.arange(1, 240, 2)
    before, after = exact_factor(towers, users[:60]), exact_factor(towers, users)
    error = moved(before, 60, towers, users[60:], REAL) - after
    assert np.linalg.norm(error) < 0.2 * np.linalg.norm(before - after)


def test_a_new_items_code_is_nearer_to_those_who_chose_it():
    towers = towers_of_two_tastes()
    code = moved(np.zeros(BITS + 1), 0, towers, np.arange(1, 600, 2), CODES)[:-1]
    assert set(np.abs(code)) == {1}
    assert (towers[1::2, :-1] @ code).mean() > (towers[::2, :-1] @ code).mean() + 2
