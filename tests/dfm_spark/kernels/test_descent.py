"""One factor's descent, against its A and g written out in full."""

import numpy as np
import pytest

from dfm_spark.kernels import descent
from dfm_spark.kernels.objective import Objective, gram
from dfm_spark.kernels.quadratic import descend
from recs_core.numerics import sparse


def problem(seed, size, rows):
    random = np.random.default_rng(seed)
    root, z = (random.standard_normal((count, size), np.float32) for count in (2 * size, rows))
    factor, g = (
        np.sign(random.standard_normal(size, np.float32)),
        100 * random.standard_normal(size, np.float32),
    )
    return factor, root.T @ root, z, g


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("rows", [0, 1, 45])
def test_a_descent_lowers_the_objective_as_it_would_with_z_multiplied_out(binary, weighted, rows):
    start, a, z, first_g = problem(rows, 17, rows)
    whole, found, expected, g = a + z.T @ z, start.copy(), start.copy(), first_g.copy()
    descend(found, a, z, first_g.copy(), binary, weighted)
    descend(expected, whole, z[:0], g, binary, weighted)

    change = found - start
    np.testing.assert_allclose(found, expected, atol=1e-3)
    np.testing.assert_allclose(g, first_g + whole @ change, atol=1e-2)
    assert 2 * first_g @ change + change @ whole @ change < 0
    assert (change[-1] != 0) == weighted


def test_real_values_reach_their_minimum():
    factor, a, z, g = problem(0, 3, 5)
    expected = factor - np.linalg.solve(a + z.T @ z, g)
    start = factor.copy()
    for _ in range(10):
        descend(factor, a, z, g + (a + z.T @ z) @ (factor - start), False, True)
    np.testing.assert_allclose(factor, expected, rtol=1e-3)


def test_a_factor_at_its_minimum_stays_there():
    start, a, z, g = problem(0, 9, 5)
    descend(factor := start.copy(), a, z, 0 * g, False, True)
    assert factor.tolist() == start.tolist()


def test_a_user_with_more_entries_than_are_held_gets_the_least_squares_factor():
    random, count = np.random.default_rng(0), 2 * descent._MOST_ROWS + 5
    items = random.standard_normal((count, 3), np.float32)
    ratings = (items[:, :2] @ [2, -1] + items[:, 2] + 3 + random.standard_normal(count)).astype(np.float32)
    entries = sparse.csr(np.array([0, count]), np.arange(count), ratings, count)
    objective = Objective(False, False, scale=1.0, confidence=0.0, penalty=0.0, balance=0.0, ridge=0.0)
    factors, no_pull = np.zeros((1, 3), np.float32), np.zeros((1, 0), np.float32)
    descent.update_ids(
        factors,
        np.arange(2),
        entries,
        factors.copy(),
        items,
        gram(items, objective),
        no_pull,
        True,
        objective,
    )
    expected = np.linalg.lstsq(np.c_[items[:, :2], np.ones(count)], ratings - items[:, 2], rcond=None)[0]
    np.testing.assert_allclose(factors[0], expected, rtol=1e-3)
