"""Leaving out what is not in stock, or not to be shown."""

from dataclasses import replace

import pyarrow as pa
from pydantic import Field
from pyspark.sql import Column, DataFrame

from recs_core.data import Table
from recs_core.errors import InputError
from recs_core.kernels import Catalogue
from recs_core.rules.rule import Rule


class EligibleItems(Rule):
    """Only the items that meet a condition are recommended."""

    condition: str | None = Field(None, alias="items.eligible")
    """SQL: only these items are recommended. An item that the table lacks is then not eligible."""

    def columns(self, table: Table) -> dict[str, Column]:
        if not (self.condition and table.section == "items"):
            return {}
        return {"eligible": table.condition("eligible", self.condition)}

    def on_items(self, catalogue: Catalogue, items: pa.Table, users: DataFrame | None) -> Catalogue:
        if not self.condition:
            return catalogue
        eligible = catalogue.eligible & items["eligible"].fill_null(False).to_numpy()
        if not eligible.any():
            raise InputError("No item meets items.eligible, so every list would be empty. Check the rule.")
        return replace(catalogue, eligible=eligible)
