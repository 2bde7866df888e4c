"""`items.eligible`: lists leave out what is not in stock, or not to be shown."""

from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa
from pyspark.sql import Column, DataFrame

from recs_core.config.settings import Settings
from recs_core.errors import InputError
from recs_core.inputs.table import Table
from recs_core.numerics.catalogue import Catalogue
from recs_core.rules.rule import Rule


@dataclass(frozen=True)
class EligibleItems(Rule):
    """Only the items that meet a condition are recommended."""

    condition: str

    @classmethod
    def from_settings(cls, settings: Settings) -> Self | None:
        """Return the rule that lists only items that meet the SQL `items.eligible`, or None if unset."""
        return cls(settings.items.eligible) if settings.items and settings.items.eligible else None

    def columns(self, table: Table) -> dict[str, Column]:
        """Ask the items table whether each row meets `items.eligible`. Other tables give no column."""
        return (
            {"eligible": table.condition(setting="eligible", sql=self.condition)}
            if table.section == "items"
            else {}
        )

    def on_items(self, catalogue: Catalogue, items: pa.Table, users: DataFrame | None) -> Catalogue:
        """Leave eligible only the items that meet the condition, and raise an error if none does.

        `items` has a row for each item of the catalogue. The condition is null for an item that the items
        table lacks, and null counts as false.
        """
        eligible = catalogue.eligible & items["eligible"].fill_null(False).to_numpy()
        if not eligible.any():
            raise InputError(
                f"No item meets items.eligible = {self.condition!r}, so every list would be empty. "
                "Check the rule. One about an item's age should count from run_time(), not from the clock."
            )
        return replace(catalogue, eligible=eligible)
