"""Placing cold items at the end of finished lists."""

import numpy as np

from recs_core.numerics.compiled import allocating_kernel, kernel
from recs_core.numerics.constraints import Constraints


@allocating_kernel
def fill_slots(places: np.ndarray, candidates: np.ndarray, slots: int, constraints: Constraints) -> None:
    """Give the slots to the first cold candidates that fit. Those left over go back to the list."""
    cold = np.arange(places.shape[1], candidates.shape[1]).astype(np.int32)
    for row in range(len(places)):
        chosen, count = places[row].copy(), 0
        for place in chosen:
            count += place >= 0
        head = max(count - slots, 0)
        with_cold = _extend(chosen, head, count, cold, candidates[row], constraints)
        _extend(chosen, with_cold, count, places[row][head:count], candidates[row], constraints)
        for place in range(head, count):  # A rotation, which puts the cold items last.
            places[row, place] = chosen[head + (place + with_cold - 2 * head) % (count - head)]


@kernel
def _extend(
    chosen: np.ndarray,
    length: int,
    most: int,
    offered: np.ndarray,
    items: np.ndarray,
    constraints: Constraints,
) -> int:
    """Append the offered places whose items are new to the list and within the quota. Returns its length."""
    categories = constraints.categories
    for place in offered:
        if items[place] < 0 or length == most:
            break
        is_listed, alike = False, 0
        for other in chosen[:length]:
            is_listed |= items[other] == items[place]
            alike += categories[items[other]] == categories[items[place]] >= 0
        if not is_listed and not 0 < constraints.category_cap <= alike:
            chosen[length] = place
            length += 1
    return length
