"""`output.new_item_slots`: lists make room for items that have no events yet."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from recs_core.config.settings import Settings
from recs_core.numerics.catalogue import Catalogue
from recs_core.numerics.constraints import Constraints
from recs_core.numerics.new_item_slots import fill_slots
from recs_core.rules.rule import Rule


@dataclass(frozen=True)
class NewItemSlots(Rule):
    """A list's last places go to the cold items that the model finds best by their features."""

    slots: int

    @classmethod
    def from_settings(cls, settings: Settings) -> Self | None:
        """Return the rule that gives each list's last places to items without events, or None if unset."""
        return cls(settings.output.new_item_slots) if settings.output.new_item_slots else None

    def on_constraints(self, constraints: Constraints, catalogue: Catalogue) -> Constraints:
        """Have scorers also find each user's best cold items: eligible items with features and no events."""
        return constraints._replace(cold_items=catalogue.cold_items)

    def on_lists(self, places: np.ndarray, candidates: np.ndarray, constraints: Constraints) -> None:
        """Give each finished list's last `slots` places to the best cold items that fit, in place.

        A row of `candidates` has a user's best items and then their best cold items. A row of `places` has
        the column of `candidates` that each place shows, or −1.
        """
        if len(constraints.cold_items):
            fill_slots(places, candidates, self.slots, constraints)
