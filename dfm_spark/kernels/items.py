"""The update of a range of items, in memory that does not grow with the number of users.

If the items have few entries, all of those are loaded, and each item is updated in turn. Otherwise only the
Hessians and gradients of a few thousand items are in memory, and the entries are streamed into them.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dfm_spark.kernels.descent import Quadratics, add_to_quadratics, update_from_quadratics, update_ids
from dfm_spark.kernels.objective import Objective
from recs_core.numerics import sparse
from recs_core.numerics.ranges import batches, bounded_ranges
from recs_core.numerics.sparse import Csr

# What a task may have in memory at one time.
_MAX_ENTRIES = 5_000_000
_MAX_TOWERS = 500_000
_MAX_HESSIAN_NUMBERS = 40_000_000


class QueryBatch(NamedTuple):
    """What the update of items needs to know of some queries."""

    entries: Csr  # queries × items
    towers: np.ndarray  # queries × (bits + 1)

    def for_items(self, items: slice) -> "QueryBatch":
        """Cut these queries down to a range of items, as the message for whatever updates that range.

        The items are numbered from zero, and the queries without an entry among them are left out.
        """
        if items == slice(0, self.entries.width):
            return self
        entries = self.entries.between(items)
        return QueryBatch(entries.take(entries.has_entries), self.towers[entries.has_entries])


class ItemRange(NamedTuple):
    """Consecutive items, with a row for each in every array."""

    factors: np.ndarray
    towers: np.ndarray
    delegates: np.ndarray  # The items' rows of the delegate D.
    entry_counts: np.ndarray

    def view(self, rows: slice) -> "ItemRange":
        """Return a part of the range without copying, so that updating its factors updates the range's."""
        return ItemRange(self.factors[rows], self.towers[rows], self.delegates[rows], self.entry_counts[rows])


def plan_passes(entry_counts: np.ndarray, query_count: int, factor_size: int) -> list[slice]:
    """Cut the items into ranges that can each be updated in memory, with one pass over the queries.

    Either a range's entries fit in memory, or else its items' Hessians do, of `factor_size`² numbers each.
    `entry_counts` has each item's number of entries.
    """
    max_hessians = _MAX_HESSIAN_NUMBERS // factor_size**2
    # A range may exceed the limit on entries if it has at most `max_hessians` items.
    return bounded_ranges(entry_counts, _max_loaded_entries(query_count), max_hessians)


def update_item_range(
    items: ItemRange,
    query_batches: Iterable[QueryBatch],
    query_count: int,
    query_gram: np.ndarray,
    objective: Objective,
) -> None:
    """Lower `objective`, the training loss, by changing `items.factors` in place with the queries held fixed.

    This is the items' half of a round of alternating descent, for real-valued factors and for codes alike.
    Each pass takes as many items as fit in memory, with their entries and the towers of their queries.

    `query_batches` has those entries and towers. It is read once for each pass, so it cannot be a generator.
    `query_count` and `query_gram`, the Gram matrix of their towers, are those of all queries of the log.
    """
    factor_size = items.factors.shape[1]
    for rows in plan_passes(items.entry_counts, query_count, factor_size):
        pass_items = items.view(rows)
        pass_batches = (batch.for_items(rows) for batch in query_batches)
        if pass_items.entry_counts.sum() <= _max_loaded_entries(query_count):
            _update_from_loaded_entries(pass_items, pass_batches, query_gram, objective)
        else:
            _update_from_streamed_entries(pass_items, pass_batches, query_gram, objective)


def _max_loaded_entries(query_count: int) -> int:
    """Return how many entries the update of items may load at once, for a log with so many queries.

    The towers of the entries' queries are loaded too. If not all towers fit, each entry may bring its own, so
    the limit on towers also limits the entries.
    """
    all_towers_fit = query_count <= _MAX_TOWERS
    return _MAX_ENTRIES if all_towers_fit else _MAX_TOWERS


def _update_from_loaded_entries(
    items: ItemRange, query_batches: Iterable[QueryBatch], query_gram: np.ndarray, objective: Objective
) -> None:
    """Load all of the items' entries at once, and update one item's factor after another, in place.

    `query_gram` is the Gram matrix of all queries' towers, which gives the ranking loss of the pairs without
    an entry.
    """
    entries, query_towers = join_by_item(query_batches)
    one_row_each = np.arange(len(items.factors) + 1)  # An indptr: item n has only row n of `entries`.
    update_ids(
        items.factors,
        one_row_each,
        entries,
        items.towers,
        query_towers,
        query_gram,
        items.delegates,
        fit_weight=True,
        objective=objective,
    )


def _update_from_streamed_entries(
    items: ItemRange, query_batches: Iterable[QueryBatch], query_gram: np.ndarray, objective: Objective
) -> None:
    """Update the factors of items whose entries do not fit in memory, in place.

    The loss is quadratic in an item's factor, so its Hessian and gradient are summed over a few batches of
    queries at a time. They start as those of the ranking loss's Σ ŷ² over all queries, from `query_gram`.
    """
    quadratics = all_pairs_quadratics(items.towers, query_gram)
    # A group ends once it has a quarter of the query towers that memory may hold.
    for group in batches(query_batches, lambda batch: len(batch.towers), _MAX_TOWERS // 4):
        entries, query_towers = join_by_item(group)
        add_to_quadratics(items.factors, entries, items.towers, query_towers, objective, quadratics)
    update_from_quadratics(items.factors, quadratics, items.entry_counts > 0, items.delegates, objective)


def all_pairs_quadratics(item_towers: np.ndarray, query_gram: np.ndarray) -> Quadratics:
    """Return the Hessian and gradient, both halved, of each item's Σ ŷ² over all queries, by its factor.

    That sum is a term of the ranking loss. For the item's tower h and the `query_gram` Y, it is (h, 1) Y (h,
    1)ᵀ. So Y's last row and column belong to the constant 1.
    """
    hessian = query_gram[:-1, :-1].astype(np.float32)
    gradient_at_zero = query_gram[:-1, -1].astype(np.float32)
    return Quadratics(
        hessians=np.tile(hessian, (len(item_towers), 1, 1)),
        gradients=item_towers @ hessian + gradient_at_zero,
    )


def join_by_item(query_batches: Iterable[QueryBatch]) -> tuple[Csr, np.ndarray]:
    """Return the entries of all the batches as items × queries, and the towers of those queries."""
    loaded = list(query_batches)
    entries = sparse.stack(batch.entries for batch in loaded)
    return entries.transposed(), np.concatenate([batch.towers for batch in loaded])
