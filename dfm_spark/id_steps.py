"""The steps on the users' and the items' own factors. No two of a kind share a row, so all move at once."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from dfm_spark.kernels.delegates import delegate, delegate_rows
from dfm_spark.kernels.descent import update_ids
from dfm_spark.kernels.items import Items, QueryBatch, passes, update_range
from dfm_spark.kernels.objective import all_pairs_loss, observed_loss, predictions
from dfm_spark.machine import FactorizationMachine, Factors, UserBlock, flips, no_delegates, with_new_users
from recs_core.numerics.ranges import even_ranges
from recs_core.spark.blocks import RESULT_BYTES

_ROW_COST = 30  # An item's own update costs about as much as this many of its entries.
_PASSES_A_TASK = 4


def update_users(machine: FactorizationMachine) -> FactorizationMachine:
    """Update B and w of the users, each in their own block."""
    objective, of_users = machine.objective, delegate(machine.totals.moments)
    broadcast = machine.users.broadcast((machine.factors.shared, *machine.item_towers()))

    def update(block: UserBlock) -> UserBlock:
        shared, items, item_gram = broadcast.value
        factors = block.factors.copy()
        indptr, _, entries = block.queries
        own = block.towers(shared, objective)
        pull = delegate_rows(factors, block.seed, of_users) if objective.binary else no_delegates(factors)
        weighted = not objective.ranking  # A user's weight would not change their ranking.
        update_ids(factors, indptr, entries, own, items, item_gram, pull, weighted, objective)
        return replace(block, factors=factors, flips=flips(block.factors, factors))

    updated = with_new_users(machine, machine.users.map(update))
    machine.user_factors.uncache()
    return updated


def update_items(machine: FactorizationMachine) -> FactorizationMachine:
    """Update B and w of the items, and w0. A query's tower goes once to each item block that it touches."""
    objective, layout, query_gram = machine.objective, machine.layout, machine.totals.gram
    factors = machine.factors
    ranges = _item_ranges(machine)
    broadcast = machine.users.broadcast((factors, layout, machine.delegates(factors.items)))

    def query_batch(block: UserBlock) -> QueryBatch:
        factors, _, _ = broadcast.value
        return QueryBatch(block.queries.entries, block.towers(factors.shared, objective))

    def update(rows: slice, query_batches: Iterable[QueryBatch]) -> tuple[np.ndarray, float, float]:
        factors, layout, delegates = broadcast.value
        factors = factors._replace(items=factors.items[rows].copy())
        features, counts = layout.item_features.take(rows), layout.item_entries[rows]
        items = Items(factors.items, factors.towers(features, objective), delegates[rows], counts)
        update_range(items, query_batches, layout.queries, query_gram, objective)

        towers = factors.towers(features, objective)
        loss, excess = all_pairs_loss(towers[counts > 0], query_gram, objective), 0.0
        for entries, queries in query_batches:
            loss += observed_loss(entries, queries, towers, objective)
            if not objective.ranking:
                excess += (predictions(entries, queries, towers, objective.scale) - entries.values).sum()
        return factors.items, loss, excess

    updated = machine.users.map(query_batch).shuffle_by_range(ranges, QueryBatch.of, update)
    items, losses, excesses = zip(*updated.collect(factors.items.nbytes), strict=True)
    shift = sum(excesses) / max(layout.entries, 1)
    factors = Factors(np.concatenate(items), factors.shared, factors.intercept - shift)
    return replace(machine, factors=factors, loss=sum(losses) - layout.entries * shift**2)


def _item_ranges(machine: FactorizationMachine) -> list[slice]:
    """Cut the items into few ranges, since each gets its own copy of the towers that touch it."""
    layout, factors = machine.layout, machine.factors.items
    needed = len(passes(layout.item_entries, layout.queries, factors.shape[1])) / _PASSES_A_TASK
    count = machine.users.block_count(max(needed, factors.nbytes / RESULT_BYTES), 1)
    return even_ranges(layout.item_entries + _ROW_COST, count)
