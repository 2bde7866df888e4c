"""The steps on the users' and the items' own factors. No two of a kind share a row, so all move at once."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from dfm_spark.kernels.delegates import delegate, delegate_rows
from dfm_spark.kernels.descent import update_ids
from dfm_spark.kernels.items import Askers, Items, passes, update_range
from dfm_spark.kernels.objective import all_pairs_loss, observed_loss, predictions
from dfm_spark.machine import Factors, Machine, UserBlock, flips, no_delegates, pinned_users
from recs_core.kernels.ranges import even_ranges
from recs_core.spark.packed import RESULT_BYTES

_ROW_COST = 30  # An item's own update costs about as much as this many of its entries.
_PASSES_A_TASK = 4


def update_users(machine: Machine) -> Machine:
    """B and w of the users, each in their own block."""
    objective, of_users = machine.objective, delegate(machine.totals.moments)
    shipped = machine.users.ship((machine.factors.shared, *machine.item_towers()))

    def update(block: UserBlock) -> UserBlock:
        shared, items, item_gram = shipped.open()
        factors = block.factors.copy()
        starts, _, entries = block.queries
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
    objective, layout, query_gram = machine.objective, machine.layout, machine.totals.gram
    factors = machine.factors
    ranges = _item_ranges(machine)
    shipped = machine.users.ship((factors, layout, machine.delegates(factors.items)))

    def to_item_blocks(block: UserBlock) -> Iterator[tuple[int, Askers]]:
        askers = Askers(block.queries.entries, block.towers(shipped.open()[0].shared, objective))
        return enumerate(map(askers.of, ranges))

    def update(received: tuple[int, Iterable[Askers]]) -> tuple[np.ndarray, float, float]:
        (factors, layout, delegates), rows, askers = shipped.open(), ranges[received[0]], received[1]
        factors = factors._replace(items=factors.items[rows].copy())
        features, counts = layout.item_features.take(rows), layout.item_entries[rows]
        items = Items(factors.items, factors.towers(features, objective), delegates[rows], counts)
        update_range(items, askers, layout.queries, query_gram, objective)

        towers = factors.towers(features, objective)
        loss, excess = all_pairs_loss(towers[counts > 0], query_gram, objective), 0.0
        for entries, queries in askers:
            loss += observed_loss(entries, queries, towers, objective)
            if not objective.ranking:
                excess += (predictions(entries, queries, towers, objective.scale) - entries.values).sum()
        return factors.items, loss, excess

    updated = machine.users.route(len(ranges), to_item_blocks).numbered().map(update)
    items, losses, excesses = zip(*updated.collect(factors.items.nbytes), strict=True)
    shift = sum(excesses) / max(layout.entries, 1)
    factors = Factors(np.concatenate(items), factors.shared, factors.intercept - shift)
    return replace(machine, factors=factors, loss=sum(losses) - layout.entries * shift**2)


def _item_ranges(machine: Machine) -> list[slice]:
    """Each range gets its own copy of the towers that touch it, so they are few."""
    layout, factors = machine.layout, machine.factors.items
    needed = len(passes(layout.item_entries, layout.queries, factors.shape[1])) / _PASSES_A_TASK
    count = machine.users.part_count(max(needed, factors.nbytes / RESULT_BYTES), 1)
    return even_ranges(layout.item_entries + _ROW_COST, count)
