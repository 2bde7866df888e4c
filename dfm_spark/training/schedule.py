"""The stages of training: fit real-valued factors, take their signs, and improve those codes in rounds.

A *round* has four steps. Each updates one kind of factor with the rest fixed, and none raises the objective.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dfm_spark.kernels.delegates import best_delegate, code_moments
from dfm_spark.kernels.factors import Factors, count_flips, has_code
from dfm_spark.kernels.objective import Objective, balance_term, penalty_term
from dfm_spark.kernels.rotation import best_rotation, rotation_onto, to_codes
from dfm_spark.training.id_steps import send_entries_to_items, update_items, update_users
from dfm_spark.training.machine import (
    DataSummary,
    FactorizationMachine,
    UserBlock,
    UserTotals,
    with_new_users,
    with_short_lineage,
)
from dfm_spark.training.shared_step import update_shared
from recs_core.numerics.stacking import Stack, by_pieces
from recs_core.spark.local_blocks import AnyBlocks

Step = Callable[[FactorizationMachine], FactorizationMachine]

_ROUNDS_PER_LINEAGE = 12  # Each round's factors derive from the last's, and Spark sends a task that chain.
# A side's shared features are left alone once their update gains less than this share of the loss. The update
# takes two passes over the blocks, and shared features converge long before the ids do.
_MIN_SHARED_GAIN = 1e-3
_INITIAL_DEVIATION = 0.1  # Of the numbers in the items' random vectors.


class RoundReport(NamedTuple):
    """The figures of one round on the codes, as the manifest keeps them."""

    objective: float
    loss: float
    flips: int
    imbalance: float  # The mean of the users' and the items' `Delegate.imbalance`.


def steps_of_round(min_shared_gain: float = 0) -> list[Step]:
    """List the four steps of one round of training. Each takes the model in training and returns a new one.

    Shared features go before ids, which would otherwise each learn what their features have in common. A
    side's shared features are skipped once their update gains less than `min_shared_gain` of the loss.
    """
    return [
        partial(update_shared, side="queries", min_gain=min_shared_gain),
        update_users,
        partial(update_shared, side="items", min_gain=min_shared_gain),
        update_items,
    ]


def fit_real_factors(
    queries: AnyBlocks[UserBlock],
    summary: DataSummary,
    bits: int,
    objective: Objective,
    rounds: int,
    ridge_multiplier: float = 1,
    earlier: Factors | None = None,
) -> FactorizationMachine:
    """Fit real-valued factors to the objective's loss, by alternating least squares.

    The users start at zero. The rest starts from an `earlier` run's factors, or else from random items.

    `objective` is that of the codes. Its real-valued form has a ridge on the vectors, which is
    `ridge_multiplier` times an estimate from the log's shape.
    """
    # After a warm start a new item starts at zero, since noise would distort the users' first update.
    factors = _random_factors(summary, bits, queries.stack) if earlier is None else earlier
    real_objective = objective.relaxed(ridge_multiplier * noise_ridge(objective, summary))
    machine = _machine_with_zero_users(queries, factors, summary, real_objective)
    for round_index in range(rounds):
        # The first round's gains are against random items, and so say nothing about convergence.
        # From the third round on, shared features are skipped once their update gains too little.
        steps = steps_of_round(_MIN_SHARED_GAIN if round_index > 1 else 0)
        if earlier is not None and round_index == 0:
            # With the users still at zero, the first step would undo what the shared features have learnt.
            steps = steps[1:]
        machine = _run_steps(machine, steps)
    return machine


def noise_ridge(objective: Objective, summary: DataSummary) -> float:
    """Return the ridge of the real-valued model, which shrinks away directions that noise alone would have.

    Take a matrix of noise with as many queries, items and entries as the log, and values of the same size σ.
    Its top singular value is about σ (√(entries / queries) + √(entries / items)).

    The ridge, which is the penalty on a vector's squared length, follows it. σ is `summary.typical_value`.
    """
    item_count = max(summary.is_trained_item.sum(), 1)
    entries_per_query = summary.entry_count / summary.query_count
    entries_per_item = summary.entry_count / item_count
    singular_value = summary.typical_value * (np.sqrt(entries_per_query) + np.sqrt(entries_per_item))
    if not objective.ranking:
        return singular_value
    # Ranking weights an entry of value σ by 1 + confidence · σ, which is about the larger of the two.
    return singular_value * max(objective.confidence, 1 / summary.typical_value) / 2


def rotation_for_signs(real: FactorizationMachine, earlier: Factors | None = None) -> np.ndarray:
    """Find the rotation after which the signs of the real-valued vectors make the best codes.

    With the codes of an `earlier` run, it is the one that fits the vectors to those.
    """
    # `:-1` takes the vectors, without the bias or weight in the last column.
    if earlier is None:
        trained_items = np.flatnonzero(real.summary.is_trained_item)
        return best_rotation(real.item_towers()[:, :-1], trained_items, real.summary.seed)
    return rotation_onto(real.factors.items[:, :-1], earlier.items[:, :-1])


def take_signs(
    real: FactorizationMachine, objective: Objective, rotation: np.ndarray, earlier: Factors | None = None
) -> FactorizationMachine:
    """Turn a real-valued machine into one with codes, by rotating its vectors and taking their signs.

    A feature with a code from an `earlier` run keeps that code.
    """
    summary = real.summary

    def codes_of(vectors: np.ndarray, is_trained: np.ndarray, earlier_codes: np.ndarray | None) -> np.ndarray:
        """Return the codes of all items, or of all shared features."""

        def piece(rows: slice) -> np.ndarray:
            codes = to_codes(vectors[rows], is_trained[rows], rotation)
            if earlier_codes is None:
                return codes
            return np.where(has_code(earlier_codes[rows])[:, None], earlier_codes[rows], codes)

        return by_pieces(real.queries.stack, len(vectors), piece)

    factors = Factors(
        items=codes_of(real.factors.items, summary.is_trained_item, earlier.items if earlier else None),
        shared=codes_of(real.factors.shared, summary.is_trained_feature, earlier.shared if earlier else None),
        intercept=(earlier or real.factors).intercept,
    )

    def with_user_codes(block: UserBlock) -> UserBlock:
        is_trained_user = block.queries.entries_by_user.has_entries
        return replace(block, factors=to_codes(block.factors, is_trained_user, rotation))

    # The users are still the real-valued ones here, until `with_new_users` replaces them.
    machine = FactorizationMachine(
        queries=real.queries,
        entries_by_item=real.entries_by_item,
        user_factors=real.user_factors,
        user_blocks=real.user_blocks,
        factors=factors,
        summary=summary,
        objective=objective,
        user_totals=real.user_totals,
    )
    return with_new_users(machine, real.user_blocks.map(with_user_codes))


def rounds_on_codes(
    machine: FactorizationMachine, max_rounds: int, min_gain: float
) -> Iterator[tuple[FactorizationMachine, RoundReport]]:
    """Improve the codes round by round, and yield the model in training with that round's figures.

    A round updates every factor once. The rounds end after `max_rounds`, or once one lowers the objective by
    no more than `min_gain` times the loss.
    """
    # Shared features are skipped for good once their update gains less than `_MIN_SHARED_GAIN` of the loss.
    # A finer `min_gain` must therefore keep updating them.
    steps = steps_of_round(_MIN_SHARED_GAIN if min_gain >= _MIN_SHARED_GAIN else 0)
    previous_objective = np.inf
    for round_number in range(1, max_rounds + 1):
        if round_number % _ROUNDS_PER_LINEAGE == 0:
            machine = with_short_lineage(machine)
        factors_before = machine.factors
        machine = _run_steps(machine, steps)
        report = _report_round(machine, factors_before)
        yield machine, report
        if previous_objective - report.objective <= min_gain * report.loss:
            return
        previous_objective = report.objective


def objective_value(machine: FactorizationMachine, agreement: float) -> float:
    """Return what training minimises, loss + α Σ w² − 2β tr(BᵀD), at the end of a round.

    α is the penalty on the weights w, and β rewards codes B that agree with their delegate D. `agreement` is
    tr(BᵀD), summed over the users, the items and the shared features.
    """
    objective = machine.objective
    return (
        machine.loss
        + machine.user_totals.penalty
        + penalty_term(machine.factors.items, objective)
        + penalty_term(machine.factors.shared, objective)
        + balance_term(agreement, objective)
    )


def _random_factors(summary: DataSummary, bits: int, stack: Stack) -> Factors:
    """Return the factors to start training from: zeros, but a small random vector for items with entries."""
    random = np.random.default_rng(summary.seed)
    is_trained_item = summary.is_trained_item

    def random_items(rows: slice) -> np.ndarray:
        is_trained = is_trained_item[rows]
        factors = random.standard_normal((len(is_trained), bits + 1), np.float32)
        factors *= np.float32(_INITIAL_DEVIATION) * is_trained[:, None]
        factors[:, -1] = 0  # The weights.
        return factors

    items = by_pieces(stack, summary.item_features.height, random_items)
    shared = np.zeros((summary.item_features.width, bits + 1), np.float32)  # By shared feature.
    return Factors(items, shared, intercept=0.0)


def _machine_with_zero_users(
    queries: AnyBlocks[UserBlock], factors: Factors, summary: DataSummary, objective: Objective
) -> FactorizationMachine:
    """Make the machine that training starts from, in which every user's factor is zero."""
    factor_size = factors.items.shape[1]

    def with_zero_factors(block: UserBlock) -> UserBlock:
        return replace(block, factors=np.zeros((block.queries.user_count, factor_size), np.float32))

    users = queries.map(with_zero_factors)
    user_factors = users.map(lambda block: block.factors)
    # Sums over all users, which their first update fills in. The Gram matrix has an extra row and column for
    # a constant 1.
    zero_totals = UserTotals(
        query_gram=np.zeros((factor_size + 1, factor_size + 1)),
        code_moments=code_moments(np.zeros((0, factor_size), np.float32), seed=0),
        penalty=0,
        flips=0,
    )
    return FactorizationMachine(
        queries=queries,
        entries_by_item=send_entries_to_items(queries, summary, factor_size),
        user_factors=user_factors,
        user_blocks=users,
        factors=factors,
        summary=summary,
        objective=objective,
        user_totals=zero_totals,
    )


def _run_steps(machine: FactorizationMachine, steps: list[Step]) -> FactorizationMachine:
    """Apply the training steps in turn, each to the model that the one before returned."""
    for step in steps:
        machine = step(machine)
    return machine


def _report_round(machine: FactorizationMachine, factors_before: Factors) -> RoundReport:
    """Return the figures of the round that has just led from `factors_before` to the machine.

    They are the objective, the loss, the number of code bits that flipped, and the imbalance: how far the
    users' and items' bits are from being +1 half of the time, from 0 to 1.
    """
    factors = machine.factors
    user_delegate = best_delegate(machine.user_totals.code_moments)
    item_delegate = machine.delegate_of(factors.items)
    shared_delegate = machine.delegate_of(factors.shared)
    # tr(BᵀD), of the codes B with their delegate D. The objective rewards it.
    agreement = sum(delegate.agreement for delegate in (user_delegate, item_delegate, shared_delegate))
    item_flips = count_flips(factors_before.items, factors.items)
    shared_flips = count_flips(factors_before.shared, factors.shared)
    return RoundReport(
        objective=objective_value(machine, agreement),
        loss=machine.loss,
        flips=machine.user_totals.flips + item_flips + shared_flips,
        imbalance=(user_delegate.imbalance + item_delegate.imbalance) / 2,
    )
