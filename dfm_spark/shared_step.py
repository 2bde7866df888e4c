"""The step on the features that many rows share: side features, contexts and session items."""

from dataclasses import replace

import numpy as np

from dfm_spark.kernels.objective import gram, loss, penalties
from dfm_spark.kernels.shared import proposals, quadratic_terms
from dfm_spark.machine import Machine, UserBlock


def update_shared(machine: Machine, of_items: bool) -> Machine:
    """B and w of one tower's shared features."""
    objective, current = machine.objective, machine.factors.shared
    movable = machine.layout.item_shared if of_items else machine.layout.query_shared
    if not movable.any():
        return machine
    items, item_gram = machine.item_towers()
    trained, features = machine.layout.trained_items, machine.layout.item_features
    shipped = machine.users.ship((current, items, item_gram, trained, features))

    def terms(block: UserBlock) -> np.ndarray:
        shared, items, item_gram, trained, features = shipped.open()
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
    costs = _losses(machine, candidates, of_items) + [
        penalties(shared, objective)
        - 2 * objective.balance * np.sum(shared[:, : delegates.shape[1]] * delegates, dtype=float)
        for shared in candidates
    ]
    return replace(machine, factors=machine.factors._replace(shared=candidates[costs.argmin()]))


def _losses(machine: Machine, candidates: list[np.ndarray], of_items: bool) -> np.ndarray:
    """The loss under each candidate for one tower's shared factors."""
    objective = machine.objective
    shipped = machine.users.ship((candidates, machine.factors, machine.layout, machine.item_towers()))

    def losses(block: UserBlock) -> np.ndarray:
        candidates, factors, layout, (items, item_gram) = shipped.open()
        queries, found = block.towers(factors.shared, objective), []
        for shared in candidates:
            if of_items:
                items = factors._replace(shared=shared).towers(layout.item_features, objective)
                item_gram = gram(items[layout.trained_items], objective)
            else:
                queries = block.towers(shared, objective)
            found.append(loss(block.queries.entries, queries, items, item_gram, objective))
        return np.array(found)

    return machine.users.map(losses).sum((len(candidates),))
