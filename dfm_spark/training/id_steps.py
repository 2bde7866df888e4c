"""The updates of the factors of the users' ids and of the items' ids.

No score has two users or two items, so all users can move at once, and so can all items.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dfm_spark.kernels.delegates import best_delegate, delegate_rows, no_delegate_rows
from dfm_spark.kernels.descent import update_ids
from dfm_spark.kernels.factors import Factors, count_flips
from dfm_spark.kernels.items import ItemRange, QueryBatch, plan_passes, update_item_range
from dfm_spark.kernels.objective import Objective, all_pairs_loss, observed_loss, predict_entries
from dfm_spark.kernels.packed_queries import (
    ReceivedQueries,
    RoundedTowers,
    entries_in_range,
    towers_for_range,
)
from dfm_spark.training.machine import (
    DataSummary,
    EntriesByItem,
    FactorizationMachine,
    UserBlock,
    with_new_users,
)
from recs_core.numerics.ranges import even_ranges
from recs_core.numerics.sparse import Csr
from recs_core.spark.blocks import RESULT_BYTES
from recs_core.spark.local_blocks import AnyBlocks

_ITEM_COST_IN_ENTRIES = 30  # An item's descent costs about as much as reading so many of its entries.
_PASSES_PER_TASK = 12


class _ItemStepInputs(NamedTuple):
    """What every task of the items' update needs from the driver."""

    factors: Factors
    delegates: np.ndarray  # Each item's row of the delegate D.
    summary: DataSummary
    query_gram: np.ndarray
    objective: Objective


class _UpdatedItems(NamedTuple):
    """A range of items after its update."""

    factors: np.ndarray
    loss: float  # The part of the loss that involves these items.
    error_sum: float  # Σ (ŷ − y) over their ratings, or 0 for ranking.


def update_users(machine: FactorizationMachine) -> FactorizationMachine:
    """Update the vector and the weight of every user's id, each in the user's own block.

    This is one step of training, with all other factors fixed. It returns the `machine`, the model in
    training, with the new factors. Codes are also pulled toward the users' delegate.
    """
    objective = machine.objective
    # The moments are a Gram matrix of all users' codes, which is all that the delegate depends on.
    delegate = best_delegate(machine.user_totals.code_moments)
    # The items' Gram matrix gives the ranking loss of the items that a user did not choose.
    broadcast = machine.user_blocks.broadcast((machine.factors.shared, *machine.item_towers_and_gram()))

    def update_block(block: UserBlock) -> UserBlock:
        shared, item_towers, item_gram = broadcast.value
        factors = block.factors.copy()
        if objective.binary:
            delegates = delegate_rows(factors, block.seed, delegate)
        else:
            delegates = no_delegate_rows(factors)
        # Changes `factors` in place. User n has the queries `indptr[n]` to `indptr[n + 1]`.
        update_ids(
            factors,
            block.queries.indptr,
            block.queries.entries,
            block.query_towers(shared, objective),
            item_towers,
            item_gram,
            delegates,
            objective.fits_query_weights,
            objective,
        )
        return replace(block, factors=factors, flips=count_flips(block.factors, factors))

    updated = with_new_users(machine, machine.user_blocks.map(update_block))  # Runs the Spark job.
    machine.user_factors.uncache()  # The old factors.
    return updated


def update_items(machine: FactorizationMachine) -> FactorizationMachine:
    """Update the factor of every item's id, and then the intercept w0, with all other factors fixed.

    Returns the `machine`, the model in training, with these and its new loss. Each Spark task updates a range
    of items. A query's tower is shuffled once to each range that it has entries in.
    """
    factors = machine.factors
    objective = machine.objective
    delegates = machine.delegate_rows_of(factors.items)
    inputs = machine.user_blocks.broadcast(
        _ItemStepInputs(factors, delegates, machine.summary, machine.user_totals.query_gram, objective)
    )

    # One byte holds a bit exactly, and a real value well enough. A sum of several features' codes gets two,
    # since a flip may gain very little, and must never raise the objective.
    sums_codes = objective.binary and machine.summary.is_query_feature.any()
    step_type = np.int16 if sums_codes else np.int8

    ranges, cached_entries = machine.entries_by_item

    def send_towers(block: UserBlock) -> Iterator[tuple[int, RoundedTowers]]:
        towers = RoundedTowers.of(block.query_towers(inputs.value.factors.shared, objective), step_type)
        return enumerate(towers_for_range(block.queries.entries, towers, items) for items in ranges)

    def update_range(numbered: tuple[int, Iterable[Any]]) -> _UpdatedItems:
        number, messages = numbered
        return _update_and_measure(ranges[number], ReceivedQueries(messages), inputs.value)

    towers = machine.user_blocks.shuffle(len(ranges), send_towers)
    updated_ranges = cached_entries.alternating_with(towers).numbered().map(update_range)
    losses, error_sums = [], []

    def factors_of(updated: _UpdatedItems) -> np.ndarray:
        """Note a range's two sums as its factors pass on to the driver's disk."""
        losses.append(updated.loss)
        error_sums.append(updated.error_sum)
        return updated.factors

    item_factors = towers.stack(map(factors_of, updated_ranges.iterate(size=factors.items.nbytes)))

    # The best w0 makes the mean error zero, which lowers the squared error by its square for each entry.
    entry_count = machine.summary.entry_count
    mean_error = sum(error_sums) / entry_count
    loss = sum(losses) - entry_count * mean_error**2
    new_factors = Factors(item_factors, factors.shared, factors.intercept - mean_error)
    return replace(machine, factors=new_factors, loss=loss)


def _update_and_measure(
    items: slice, query_batches: Iterable[QueryBatch], inputs: _ItemStepInputs
) -> _UpdatedItems:
    """Update a range of items from the queries that have entries in it, and measure the range's new loss.

    Returns the range's new factors, its part of the loss, and Σ (ŷ − rating), from which the caller corrects
    the intercept. That sum is 0 for ranking. `query_batches` is read several times.
    """
    objective = inputs.objective
    factors = inputs.factors._replace(items=inputs.factors.items[items].copy())
    features = inputs.summary.item_features.take(items)
    entry_counts = inputs.summary.item_entry_counts[items]
    old_towers = factors.item_towers(features, objective)
    item_range = ItemRange(factors.items, old_towers, inputs.delegates[items], entry_counts)
    # Changes `factors.items` in place.
    update_item_range(item_range, query_batches, inputs.summary.query_count, inputs.query_gram, objective)

    new_towers = factors.item_towers(features, objective)
    # The loss is Σ ŷ² over all pairs of a query and an item (for ranking only), plus a term for each entry.
    loss = all_pairs_loss(new_towers[entry_counts > 0], inputs.query_gram, objective)
    error_sum = 0.0
    for batch in query_batches:
        loss += observed_loss(batch.entries, batch.towers, new_towers, objective)
        if not objective.ranking:
            predictions = predict_entries(batch.entries, batch.towers, new_towers, objective.scale)
            error_sum += (predictions - batch.entries.values).sum()
    return _UpdatedItems(factors.items, loss, error_sum)


def send_entries_to_items(
    queries: AnyBlocks[UserBlock], summary: DataSummary, factor_size: int
) -> EntriesByItem:
    """Shuffle the entries to the tasks that will update their items, and keep them there for all rounds."""
    ranges = _item_ranges(queries, summary, factor_size)

    def send_entries(block: UserBlock) -> Iterator[tuple[int, Csr]]:
        return enumerate(entries_in_range(block.queries.entries, items) for items in ranges)

    return EntriesByItem(ranges, queries.shuffle(len(ranges), send_entries).cache_messages("entries by item"))


def _item_ranges(queries: AnyBlocks[UserBlock], summary: DataSummary, factor_size: int) -> list[slice]:
    """Cut the items into a range for each task, with about equal work.

    The ranges are few, since each gets its own copy of the query towers that it needs. There are enough
    that a task makes few passes over its queries, and returns no more than the driver can take at once.
    """
    # A pass reads the queries once, for as many items as fit in a task's memory.
    passes = plan_passes(summary.item_entry_counts, summary.query_count, factor_size)
    tasks_for_passes = len(passes) / _PASSES_PER_TASK
    factor_bytes = len(summary.item_entry_counts) * factor_size * np.float32().itemsize
    tasks_for_results = factor_bytes / RESULT_BYTES
    # Turns the estimate into a whole number of Spark tasks that suits the cluster.
    task_count = queries.block_count(max(tasks_for_passes, tasks_for_results), 1)
    return even_ranges(summary.item_entry_counts + _ITEM_COST_IN_ENTRIES, task_count)
