"""A shop's rules, applied while a list fills. Only an item whose score could enter the list is checked."""

from typing import NamedTuple

import numpy as np

from recs_core.kernels import sparse
from recs_core.kernels.compiled import allocating_kernel, kernel
from recs_core.kernels.markets import everywhere
from recs_core.kernels.sparse import Csr
from recs_core.kernels.top import bar_of, displace, drain, is_taken, key_of, new_heap, reaches

_STRIDE = 64
_REMEMBERED = 32  # Categories.


class Rules(NamedTuple):
    """The items' side."""

    eligible: np.ndarray  # A mask, since a sentinel score would let items in when few are left.
    tie_rank: np.ndarray  # int32
    markets: np.ndarray
    categories: np.ndarray  # int32; −1 for none.
    cap: int  # On the items of one category in a list; 0 for none.
    newcomers: np.ndarray  # int32: the items that may fill a slot.
    slots: int

    def longest(self, top_n: int) -> int:
        """The places that can be filled. A list that never fills has no bar, and would check every item."""
        sizes = np.bincount(self.categories[self.eligible] + 1, minlength=1)
        return max(1, min(top_n, int(sizes[0] + np.minimum(sizes[1:], self.cap or top_n).sum())))

    def plain(self) -> "Rules":
        """Without the cap and the slots, which shape a list for a person."""
        return self._replace(cap=0, slots=0)


class Access(NamedTuple):
    """The side of the lists' owners, a row each."""

    hidden: Csr  # With sorted rows.
    markets: np.ndarray

    def take(self, rows: np.ndarray) -> "Access":
        """Row −1 is a stranger, who may get anything."""
        markets = np.concatenate([self.markets, everywhere(1, self.markets.shape[1])])
        return Access(self.hidden.take_or_empty(rows), markets[rows])

    def view(self, rows: slice) -> "Access":
        return Access(self.hidden.view(rows), self.markets[rows])


def visitors(markets: np.ndarray, rules: Rules) -> Access:
    return Access(sparse.empty(len(markets), len(rules.eligible)), markets)


def others(items: np.ndarray, rules: Rules) -> Access:
    """For these items' lists: any other item that shares a market."""
    return Access(sparse.one_hot(items, len(rules.eligible)), rules.markets[items])


@kernel
def permits(rules: Rules, access: Access, row: int, item: int) -> bool:
    shared = np.uint64(0)
    for word in range(access.markets.shape[1]):
        shared |= access.markets[row, word] & rules.markets[item, word]
    if not (shared and rules.eligible[item]):
        return False
    low, high = access.hidden.starts[row], access.hidden.starts[row + 1]
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if access.hidden.columns[middle] <= item else (low, middle)
    return bool(low == high or access.hidden.columns[low] != item)


@kernel
def enter(keys: np.ndarray, best: np.ndarray, score: float | np.float32, item: int, rules: Rules) -> np.int64:
    """Offer an item to a heap. If its category is at the cap, it competes with that category's worst.

    Returns the key that it had to beat.
    """
    key, rival = key_of(score, rules.tie_rank[item]), 0
    if rules.cap and rules.categories[item] >= 0 and key > keys[0]:
        held, worst = 0, -1
        for place in range(len(keys)):
            if is_taken(keys[place]) and rules.categories[best[place]] == rules.categories[item]:
                held += 1
                worst = place if worst < 0 or keys[place] < keys[worst] else worst
        rival = worst if held == rules.cap else 0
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
    rules: Rules,
    access: Access,
    row: int,
) -> np.float32:
    """Offer those of these items that are permitted. Returns the new bar."""
    bar = bar_of(keys)
    # What one item had to beat, the next of its category must too. That spares most a search of the heap.
    met, to_beat = np.full(_REMEMBERED, -2, np.int32), np.empty(_REMEMBERED, np.int64)
    for start in range(0, len(scores), _STRIDE):
        if not reaches(scores[start : start + _STRIDE], bar):
            continue
        for place in range(start, min(start + _STRIDE, len(scores))):
            score, item = scores[place], items[place]
            if score < bar:
                continue
            category, slot = rules.categories[item], rules.categories[item] % _REMEMBERED
            if met[slot] == category and key_of(score, rules.tie_rank[item]) < to_beat[slot]:
                continue
            if permits(rules, access, row, item):
                met[slot], to_beat[slot] = category, enter(keys, best, score, item, rules)
                bar = bar_of(keys)
    return bar


@allocating_kernel
def select(scores: np.ndarray, rules: Rules, access: Access, best: np.ndarray) -> None:
    """Fill each row of `best`. `scores` has one for every item, in a row for each list or in one for all."""
    items = np.arange(scores.shape[1], dtype=np.int32)
    for row in range(len(best)):
        keys = new_heap(best.shape[1])
        enter_all(keys, best[row], scores[row % len(scores)], items, rules, access, row)
        drain(keys, best[row])


@allocating_kernel
def fill_slots(best: np.ndarray, newcomers: np.ndarray, rules: Rules) -> int:
    """Give a full list's last places to the first newcomers that fit. Returns how many got one.

    The places that are left go back to the list's own items, ahead of the newcomers.
    """
    count = 0
    for item in best:
        count += item >= 0
    head, own = max(count - rules.slots, 0), best.copy()
    taken = _extend(best, head, count, newcomers, rules)
    _extend(best, taken, count, own[head:], rules)
    for place in range(head, count):
        own[place] = best[place]
    for place in range(head, count):
        best[place] = own[head + (place + taken - 2 * head) % (count - head)]
    return taken - head


@kernel
def _extend(best: np.ndarray, length: int, most: int, items: np.ndarray, rules: Rules) -> int:
    for item in items:
        if item < 0 or length == most:
            break
        is_listed, alike = False, 0
        for other in best[:length]:
            is_listed |= other == item
            alike += rules.categories[other] == rules.categories[item] >= 0
        if not is_listed and not 0 < rules.cap <= alike:
            best[length] = item
            length += 1
    return length
