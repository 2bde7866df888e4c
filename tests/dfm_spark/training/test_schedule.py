"""Training on tiny problems with shared, multi-valued, context and session features."""

import json
from dataclasses import replace

import numpy as np
import pytest

from dfm_spark.kernels import items
from dfm_spark.kernels.delegates import best_delegate, delegate_rows
from dfm_spark.kernels.objective import Objective
from dfm_spark.kernels.shared import STEP_SIZES
from dfm_spark.training import shared_step
from dfm_spark.training.id_steps import update_items
from dfm_spark.training.schedule import (
    fit_real_factors,
    rotation_for_signs,
    rounds_on_codes,
    steps_of_round,
    take_signs,
)
from tests.support.tiny_dfm import BITS, brute_objective, groups, tiny_problem

OBJECTIVES = {
    "ranking": Objective(True, True, scale=0.04, confidence=8.0, penalty=0.5, balance=0.1, ridge=0.0),
    "published": Objective(False, True, scale=1.0, confidence=0.0, penalty=0.0, balance=10.0, ridge=0.0),
    "rating": Objective(False, True, scale=0.5, confidence=0.0, penalty=2.0, balance=1.0, ridge=0.0),
}
pytestmark = [
    pytest.mark.parametrize("objective", OBJECTIVES.values(), ids=OBJECTIVES),
    pytest.mark.parametrize("seed", [0, 1]),
]


def start(objective, seed, rounds):
    return fit_real_factors(*tiny_problem(seed, objective.ranking), BITS, objective, rounds)


def first_codes(objective, seed, rounds):
    real = start(objective, seed, rounds)
    return take_signs(real, objective, rotation_for_signs(real))


@pytest.mark.parametrize("binary", [False, True])
def test_no_step_raises_the_objective_and_each_can_lower_it(objective, seed, binary):
    machine = first_codes(objective, seed, 1) if binary else start(objective, seed, 0)
    values = [brute_objective(machine)]
    for step in steps_of_round() * 4:
        machine = step(machine)
        values.append(brute_objective(machine))
    changes = np.diff(values).reshape(4, -1)
    assert changes.max() <= 1e-5 * abs(values[0])
    assert (changes.min(axis=0) < 0).all()


@pytest.mark.parametrize("side", ["queries", "items"])
def test_the_losses_of_real_valued_moves_are_those_of_the_definition(objective, seed, side):
    machine = start(objective, seed, 1)
    current = machine.factors.shared
    move = np.random.default_rng(seed).standard_normal(current.shape, np.float32)
    move *= (machine.summary.is_item_feature if side == "items" else machine.summary.is_query_feature)[
        :, None
    ]
    move[:, -1] *= side == "items" or not objective.ranking  # A query has no weight in a ranking.
    candidates = [current + np.float32(step) * move for step in (0, *STEP_SIZES)]
    found = shared_step._candidate_losses(machine, candidates, side)

    unpenalised = replace(machine, objective=machine.objective._replace(penalty=0, ridge=0))
    users, items, _ = groups(machine)
    expected = [brute_objective(unpenalised, [users, items, shared]) for shared in candidates]
    np.testing.assert_allclose(found, expected, rtol=1e-3)


@pytest.mark.parametrize("side", ["queries", "items"])
def test_shared_features_are_left_alone_once_a_step_gains_too_little(objective, seed, side):
    before = start(objective, seed, 1)
    moved = shared_step.update_shared(before, side, 0)
    gain = moved.shared_gains[side]
    lowered = brute_objective(before) - brute_objective(moved)
    assert gain == pytest.approx(lowered / before.loss, rel=0.01)
    other_side = "queries" if side == "items" else "items"
    assert moved.shared_gains[other_side] == before.shared_gains[other_side]
    assert shared_step.update_shared(moved, side, 1.01 * gain) is moved
    assert brute_objective(shared_step.update_shared(moved, side, 0.99 * gain)) < brute_objective(moved)


def test_the_reported_objective_is_the_true_one(objective, seed):
    for machine, report in rounds_on_codes(first_codes(objective, seed, 2), 3, 0):
        assert report.objective == pytest.approx(brute_objective(machine), rel=1e-4, abs=1e-2)


@pytest.mark.parametrize("binary", [False, True])
def test_the_items_step_does_not_depend_on_what_memory_holds(objective, seed, binary, monkeypatch):
    machine = first_codes(objective, seed, 1) if binary else start(objective, seed, 1)
    expected = update_items(machine)
    for towers, hessians in ((4, 3), (12, 1)):
        monkeypatch.setattr(items, "_MAX_TOWERS", towers)
        monkeypatch.setattr(items, "_MAX_HESSIAN_NUMBERS", hessians * (BITS + 1) ** 2)
        found = update_items(machine)
        np.testing.assert_allclose(found.factors.items, expected.factors.items, atol=1e-3)
        assert found.loss == pytest.approx(expected.loss, rel=1e-4)


def test_at_convergence_no_single_flip_helps(objective, seed):
    *_, (machine, report) = rounds_on_codes(first_codes(objective, seed, 2), 150, 1e-7)
    user_delegate = best_delegate(machine.user_totals.code_moments)
    delegates = [
        np.concatenate(
            [delegate_rows(block.factors, block.seed, user_delegate) for block in machine.user_blocks.values]
        ),
        machine.delegate_rows_of(machine.factors.items),
        machine.delegate_rows_of(machine.factors.shared),
    ]
    factors = groups(machine)
    reached = brute_objective(machine, factors, delegates)
    assert report.flips == 0
    for group in factors:
        for place in map(tuple, np.argwhere(group[:, :-1])):
            group[place] *= -1
            assert brute_objective(machine, factors, delegates) >= reached - 1e-4 * report.loss
            group[place] *= -1


def test_the_towers_are_the_same_with_the_intercept_read_from_a_manifest(objective, seed):
    machine = start(objective, seed, 2)
    stored = machine.factors._replace(intercept=json.loads(json.dumps(machine.factors.intercept)))
    np.testing.assert_array_equal(replace(machine, factors=stored).item_towers(), machine.item_towers())


def test_training_does_not_depend_on_the_pieces_that_the_items_come_in(objective, seed, monkeypatch):
    [(expected, _)] = rounds_on_codes(first_codes(objective, seed, 2), 1, 0)
    monkeypatch.setattr("recs_core.numerics.stacking._ROWS_AT_ONCE", 5)
    [(found, _)] = rounds_on_codes(first_codes(objective, seed, 2), 1, 0)
    np.testing.assert_array_equal(found.factors.items, expected.factors.items)
