"""The steps on the users' and the items' own factors. No two of a kind share a row, so all move at once."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dfm_spark.kernels.delegates import delegate, delegate_rows
from dfm_spark.kernels.descent import update_ids
from dfm_spark.kernels.objective import loss, predictions
from dfm_spark.machine import Factors, Machine, UserBlock, flips, no_delegates, pinned_users
from recs_core.kernels import sparse
from recs_core.kernels.sparse import Csr


def update_users(machine: Machine) -> Machine:
    """B and w of the users, each in their own block."""
    objective, of_users = machine.objective, delegate(machine.totals.moments)
    shipped = machine.users.ship((machine.factors.shared, *machine.item_towers()))

    def update(block: UserBlock) -> UserBlock:
        shared, items, item_gram = shipped.open()
        factors = block.factors.copy()
        (starts, _, entries) = block.queries
        own = block.towers(shared, objective)
        pull = delegate_rows(factors, block.seed, of_users) if objective.binary else no_delegates(factors)
        weighted = not objective.ranking  # A user's weight would not change their ranking.
        update_ids(factors, starts, entries, own, items, item_gram, pull, weighted, objective)
        return replace(block, factors=factors, flips=flips(block.factors, factors))

    users, totals = pinned_users(machine.users.map(update), machine.factors.shared, objective)
    machine.users.release()
    return replace(machine, users=users, totals=totals)


def update_items(machine: Machine) -> Machine:
    """B and w of the items, and w0. A query's tower goes once to each block of items that it touches."""
    objective, ranges, query_gram = machine.objective, machine.layout.item_ranges, machine.totals.gram
    factors = machine.factors
    shipped = machine.users.ship((factors, machine.layout.item_features, machine.delegates(factors.items)))

    def to_item_blocks(block: UserBlock) -> Iterator[tuple[int, tuple[Csr, np.ndarray]]]:
        queries = block.towers(shipped.open()[0].shared, objective)
        by_item = block.queries.entries.transposed()
        for part, items in enumerate(ranges):
            entries = by_item.take(items).transposed()
            yield part, (entries.take(entries.filled), queries[entries.filled])

    def update(received: tuple[int, list[tuple[Csr, np.ndarray]]]) -> tuple[np.ndarray, float, float]:
        (factors, features, delegates), items = shipped.open(), ranges[received[0]]
        entries = sparse.stack(message[0] for message in received[1]).transposed()
        queries = np.concatenate([message[1] for message in received[1]])
        factors = Factors(factors.items[items].copy(), factors.shared, factors.intercept)
        features, starts = features.take(items), np.arange(entries.height + 1)
        own, pull = factors.towers(features, objective), delegates[items]
        update_ids(factors.items, starts, entries, own, queries, query_gram, pull, True, objective)
        own = factors.towers(features, objective)
        excess = 0.0
        if not objective.ranking:
            excess = (predictions(entries, own, queries, objective.scale) - entries.values).sum()
        return factors.items, loss(entries, own, queries, query_gram, objective), excess

    updated = machine.users.route(len(ranges), to_item_blocks).numbered().map(update)
    items, losses, excesses = zip(*updated.collect(factors.items.nbytes), strict=True)
    shift = sum(excesses) / max(machine.layout.entries, 1)
    factors = Factors(np.concatenate(items), factors.shared, factors.intercept - shift)
    return replace(machine, factors=factors, loss=sum(losses) - machine.layout.entries * shift**2)
