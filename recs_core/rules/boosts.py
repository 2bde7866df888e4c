"""Showing more of what the shop would rather sell."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from pydantic import Field
from pyspark.sql import Column, DataFrame

from recs_core.columns import ID
from recs_core.data import Table
from recs_core.errors import InputError
from recs_core.kernels import Catalogue, Constraints
from recs_core.kernels.preferences import Preferences
from recs_core.rules.rule import FittedItems, Rule

_LARGEST, _PROMOTED = 1e6, 200


class Boosts(Rule):
    """An item's score is multiplied by its boost, before the caps and the cut."""

    sql: str | None = Field(None, alias="items.boost")
    """SQL: [how much more an item is worth showing](rules.md#boosts), such as `"1 + margin"`."""

    def columns(self, table: Table) -> dict[str, Column]:
        if not (self.sql and table.section == "items"):
            return {}
        return {"boost": table.numbers("boost", self.sql)}

    def on_items(self, catalogue: Catalogue, items: pa.Table, users: DataFrame | None) -> Catalogue:
        if not self.sql:
            return catalogue
        boosts = items["boost"].fill_null(1).to_numpy()
        for row in np.flatnonzero(~((boosts >= 0) & (boosts <= _LARGEST)))[:1]:
            raise InputError(
                f"The item {items[ID][row].as_py()!r} has the boost {boosts[row]:g}, which must lie between "
                f'0 and a million. Set items.boost = "least(greatest({self.sql}, 0), 1000)".'
            )
        return replace(catalogue, boosts=boosts.astype(np.float32))

    def on_constraints(self, constraints: Constraints, catalogue: Catalogue) -> Constraints:
        boosts = catalogue.boosts
        lifted = np.flatnonzero(catalogue.eligible & (boosts > np.median(boosts)))
        in_order = lifted[np.lexsort((constraints.tie_rank[lifted], -boosts[lifted]))]
        return constraints._replace(promoted=in_order[:_PROMOTED].astype(np.int32))

    def on_preferences(self, preferences: Preferences, items: FittedItems) -> Preferences:
        return preferences._replace(factors=preferences.factors * items.catalogue.boosts)
