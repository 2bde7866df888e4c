"""`output.max_per_category`: no category takes over a list."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import pyarrow as pa

from recs_core.config.settings import Settings
from recs_core.numerics.arrow import indices_of, sorted_unique
from recs_core.numerics.catalogue import Catalogue
from recs_core.numerics.constraints import Constraints
from recs_core.rules.rule import Rule

if TYPE_CHECKING:  # A web process applies the rules without Spark.
    from pyspark.sql import Column, DataFrame

    from recs_core.inputs.table import Table


@dataclass(frozen=True)
class CategoryCap(Rule):
    """A list holds at most `cap` items of one category. Items without a category are not capped."""

    column: str
    cap: int

    @classmethod
    def from_settings(cls, settings: Settings) -> Self | None:
        """Return the rule that caps a list's items of one category, or None unless both settings are set."""
        if settings.items and settings.items.category and settings.output.max_per_category:
            return cls(settings.items.category, settings.output.max_per_category)
        return None

    def columns(self, table: Table) -> dict[str, Column]:
        """Ask the items table for the column `category`, as trimmed text. Other tables give none."""
        if table.section != "items":
            return {}
        return {"category": table.texts(setting="category", sql=self.column)}

    def on_items(self, catalogue: Catalogue, items: pa.Table, users: DataFrame | None) -> Catalogue:
        """Number the categories, and record each item's number, or −1 if it has no category.

        `items` has a row for each item of the catalogue.
        """
        names = items["category"]
        return replace(catalogue, categories=indices_of(names, sorted_unique(names)))

    def on_constraints(self, constraints: Constraints, catalogue: Catalogue) -> Constraints:
        """Let a list hold at most `cap` items of one category."""
        return constraints._replace(category_cap=self.cap)
