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
        return cls(settings.output.new_item_slots) if settings.output.new_item_slots else None

    def on_constraints(self, constraints: Constraints, catalogue: Catalogue) -> Constraints:
        return constraints._replace(cold_items=catalogue.cold_items)

    def on_lists(self, places: np.ndarray, candidates: np.ndarray, constraints: Constraints) -> None:
        if len(constraints.cold_items):
            fill_slots(places, candidates, self.slots, constraints)
