"""Giving the last places of finished lists, the *slots*, to cold items."""

from typing import NamedTuple

import numpy as np

from recs_core.numerics.category_cap import is_category_full
from recs_core.numerics.compiled import allocating_kernel, kernel
from recs_core.numerics.constraints import Constraints


class _Draft(NamedTuple):
    """A list while it is rebuilt. Both arrays have the length that the list will have."""

    columns: np.ndarray  # For each place, a column of the list's candidates,
    items: np.ndarray  # and the item in that column.


@allocating_kernel
def fill_slots(places: np.ndarray, candidates: np.ndarray, slots: int, constraints: Constraints) -> None:
    """Give each list's last `slots` places to the best cold items that fit. A list keeps its length.

    `candidates` is lists × `constraints.width` item indices: the best items, and then the best cold items.
    `places` is lists × `constraints.length`, and is changed in place. It has the column of `candidates` that
    each place shows, or −1. A slot that no cold item takes goes back to the items that were there:

        candidates [a, b, c, d, x, −1, −1, −1]     2 slots     places [0, 1, 2, 3] → [0, 1, 2, 4]
    """
    cold_columns = np.arange(places.shape[1], candidates.shape[1]).astype(np.int32)
    # Scratch space for one list's columns and their items, which all the lists use in turn.
    buffers = _Draft(np.empty(places.shape[1], np.int32), np.empty(places.shape[1], np.int32))
    for row in range(len(places)):
        _fill_slots_of_list(places[row], candidates[row], cold_columns, slots, constraints, buffers)


@kernel
def _fill_slots_of_list(
    columns: np.ndarray,
    candidates: np.ndarray,
    cold_columns: np.ndarray,
    slots: int,
    constraints: Constraints,
    buffers: _Draft,
) -> None:
    """Give the last `slots` places of one list to cold items, as far as any fit under the category cap.

    `candidates` has item indices, with the cold items at `cold_columns`, best first. `columns` is the list,
    and is changed in place: for each place the column of `candidates` that it shows, or −1 if it is unfilled.
    Places that no cold item takes go back to the displaced items. `buffers` is scratch space for the *draft*,
    the list while it is rebuilt.
    """
    length = 0
    for column in columns:
        length += column >= 0
    first_slot = max(length - slots, 0)

    draft = _Draft(buffers.columns[:length], buffers.items[:length])
    for place in range(length):
        draft.columns[place] = columns[place]
        draft.items[place] = candidates[columns[place]]

    # Cold items are drafted before the items that they displace, so the category cap favours them.
    # `_extend` writes from the given place on, skips repeats and full categories, and returns where it ended.
    end_of_cold = _extend(draft, first_slot, cold_columns, candidates, constraints)
    _extend(draft, end_of_cold, columns[first_slot:length], candidates, constraints)

    # In the list itself, the cold items come last.
    returned_count = length - end_of_cold
    for offset in range(returned_count):
        columns[first_slot + offset] = draft.columns[end_of_cold + offset]
    for place in range(first_slot, end_of_cold):
        columns[place + returned_count] = draft.columns[place]


@kernel
def _extend(
    draft: _Draft, count: int, offered_columns: np.ndarray, candidates: np.ndarray, constraints: Constraints
) -> int:
    """Append candidates to a list that is being rebuilt, until it is full. Return its new count of items.

    `draft` has that list's columns of `candidates` and their items, and its first `count` places are taken.
    `offered_columns` are tried in order, up to the first that holds no item, −1. A candidate is skipped if
    its item is listed already, or if its category is full.
    """
    for column in offered_columns:
        item = candidates[column]
        if item < 0 or count == len(draft.items):
            break
        listed = draft.items[:count]
        if item in listed or is_category_full(item, listed, constraints.categories, constraints.category_cap):
            continue
        draft.columns[count] = column
        draft.items[count] = item
        count += 1
    return count
