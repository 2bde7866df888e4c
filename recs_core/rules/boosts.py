"""`items.boost`: lists show more of what the shop would rather sell."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa

from recs_core.columns import ID
from recs_core.config.settings import Settings
from recs_core.errors import InputError
from recs_core.numerics.catalogue import Catalogue
from recs_core.numerics.constraints import Constraints
from recs_core.numerics.preferences import Preferences
from recs_core.rules.rule import FittedItems, Rule

if TYPE_CHECKING:  # A web process applies the rules without Spark.
    from pyspark.sql import Column, DataFrame

    from recs_core.inputs.table import Table

_MAX_BOOST = 1e6
_MAX_PROMOTED = 200


@dataclass(frozen=True)
class Boosts(Rule):
    """An item's score is multiplied by its boost, before the list is cut."""

    sql: str

    @classmethod
    def from_settings(cls, settings: Settings) -> Self | None:
        """Return the rule that multiplies scores by the SQL `items.boost`, or None if that is unset."""
        return cls(settings.items.boost) if settings.items and settings.items.boost else None

    def columns(self, table: Table) -> dict[str, Column]:
        """Ask the items table for the column `boost`: the SQL `items.boost`, as numbers. Others give none."""
        return {"boost": table.numbers(setting="boost", sql=self.sql)} if table.section == "items" else {}

    def on_items(self, catalogue: Catalogue, items: pa.Table, users: DataFrame | None) -> Catalogue:
        """Record each item's boost, the multiplier of its score, and refuse one that is out of range.

        `items` has a row for each item of the catalogue. A null boost counts as 1.
        """
        boosts = items["boost"].fill_null(1).to_numpy()
        is_valid = (boosts >= 0) & (boosts <= _MAX_BOOST)
        if not is_valid.all():
            row = int(np.argmin(is_valid))
            raise InputError(
                f"The item {items[ID][row].as_py()!r} has the boost {boosts[row]:g}, which must lie between "
                f'0 and a million. Set items.boost = "least(greatest({self.sql}, 0), 1000)".'
            )
        return replace(catalogue, boosts=boosts.astype(np.float32))

    def on_constraints(self, constraints: Constraints, catalogue: Catalogue) -> Constraints:
        """Promote the most boosted items, since a boost can lift only an item that is a candidate.

        Each list's pool gets its best `promoted` items, however they score. They are the eligible items with
        a boost above the median, up to `_MAX_PROMOTED` of them.
        """
        boosts = catalogue.boosts
        boosted = np.flatnonzero(catalogue.eligible & (boosts > np.median(boosts)))
        # `lexsort` sorts by its last key first: the highest boost, and then the tie rank.
        most_boosted_first = boosted[np.lexsort((constraints.tie_rank[boosted], -boosts[boosted]))]
        return constraints._replace(promoted=most_boosted_first[:_MAX_PROMOTED].astype(np.int32))

    def on_preferences(self, preferences: Preferences, items: FittedItems) -> Preferences:
        """Multiply each item's factor, the number that its scores are multiplied by, by the item's boost."""
        return preferences._replace(factors=preferences.factors * items.catalogue.boosts)
