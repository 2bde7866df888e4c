"""One factor's descent, against its Hessian and gradient written out in full."""

import numpy as np
import pytest

from dfm_spark.kernels import descent
from dfm_spark.kernels.objective import Objective, all_pairs_gram
from dfm_spark.kernels.quadratic import descend
from recs_core.numerics import sparse


def problem(seed, size, rows):
    """Return a random factor, Hessian, Jacobian with so many rows, and gradient."""
    random = np.random.default_rng(seed)
    root, jacobian = (random.standard_normal((count, size), np.float32) for count in (2 * size, rows))
    factor = np.sign(random.standard_normal(size, np.float32))
    gradient = 100 * random.standard_normal(size, np.float32)
    return factor, root.T @ root, jacobian, gradient


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("fit_weight", [False, True])
@pytest.mark.parametrize("rows", [0, 1, 45])
def test_a_descent_lowers_the_objective_as_it_would_with_the_jacobian_multiplied_out(
    binary, fit_weight, rows
):
    start, hessian, jacobian, first_gradient = problem(rows, 17, rows)
    full_hessian = hessian + jacobian.T @ jacobian
    found = start.copy()
    expected = start.copy()
    gradient = first_gradient.copy()
    descend(found, hessian, jacobian, first_gradient.copy(), binary, fit_weight)
    descend(expected, full_hessian, jacobian[:0], gradient, binary, fit_weight)

    change = found - start
    np.testing.assert_allclose(found, expected, atol=1e-3)
    np.testing.assert_allclose(gradient, first_gradient + full_hessian @ change, atol=1e-2)
    assert 2 * first_gradient @ change + change @ full_hessian @ change < 0
    assert (change[-1] != 0) == fit_weight


def test_real_values_reach_their_minimum():
    factor, hessian, jacobian, gradient = problem(0, 3, 5)
    expected = factor - np.linalg.solve(hessian + jacobian.T @ jacobian, gradient)
    start = factor.copy()
    for _ in range(10):
        descend(
            factor,
            hessian,
            jacobian,
            gradient + (hessian + jacobian.T @ jacobian) @ (factor - start),
            False,
            True,
        )
    np.testing.assert_allclose(factor, expected, rtol=1e-3)


def test_a_factor_at_its_minimum_stays_there():
    start, hessian, jacobian, gradient = problem(0, 9, 5)
    factor = start.copy()
    descend(factor, hessian, jacobian, 0 * gradient, False, True)
    assert factor.tolist() == start.tolist()


def test_a_user_with_more_entries_than_the_buffer_takes_gets_the_least_squares_factor():
    random = np.random.default_rng(0)
    count = 2 * descent._MAX_JACOBIAN_ROWS + 5
    items = random.standard_normal((count, 3), np.float32)
    ratings = (items[:, :2] @ [2, -1] + items[:, 2] + 3 + random.standard_normal(count)).astype(np.float32)
    entries = sparse.csr(np.array([0, count]), np.arange(count), ratings, count)
    objective = Objective(False, False, scale=1.0, confidence=0.0, penalty=0.0, balance=0.0, ridge=0.0)
    factors = np.zeros((1, 3), np.float32)
    no_delegates = np.zeros((1, 0), np.float32)
    descent.update_ids(
        factors,
        np.arange(2),
        entries,
        factors.copy(),
        items,
        all_pairs_gram(items, objective),
        no_delegates,
        True,
        objective,
    )
    expected = np.linalg.lstsq(np.c_[items[:, :2], np.ones(count)], ratings - items[:, 2], rcond=None)[0]
    np.testing.assert_allclose(factors[0], expected, rtol=1e-3)
