"""The step on a range of items, in memory that does not grow with the users.

If the items have few entries, those are held, and each item is updated in turn. Otherwise the A and g of a
few thousand items are held, and the entries pass by in batches.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dfm_spark.kernels.descent import Terms, add_terms, update_from_terms, update_ids
from dfm_spark.kernels.objective import Objective
from recs_core.kernels import sparse
from recs_core.kernels.ranges import batches, bounded_ranges
from recs_core.kernels.sparse import Csr

_HELD_ENTRIES, _HELD_TOWERS, _HELD_NUMBERS = 5_000_000, 500_000, 40_000_000


class Askers(NamedTuple):
    """Some queries: their entries and their towers."""

    entries: Csr
    towers: np.ndarray

    def of(self, items: slice) -> "Askers":
        """Those that have any of these items, which are then numbered from zero."""
        if items == slice(0, self.entries.width):
            return self
        entries = self.entries.between(items)
        return Askers(entries.take(entries.filled), self.towers[entries.filled])


class Items(NamedTuple):
    factors: np.ndarray
    towers: np.ndarray
    delegates: np.ndarray
    counts: np.ndarray  # Of entries.


def passes(counts: np.ndarray, queries: int, size: int) -> list[slice]:
    """The ranges of items that memory allows at one time, with factors of this size."""
    return bounded_ranges(counts, _entries_held(queries), _HELD_NUMBERS // size**2)


def update_range(
    items: Items, askers: Iterable[Askers], queries: int, query_gram: np.ndarray, objective: Objective
) -> None:
    """Update the factors in place. `askers` may be gone through many times, and has at most `queries`."""
    for rows in passes(items.counts, queries, items.factors.shape[1]):
        some, theirs = Items(*(column[rows] for column in items)), (block.of(rows) for block in askers)
        update = _from_held_entries if some.counts.sum() <= _entries_held(queries) else _from_passing_entries
        update(some, theirs, query_gram, objective)


def _entries_held(queries: int) -> int:
    """Among many queries, each entry may bring a tower of its own."""
    return _HELD_ENTRIES if queries <= _HELD_TOWERS else _HELD_TOWERS


def _from_held_entries(
    items: Items, askers: Iterable[Askers], gram: np.ndarray, objective: Objective
) -> None:
    (entries, queries), starts = _by_item(askers), np.arange(len(items.factors) + 1)
    update_ids(items.factors, starts, entries, items.towers, queries, gram, items.delegates, True, objective)


def _from_passing_entries(
    items: Items, askers: Iterable[Askers], gram: np.ndarray, objective: Objective
) -> None:
    square, last = gram[:-1, :-1].astype(np.float32), gram[:-1, -1].astype(np.float32)
    terms = Terms(np.tile(square, (len(items.factors), 1, 1)), items.towers @ square + last)
    for batch in batches(askers, lambda some: len(some.towers), _HELD_TOWERS // 4):
        entries, queries = _by_item(batch)
        add_terms(items.factors, entries, items.towers, queries, objective, terms)
    update_from_terms(items.factors, terms, items.counts > 0, items.delegates, objective)


def _by_item(askers: Iterable[Askers]) -> tuple[Csr, np.ndarray]:
    entries, towers = zip(*askers, strict=True)
    return sparse.stack(entries).transposed(), np.concatenate(towers)
