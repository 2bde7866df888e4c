"""The rules as data, and the one way into a list: a scorer offers items to a heap, which obeys the rules.

The rules are arrays and not callbacks, so that a compiled scorer can skip every item whose score cannot reach
the list. In the kernels here, `row` is a list's row in the constraints. `keys` and `best` are the two arrays
of that list's heap, as heap.py describes them, and `best` ends as the list itself.
"""

from typing import NamedTuple

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.category_cap import NO_RIVAL, rival_under_cap
from recs_core.numerics.compiled import allocating_kernel, kernel
from recs_core.numerics.heap import any_reaches, key_of, new_heap, replace_entry, sort_heap, threshold_of
from recs_core.numerics.markets import all_markets
from recs_core.numerics.sparse import Csr

_SCORES_PER_CHECK = 64  # So many scores are compared with a heap's threshold at once.
_FIRST_ITEMS = 2048
_CACHED_CATEGORIES = 32
_NOT_CACHED = -2  # Unlike any category, and unlike the −1 of an item that has none.


class Constraints(NamedTuple):
    """What a block of lists may hold.

    An item is *permitted* in a list if it is eligible, is not excluded from the list's row, and shares a
    market with that row.
    """

    top_n: int
    # These four have a row for each item.
    tie_rank: np.ndarray  # int32. Of two items with equal scores, the one with the smaller rank wins.
    eligible: np.ndarray  # A mask, since a sentinel score would let items in when few are left.
    item_markets: np.ndarray  # Bits, as in markets.py.
    categories: np.ndarray  # int32, with −1 for none.

    category_cap: int = 0  # The most items of one category in a list, or 0 for any number.
    # Items without events. Scorers also find the best of them.
    cold_items: np.ndarray = np.zeros(0, np.int32)
    promoted: np.ndarray = np.zeros(0, np.int32)  # Items that a pool should hold, however they score.
    min_reason_strength: float = 0.0  # A weaker link between two items is not shown as a `because`.
    # items × items: the pairs that enough users share to be shown as a `because`. Without rows, all may be.
    supported_pairs: Csr = sparse.empty(0, 0)

    # These three have a row for each list.
    excluded: Csr = sparse.empty(0, 0)  # lists × items, with each row's items in ascending order.
    row_markets: np.ndarray = all_markets(0)
    disliked: Csr = sparse.empty(0, 0)  # lists × items that are no `because`. It has no rows if none is.

    @property
    def length(self) -> int:
        """The length of a list: `top_n`, or less if the eligible items cannot fill it under the category cap.

        A heap that never fills has no threshold, and its scorer would have to check every item.
        """
        # The first items can nearly always fill a list, which saves a single request a pass over them all.
        if self._fillable_from(slice(_FIRST_ITEMS)) >= self.top_n:
            return self.top_n
        return max(1, min(self.top_n, self._fillable_from(slice(None))))

    @property
    def width(self) -> int:
        """The number of candidates that a scorer returns for each list.

        The best items take `length` columns. If there are cold items, the best of them take as many more.
        """
        return 2 * self.length if len(self.cold_items) else self.length

    def for_rows(self, excluded: Csr, markets: np.ndarray) -> "Constraints":
        """Return the constraints on some lists, given each list's excluded items and markets.

        `excluded` is lists × items, and `markets` has a row of market bits for each list.
        """
        return self._replace(excluded=excluded, row_markets=markets)

    def for_similar_items(self, items: np.ndarray) -> "Constraints":
        """Return the constraints on a list for each given item: other items that share a market with it."""
        item_itself = sparse.one_hot(items, len(self.eligible))
        return self.for_rows(item_itself, self.item_markets[items])

    def take(self, rows: np.ndarray) -> "Constraints":
        """Return the constraints on these lists only."""
        disliked = self.disliked.take(rows) if self.disliked.height else self.disliked
        return self.for_rows(self.excluded.take(rows), self.row_markets[rows])._replace(disliked=disliked)

    def view(self, rows: slice) -> "Constraints":
        """Return the constraints on a range of lists without copying. The result is for kernels only."""
        disliked = self.disliked.view(rows) if self.disliked.height else self.disliked
        return self.for_rows(self.excluded.view(rows), self.row_markets[rows])._replace(disliked=disliked)

    def widened(self, size: int) -> "Constraints":
        """Return the constraints on `size` candidates for each list, from which a later stage chooses.

        The category cap grows no faster than the length, so the candidates always include a full list.

        That stage is the ranker, or boosts and variety. The result is never shorter than `top_n`.
        """
        growth = max(size // self.top_n, 1)
        return self._replace(top_n=max(size, self.top_n), category_cap=self.category_cap * growth)

    def _fillable_from(self, items: slice) -> int:
        """Count the places that the eligible ones among these items could fill under the category cap."""
        # The items by category. Adding 1 puts those without a category, −1, in the first count.
        counts = np.bincount(self.categories[items][self.eligible[items]] + 1, minlength=1)
        uncategorised_count = counts[0]
        # A cap of 0 is no cap.
        capped_counts = np.minimum(counts[1:], self.category_cap or self.top_n)
        return int(uncategorised_count + capped_counts.sum())


def blank_lists(count: int, length: int) -> np.ndarray:
    """Return `count` × `length` places for item indices, best first. A place that stays −1 is unfilled."""
    return np.full((count, length), -1, np.int32)


@kernel
def permits(constraints: Constraints, row: int, item: int) -> bool:
    """Say whether the item is eligible, shares a market with the list `row`, and is not excluded from it."""
    # A set of markets is a row of bits, in one or more 64-bit words.
    shared_markets = np.uint64(0)
    for word in range(constraints.row_markets.shape[1]):
        shared_markets |= constraints.row_markets[row, word] & constraints.item_markets[item, word]
    if not (shared_markets and constraints.eligible[item]):
        return False

    # A binary search for the item among the row's excluded items.
    excluded = constraints.excluded
    low = excluded.indptr[row]
    high = excluded.indptr[row + 1]
    while high - low > 1:
        middle = (low + high) >> 1
        if excluded.indices[middle] <= item:
            low = middle
        else:
            high = middle
    # Unless the row is empty, `low` ends at the only position that can hold the item.
    excludes_nothing = low == high
    return bool(excludes_nothing or excluded.indices[low] != item)


@kernel
def offer_item(
    keys: np.ndarray, best: np.ndarray, score: np.float32, item: int, constraints: Constraints
) -> int:
    """Offer a permitted item to a list's heap, and return the key that the item had to beat.

    The item competes with the heap's worst entry or, if its category is full, with that category's worst.

    The heap is two arrays, which change in place: `best` has its items, and `keys` has an integer for each
    that orders them by score and then by tie rank.
    """
    key = key_of(score, constraints.tie_rank[item])
    rival = 0  # The position of the heap's worst entry.
    if constraints.category_cap and key > keys[rival]:
        category_rival = rival_under_cap(item, best, keys, constraints.categories, constraints.category_cap)
        if category_rival != NO_RIVAL:
            rival = category_rival
    key_to_beat = keys[rival]
    if key > key_to_beat:
        replace_entry(keys, best, len(keys), rival, key, item)
    return key_to_beat


@allocating_kernel
def offer_items(
    keys: np.ndarray,
    best: np.ndarray,
    scores: np.ndarray,
    items: np.ndarray,
    constraints: Constraints,
    row: int,
) -> np.float32:
    """Offer the permitted `items` to a list's heap, each with its score. Return the heap's threshold.

    The heap is two arrays, which change in place: `best` has its items, and `keys` has an integer for each
    that orders them by score and then by tie rank. `row` is the list's row in the constraints.
    """
    threshold = threshold_of(keys)
    # The key that one item had to beat, later items of its category must beat too. A small cache of those
    # keys spares most items of a full category a search of the heap.
    cached_categories = np.full(_CACHED_CATEGORIES, _NOT_CACHED, np.int32)
    keys_to_beat = np.empty(_CACHED_CATEGORIES, np.int64)
    for start in range(0, len(scores), _SCORES_PER_CHECK):
        stop = min(start + _SCORES_PER_CHECK, len(scores))
        # Most stretches of scores lie wholly below the threshold, and one vectorised check skips them.
        if not any_reaches(scores[start:stop], threshold):
            continue
        for position in range(start, stop):
            score = scores[position]
            if score < threshold:
                continue
            item = items[position]
            category = constraints.categories[item]
            cache_slot = category % _CACHED_CATEGORIES
            is_cached = cached_categories[cache_slot] == category
            if is_cached and key_of(score, constraints.tie_rank[item]) < keys_to_beat[cache_slot]:
                continue
            if permits(constraints, row, item):
                keys_to_beat[cache_slot] = offer_item(keys, best, score, item, constraints)
                cached_categories[cache_slot] = category
                threshold = threshold_of(keys)
    return threshold


@allocating_kernel
def select(
    scores: np.ndarray, items: np.ndarray, constraints: Constraints, row: int, best: np.ndarray
) -> None:
    """Fill the list `best` with the best permitted `items`, where `items[n]` has `scores[n]`.

    `row` is the list's row in the constraints. The best item comes first, and an unfilled place gets −1.
    """
    keys = new_heap(len(best))
    offer_items(keys, best, scores, items, constraints, row)
    sort_heap(keys, best)


@allocating_kernel
def select_cold(scores: np.ndarray, constraints: Constraints, row: int, best: np.ndarray) -> None:
    """Fill the list `best` with the best permitted cold items that score above zero.

    `scores` has a score for every item of the catalogue, and `row` is the list's row in the constraints.

    Cold items have features and no events, and a list's places for new items are filled from this result.
    """
    keys = new_heap(len(best))
    for item in constraints.cold_items:
        if scores[item] > 0 and permits(constraints, row, item):
            offer_item(keys, best, scores[item], item, constraints)
    sort_heap(keys, best)


@allocating_kernel
def select_per_row(scores: Csr, constraints: Constraints, best: np.ndarray) -> None:
    """Fill each list, a row of `best`, from its row of `scores`, a sparse matrix of lists × items.

    A list gets the permitted items with the highest stored scores, best first, and then −1.
    """
    for row in range(len(best)):
        entries = slice(scores.indptr[row], scores.indptr[row + 1])
        select(scores.values[entries], scores.indices[entries], constraints, row, best[row])


@kernel
def first_permitted(items: np.ndarray, constraints: Constraints, best: np.ndarray) -> None:
    """Fill each list, a row of `best`, with the first `items` that it permits, with no category cap.

    The ranker takes candidates in this way from items that are in order already, such as the trending ones.
    Places that are left over keep their values.
    """
    for row in range(len(best)):
        count = 0
        for item in items:
            if count == best.shape[1]:
                break
            if permits(constraints, row, item):
                best[row, count] = item
                count += 1


@kernel
def first_permitting_rows(items: np.ndarray, constraints: Constraints, rows: np.ndarray) -> None:
    """Fill `rows[n]` with the first rows of the constraints that permit `items[n]`, for each n.

    A row of the constraints is a user, so this finds the first users who may get each item, for the item's
    audience. Places that are left over keep their values.
    """
    for position, item in enumerate(items):
        count = 0
        for row in range(len(constraints.row_markets)):
            if count == rows.shape[1]:
                break
            if permits(constraints, row, item):
                rows[position, count] = row
                count += 1
