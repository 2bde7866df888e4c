"""Showing items that have no events."""

import numpy as np
from pydantic import Field

from recs_core.config import Config
from recs_core.kernels import Catalogue, Constraints, allocating_kernel, kernel
from recs_core.rules.rule import Rule


class NewItemSlots(Rule):
    """A list's last places go to the items without events that the model finds best by their features."""

    slots: int = Field(0, ge=0, le=10_000, alias="output.new_item_slots")
    """How many of a list's last places are kept for [items without events](rules.md#new-items)."""

    def check(self, settings: Config) -> None:
        if self.slots > settings.output.top_n:
            raise ValueError("output.new_item_slots cannot be more than top_n")
        if self.slots and not (settings.items and settings.items.features):
            raise ValueError("output.new_item_slots needs features in [items], to match new items with users")

    def on_constraints(self, constraints: Constraints, catalogue: Catalogue) -> Constraints:
        return constraints._replace(cold_items=catalogue.cold_items) if self.slots else constraints

    def on_lists(self, places: np.ndarray, candidates: np.ndarray, constraints: Constraints) -> None:
        if len(constraints.cold_items):
            _fill_slots(places, candidates, self.slots, constraints)


@allocating_kernel
def _fill_slots(places: np.ndarray, candidates: np.ndarray, slots: int, constraints: Constraints) -> None:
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
    groups = constraints.groups
    for place in offered:
        if items[place] < 0 or length == most:
            break
        is_listed, alike = False, 0
        for other in chosen[:length]:
            is_listed |= items[other] == items[place]
            alike += groups[items[other]] == groups[items[place]] >= 0
        if not is_listed and not 0 < constraints.quota <= alike:
            chosen[length] = place
            length += 1
    return length
