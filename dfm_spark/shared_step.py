"""The step on the features that many rows share: side features, contexts and session items."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dfm_spark.kernels.objective import all_pairs_loss, gram, observed_loss, penalties
from dfm_spark.kernels.shared import STEP_SIZES, proposals, quadratic_terms
from dfm_spark.machine import FactorizationMachine, Factors, UserBlock
from recs_core.numerics.sparse import Csr


def update_shared(machine: FactorizationMachine, of_items: bool, least_gain: float) -> FactorizationMachine:
    """Update B and w of one tower's shared features, unless their last step gained under `least_gain`."""
    movable = machine.layout.item_shared if of_items else machine.layout.query_shared
    if not movable.any() or machine.shared_gains[of_items] < least_gain:
        return machine
    gains = list(machine.shared_gains)
    shared, gains[of_items] = _best_move(machine, movable, of_items)
    return replace(machine, factors=machine.factors._replace(shared=shared), shared_gains=tuple(gains))


def _best_move(
    machine: FactorizationMachine, movable: np.ndarray, of_items: bool
) -> tuple[np.ndarray, float]:
    """Return the shared factors after the best move, and the share of the loss that it gains."""
    objective, current = machine.objective, machine.factors.shared
    items, item_gram = machine.item_towers()
    trained, features = machine.layout.trained_items, machine.layout.item_features
    broadcast = machine.users.broadcast((current, items, item_gram, trained, features))

    def terms(block: UserBlock) -> np.ndarray:
        shared, items, item_gram, trained, features = broadcast.value
        queries, entries = block.towers(shared, objective), block.queries.entries
        if not of_items:
            features = block.queries.features.scaled(entries.filled, np.ones(len(shared)))
            return quadratic_terms(entries, features, queries, items, item_gram, shared, objective)
        features = features.scaled(trained, np.ones(len(shared)))
        query_gram = gram(queries[entries.filled], objective)
        return quadratic_terms(entries.transposed(), features, items, queries, query_gram, shared, objective)

    summed = machine.users.map(terms).sum((len(current), 2, current.shape[1]), current.itemsize)
    other_gram, delegates = machine.totals.gram if of_items else item_gram, machine.delegates(current)
    weighted = of_items or not objective.ranking
    candidates = [current, *proposals(current, summed, movable, other_gram, delegates, weighted, objective)]
    if objective.binary:
        candidates = list({candidate.tobytes(): candidate for candidate in candidates}.values())
    if len(candidates) == 1:
        return current, 0
    losses = _losses(machine, candidates, of_items)
    costs = losses + [
        penalties(shared, objective)
        - 2 * objective.balance * np.sum(shared[:, : delegates.shape[1]] * delegates, dtype=float)
        for shared in candidates
    ]
    return candidates[costs.argmin()], (costs[0] - costs.min()) / (abs(losses[0]) or 1)


def _losses(machine: FactorizationMachine, candidates: list[np.ndarray], of_items: bool) -> np.ndarray:
    measure = _losses_by_items if of_items else _losses_by_queries
    if machine.objective.binary or not machine.objective.ranking:
        return measure(machine, candidates)
    # Real-valued candidates lie on a line, and the ranking loss along it is a parabola: three points fix it.
    steps = [0, *STEP_SIZES]
    return np.polyval(np.polyfit(steps[:3], measure(machine, candidates[:3]), 2), steps)


def _losses_by_queries(machine: FactorizationMachine, candidates: list[np.ndarray]) -> np.ndarray:
    """Measure the loss with each candidate in the queries' towers."""
    objective, broadcast = machine.objective, machine.users.broadcast((candidates, *machine.item_towers()))

    def losses(block: UserBlock) -> np.ndarray:
        (candidates, items, item_gram), entries = broadcast.value, block.queries.entries
        return np.array(
            [
                observed_loss(entries, queries, items, objective)
                + all_pairs_loss(queries[entries.filled], item_gram, objective)
                for queries in (block.towers(shared, objective) for shared in candidates)
            ]
        )

    return machine.users.map(losses).sum((len(candidates),))


def _losses_by_items(machine: FactorizationMachine, candidates: list[np.ndarray]) -> np.ndarray:
    """Measure the loss with each candidate in the items' towers."""
    objective, layout = machine.objective, machine.layout
    broadcast = machine.users.broadcast((candidates, machine.factors, layout.item_features))

    def each_way(candidates: list[np.ndarray], factors: Factors, features: Csr) -> Iterator[np.ndarray]:
        return (factors._replace(shared=shared).towers(features, objective) for shared in candidates)

    def losses(block: UserBlock) -> np.ndarray:
        queries, entries = block.towers(broadcast.value[1].shared, objective), block.queries.entries
        return np.array([observed_loss(entries, queries, x, objective) for x in each_way(*broadcast.value)])

    return machine.users.map(losses).sum((len(candidates),)) + [
        all_pairs_loss(items[layout.trained_items], machine.totals.gram, objective)
        for items in each_way(*broadcast.value)
    ]
