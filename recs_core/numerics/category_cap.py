"""The category cap: a list holds at most `cap` items of one category.

A cap of 0 is no cap. `categories` has each item's category, and an item with −1 there is never capped.
"""

import numpy as np

from recs_core.numerics.compiled import kernel
from recs_core.numerics.heap import is_vacant

NO_RIVAL = -1


@kernel
def rival_under_cap(
    item: int, listed: np.ndarray, heap_keys: np.ndarray | None, categories: np.ndarray, cap: int
) -> int:
    """Return the position in `listed` of the item that the cap would force out to make room for `item`.

    That is the worst listed item of the same category, or `NO_RIVAL` if the category has room. `listed` holds
    the items of a heap that has these `heap_keys`. Without keys, it holds the items of a list, best first.

    A `cap` of 0 is no cap, and an item whose category is −1 is never capped. A heap's key grows with its
    item's score, and a vacant key marks a heap slot that has no item yet.
    """
    category = categories[item]
    if cap == 0 or category < 0:
        return NO_RIVAL
    count = 0
    worst = NO_RIVAL
    for position in range(len(listed)):
        if heap_keys is not None and is_vacant(heap_keys[position]):
            continue
        if categories[listed[position]] == category:
            count += 1
            if heap_keys is None or worst == NO_RIVAL or heap_keys[position] < heap_keys[worst]:
                worst = position
    return worst if count >= cap else NO_RIVAL


@kernel
def is_category_full(item: int, listed: np.ndarray, categories: np.ndarray, cap: int) -> bool:
    """Say whether a list with the `listed` items has no room for more of `item`'s category."""
    return rival_under_cap(item, listed, None, categories, cap) != NO_RIVAL
