"""The step on a range of items, in memory that does not grow with the users.

If the items have few entries, those are held, and each item is updated in turn. Otherwise the A and g of a
few thousand items are held, and the entries pass by in batches.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dfm_spark.kernels.descent import Terms, add_terms, update_from_terms, update_ids
from dfm_spark.kernels.objective import Objective
from recs_core.numerics import sparse
from recs_core.numerics.ranges import batches, bounded_ranges
from recs_core.numerics.sparse import Csr

_HELD_ENTRIES, _HELD_TOWERS, _HELD_NUMBERS = 5_000_000, 500_000, 40_000_000


class QueryBatch(NamedTuple):
    """The entries and the towers of some queries."""

    entries: Csr
    towers: np.ndarray

    def of(self, items: slice) -> "QueryBatch":
        """Keep the queries that have any of these items, which are then numbered from zero."""
        if items == slice(0, self.entries.width):
            return self
        entries = self.entries.between(items)
        return QueryBatch(entries.take(entries.filled), self.towers[entries.filled])


class Items(NamedTuple):
    """A range of items, with what their update needs."""

    factors: np.ndarray
    towers: np.ndarray
    delegates: np.ndarray
    counts: np.ndarray  # Of entries.


def passes(counts: np.ndarray, queries: int, size: int) -> list[slice]:
    """Cut the items into the ranges that memory allows at one time, with factors of this size."""
    return bounded_ranges(counts, _entries_held(queries), _HELD_NUMBERS // size**2)


def update_range(
    items: Items,
    query_batches: Iterable[QueryBatch],
    queries: int,
    query_gram: np.ndarray,
    objective: Objective,
) -> None:
    """Update the factors in place. The batches, of at most `queries` in all, may be read many times."""
    for rows in passes(items.counts, queries, items.factors.shape[1]):
        some, theirs = Items(*(column[rows] for column in items)), (block.of(rows) for block in query_batches)
        update = _from_held_entries if some.counts.sum() <= _entries_held(queries) else _from_passing_entries
        update(some, theirs, query_gram, objective)


def _entries_held(queries: int) -> int:
    """Say how many entries fit in memory. Among many queries, each may bring a tower of its own."""
    return _HELD_ENTRIES if queries <= _HELD_TOWERS else _HELD_TOWERS


def _from_held_entries(
    items: Items, query_batches: Iterable[QueryBatch], gram: np.ndarray, objective: Objective
) -> None:
    (entries, queries), indptr = _by_item(query_batches), np.arange(len(items.factors) + 1)
    update_ids(items.factors, indptr, entries, items.towers, queries, gram, items.delegates, True, objective)


def _from_passing_entries(
    items: Items, query_batches: Iterable[QueryBatch], gram: np.ndarray, objective: Objective
) -> None:
    square, last = gram[:-1, :-1].astype(np.float32), gram[:-1, -1].astype(np.float32)
    terms = Terms(np.tile(square, (len(items.factors), 1, 1)), items.towers @ square + last)
    for batch in batches(query_batches, lambda some: len(some.towers), _HELD_TOWERS // 4):
        entries, queries = _by_item(batch)
        add_terms(items.factors, entries, items.towers, queries, objective, terms)
    update_from_terms(items.factors, terms, items.counts > 0, items.delegates, objective)


def _by_item(query_batches: Iterable[QueryBatch]) -> tuple[Csr, np.ndarray]:
    entries, towers = zip(*query_batches, strict=True)
    return sparse.stack(entries).transposed(), np.concatenate(towers)
