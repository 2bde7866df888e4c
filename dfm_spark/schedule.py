"""The order of training: a real-valued start, its signs, and rounds on the codes until they stall."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dfm_spark.id_steps import update_items, update_users
from dfm_spark.kernels.delegates import delegate, moments
from dfm_spark.kernels.objective import Objective, penalties
from dfm_spark.kernels.rotation import best_rotation, rotation_onto, to_codes
from dfm_spark.machine import (
    FactorizationMachine,
    Factors,
    Layout,
    UserBlock,
    UserTotals,
    flips,
    with_new_users,
)
from dfm_spark.shared_step import update_shared
from recs_core.numerics.sparse import Csr
from recs_core.spark.local_blocks import AnyBlocks

Step = Callable[[FactorizationMachine], FactorizationMachine]

_SETTLED = 1e-3  # Of the loss. A step on shared features takes two passes, and they settle long before ids.


class Round(NamedTuple):
    """The figures of one round on the codes, as the manifest keeps them."""

    objective: float
    loss: float
    flips: int
    imbalance: float


def survey(users: AnyBlocks[UserBlock], item_features: Csr, ranking: bool, seed: int) -> Layout:
    """Find the items and the shared features that have entries to learn from."""
    items, width = item_features.height, item_features.width

    def counts(block: UserBlock) -> np.ndarray:
        _, features, entries = block.queries
        values, used = entries.values.astype(float), features.take(entries.filled).indices
        totals = [entries.filled.sum(), values.sum(), values @ values]
        return np.concatenate(
            [np.bincount(entries.indices, minlength=items), np.bincount(used, minlength=width), totals]
        )

    summed = users.map(counts).sum((items + width + 3,))
    by_item, by_feature, (queries, total, squares) = np.split(summed, [items, items + width])
    entries = max(by_item.sum(), 1)
    variance = squares / entries - (0 if ranking else total / entries) ** 2
    return Layout(
        item_features=item_features,
        item_entries=by_item,
        query_shared=by_feature > 0,
        item_shared=np.bincount(item_features.take(by_item > 0).indices, minlength=width) > 0,
        entries=int(entries),
        queries=max(int(queries), 1),
        typical=float(np.sqrt(max(variance, 0))) or 1.0,
        seed=seed,
    )


def relaxed(objective: Objective, layout: Layout, times: float) -> Objective:
    """Relax the objective to real factors, with a ridge that follows the top singular value of like noise."""
    sides = np.array([layout.queries, max(layout.trained_items.sum(), 1)])
    noise = layout.typical * np.sqrt(layout.entries / sides).sum()
    ridge = noise * max(objective.confidence, 1 / layout.typical) / 2 if objective.ranking else noise
    return objective.relaxed(times * ridge)


def steps_of_round(least_gain: float = 0) -> list[Step]:
    """List a round's steps. Shared features go first, to learn what rows share before the ids take it."""
    shared = partial(update_shared, least_gain=least_gain)
    return [partial(shared, of_items=False), update_users, partial(shared, of_items=True), update_items]


def real_start(
    queries: AnyBlocks[UserBlock],
    layout: Layout,
    bits: int,
    objective: Objective,
    rounds: int,
    ridge: float = 1,
    earlier: Factors | None = None,
) -> FactorizationMachine:
    """Run alternating least squares, from `earlier` or from random items."""
    random = np.random.default_rng(layout.seed)
    items = random.standard_normal((len(layout.trained_items), bits + 1), np.float32)
    items *= np.float32(0.1) * layout.trained_items[:, None]
    items[:, -1] = 0
    factors = Factors(items, np.zeros((layout.item_features.width, bits + 1), np.float32), 0.0)
    if earlier:  # A new item starts at zero, since noise would weigh on the users' first step.
        factors = earlier
    nothing = UserTotals(np.zeros((bits + 2, bits + 2)), moments(items[:0], 0), 0, 0)
    users = queries.map(
        lambda x: replace(x, factors=np.zeros((len(x.queries.indptr) - 1, bits + 1), np.float32))
    )
    objective = relaxed(objective, layout, ridge)
    machine = FactorizationMachine(
        queries, users.map(lambda x: x.factors), users, factors, layout, objective, nothing
    )
    for number in range(rounds):
        steps = steps_of_round(_SETTLED if number > 1 else 0)  # A gain against random items says nothing.
        # Against users of zeros, the first step would undo what the shared features know.
        machine = _one_round(machine, steps[1:] if earlier and not number else steps)
    return machine


def take_signs(
    real: FactorizationMachine, objective: Objective, earlier: Factors | None = None
) -> FactorizationMachine:
    """Turn real factors into codes. Those with an `earlier` code keep it, and the rest are turned to fit."""
    layout, (items, shared, intercept) = real.layout, real.factors
    if earlier:
        rotation = rotation_onto(items[:, :-1], earlier.items[:, :-1])
    else:
        rotation = best_rotation(real.item_towers()[0][layout.trained_items, :-1], layout.seed)

    def signs(block: UserBlock) -> UserBlock:
        return replace(block, factors=to_codes(block.factors, block.queries.trained_users, rotation))

    items = to_codes(items, layout.trained_items, rotation)
    shared = to_codes(shared, layout.query_shared | layout.item_shared, rotation)
    if earlier:
        items, shared = (
            np.where(old[:, :1] != 0, old, new) for old, new in zip(earlier[:2], (items, shared), strict=True)
        )
        intercept = earlier.intercept
    factors = Factors(items, shared, intercept)
    codes = FactorizationMachine(
        real.queries, real.user_factors, real.users, factors, layout, objective, real.totals
    )
    return with_new_users(codes, real.users.map(signs))


def rounds_on_codes(
    machine: FactorizationMachine, most: int, tolerance: float
) -> Iterator[tuple[FactorizationMachine, Round]]:
    """Run rounds until one lowers the objective by no more than `tolerance` times the loss."""
    # Features at rest never move again, which a finer tolerance cannot afford.
    previous, steps = np.inf, steps_of_round(_SETTLED if tolerance >= _SETTLED else 0)
    for _ in range(most):
        before, machine = machine.factors, _one_round(machine, steps)
        report = _report(before, machine)
        yield machine, report
        if previous - report.objective <= tolerance * report.loss:
            return
        previous = report.objective


def _one_round(machine: FactorizationMachine, steps: list[Step]) -> FactorizationMachine:
    for step in steps:
        machine = step(machine)
    return machine


def _report(before: Factors, machine: FactorizationMachine) -> Round:
    objective, (items, shared, _), totals = machine.objective, machine.factors, machine.totals
    groups = [delegate(totals.moments), machine.delegate_of(items), machine.delegate_of(shared)]
    value = machine.loss + totals.penalties + penalties(items, objective) + penalties(shared, objective)
    value -= 2 * objective.balance * sum(group.agreement for group in groups)
    flipped = totals.flips + flips(before.items, items) + flips(before.shared, shared)
    return Round(value, machine.loss, flipped, (groups[0].imbalance + groups[1].imbalance) / 2)
