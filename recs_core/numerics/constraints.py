"""The rules as data, and the one way into a list. A scorer offers items, and only permitted ones get in.

They are data and not calls, so that a compiled scorer can skip every item whose score cannot reach the list.
"""

from typing import NamedTuple

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.compiled import allocating_kernel, kernel
from recs_core.numerics.heap import bar_of, displace, drain, is_taken, key_of, new_heap, reaches
from recs_core.numerics.markets import all_markets
from recs_core.numerics.sparse import Csr

_STRIDE = 64
_REMEMBERED_GROUPS = 32


class Constraints(NamedTuple):
    """What a block of lists may hold. An item is permitted if it is eligible, is not barred from the row, and
    shares a tag with it.
    """

    top_n: int
    tie_rank: np.ndarray  # int32. Of two equal scores, the smaller rank wins.
    eligible: np.ndarray  # A mask, since a sentinel score would let items in when few are left.
    item_markets: np.ndarray
    categories: np.ndarray  # int32, with −1 for none.
    category_cap: int = 0  # The most items of one group in a list, or 0 for any number.
    cold_items: np.ndarray = np.zeros(0, np.int32)  # Items without events, of which the best are wanted too.
    promoted: np.ndarray = np.zeros(0, np.int32)  # Items that a pool should hold, however they score.
    min_reason_strength: float = 0.0  # A weaker link between two items is no `because`.
    # These two have a row for each list.
    excluded: Csr = sparse.empty(0, 0)  # With sorted rows.
    row_markets: np.ndarray = all_markets(0)

    @property
    def length(self) -> int:
        """The places that can be filled. A list that never fills has no bar, and would check every item."""
        sizes = np.bincount(self.categories[self.eligible] + 1, minlength=1)
        fillable = sizes[0] + np.minimum(sizes[1:], self.category_cap or self.top_n).sum()
        return max(1, min(self.top_n, int(fillable)))

    @property
    def width(self) -> int:
        """The columns of a row of candidates: the best items, and then as many for the best cold items."""
        return self.length * (2 if len(self.cold_items) else 1)

    def for_rows(self, excluded: Csr, markets: np.ndarray) -> "Constraints":
        return self._replace(excluded=excluded, row_markets=markets)

    def for_similar_items(self, items: np.ndarray) -> "Constraints":
        """Make a row for each of these items, which may hold any other that shares a tag with it."""
        return self.for_rows(sparse.one_hot(items, len(self.eligible)), self.item_markets[items])

    def take(self, rows: np.ndarray) -> "Constraints":
        return self.for_rows(self.excluded.take(rows), self.row_markets[rows])

    def view(self, rows: slice) -> "Constraints":
        return self.for_rows(self.excluded.view(rows), self.row_markets[rows])

    def widened(self, size: int) -> "Constraints":
        """Return the constraints on a first stage of this size, whose items always hold a full list."""
        return self._replace(
            top_n=max(size, self.top_n), category_cap=self.category_cap * max(size // self.top_n, 1)
        )


def blank_lists(count: int, length: int) -> np.ndarray:
    """Make a row of item positions for each list, best first. Places that stay at −1 were not filled."""
    return np.full((count, length), -1, np.int32)


@kernel
def permits(constraints: Constraints, row: int, item: int) -> bool:
    shared, excluded = np.uint64(0), constraints.excluded
    for word in range(constraints.row_markets.shape[1]):
        shared |= constraints.row_markets[row, word] & constraints.item_markets[item, word]
    if not (shared and constraints.eligible[item]):
        return False
    low, high = excluded.indptr[row], excluded.indptr[row + 1]
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if excluded.indices[middle] <= item else (low, middle)
    return bool(low == high or excluded.indices[low] != item)


@kernel
def enter(keys: np.ndarray, best: np.ndarray, score: np.float32, item: int, constraints: Constraints) -> int:
    """Offer a permitted item to a heap, and return the key that it had to beat.

    If its group has its quota already, it competes with that group's worst item.
    """
    categories = constraints.categories
    key, rival = key_of(score, constraints.tie_rank[item]), 0
    if constraints.category_cap and categories[item] >= 0 and key > keys[0]:
        held, worst = 0, -1
        for place in range(len(keys)):
            if is_taken(keys[place]) and categories[best[place]] == categories[item]:
                held += 1
                worst = place if worst < 0 or keys[place] < keys[worst] else worst
        rival = worst if held == constraints.category_cap else 0
    to_beat = keys[rival]
    if key > to_beat:
        displace(keys, best, len(keys), rival, key, item)
    return to_beat


@allocating_kernel
def enter_all(
    keys: np.ndarray,
    best: np.ndarray,
    scores: np.ndarray,
    items: np.ndarray,
    constraints: Constraints,
    row: int,
) -> np.float32:
    """Offer a heap those of these items that are permitted. Returns the new bar."""
    bar = bar_of(keys)
    # What one item had to beat, the next of its group must too. That spares most a search of the heap.
    met, to_beat = np.full(_REMEMBERED_GROUPS, -2, np.int32), np.empty(_REMEMBERED_GROUPS, np.int64)
    for start in range(0, len(scores), _STRIDE):
        if not reaches(scores[start : start + _STRIDE], bar):
            continue
        for place in range(start, min(start + _STRIDE, len(scores))):
            score, item = scores[place], items[place]
            if score < bar:
                continue
            group = constraints.categories[item]
            slot = group % _REMEMBERED_GROUPS
            if met[slot] == group and key_of(score, constraints.tie_rank[item]) < to_beat[slot]:
                continue
            if permits(constraints, row, item):
                met[slot], to_beat[slot] = group, enter(keys, best, score, item, constraints)
                bar = bar_of(keys)
    return bar


@allocating_kernel
def select(
    scores: np.ndarray, items: np.ndarray, constraints: Constraints, row: int, best: np.ndarray
) -> None:
    """Fill one list with the best of these items, each of which has its score."""
    keys = new_heap(len(best))
    enter_all(keys, best, scores, items, constraints, row)
    drain(keys, best)


@allocating_kernel
def select_cold(scores: np.ndarray, constraints: Constraints, row: int, best: np.ndarray) -> None:
    """Fill one list with the best cold items whose score is above zero. `scores` has one for every item."""
    keys = new_heap(len(best))
    for item in constraints.cold_items:
        if scores[item] > 0 and permits(constraints, row, item):
            enter(keys, best, scores[item], item, constraints)
    drain(keys, best)


@allocating_kernel
def select_per_row(own: Csr, constraints: Constraints, best: np.ndarray) -> None:
    """Fill each row of `best` with the largest permitted entries of that row of `own`."""
    for row in range(len(best)):
        entries = slice(own.indptr[row], own.indptr[row + 1])
        select(own.values[entries], own.indices[entries], constraints, row, best[row])


@kernel
def first_permitted_rows(items: np.ndarray, constraints: Constraints, best: np.ndarray) -> None:
    """Fill each item's row of `best` with the first lists that may hold it."""
    for place, item in enumerate(items):
        count = 0
        for row in range(len(constraints.row_markets)):
            if count == best.shape[1]:
                break
            if permits(constraints, row, item):
                best[place, count] = row
                count += 1


@kernel
def first_permitted(items: np.ndarray, constraints: Constraints, best: np.ndarray) -> None:
    """Fill each row of `best` with the first of these items that it may hold."""
    for row in range(len(best)):
        count = 0
        for item in items:
            if count == best.shape[1]:
                break
            if permits(constraints, row, item):
                best[row, count] = item
                count += 1
