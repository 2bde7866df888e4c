"""Keeping a list varied."""

from dataclasses import replace

import pyarrow as pa
from pydantic import Field
from pyspark.sql import Column, DataFrame

from recs_core.config import Config
from recs_core.data import Table, value_text
from recs_core.kernels import Catalogue, Constraints, positions, sorted_unique
from recs_core.rules.rule import Rule


class CategoryCap(Rule):
    """A list holds only so many items of one category. Items without a category are not capped."""

    category: str | None = Field(None, alias="items.category")
    """The column that `output.max_per_category` counts."""
    cap: int | None = Field(None, ge=1, le=10_000, alias="output.max_per_category")
    """The most items of one `items.category` in a list."""

    def check(self, settings: Config) -> None:
        if bool(self.cap) != bool(self.category):
            raise ValueError("set both output.max_per_category and items.category, or neither")

    def columns(self, table: Table) -> dict[str, Column]:
        if not (self.category and table.section == "items"):
            return {}
        return {"category": value_text(table.column("category", self.category))}

    def on_items(self, catalogue: Catalogue, items: pa.Table, users: DataFrame | None) -> Catalogue:
        if not self.category:
            return catalogue
        return replace(catalogue, groups=positions(items["category"], sorted_unique(items["category"])))

    def on_constraints(self, constraints: Constraints, catalogue: Catalogue) -> Constraints:
        return constraints._replace(quota=self.cap or 0)
