"""`[lists.NAME]`: which items each further table may hold. `tables/named_lists.py` makes the lists."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import AtomicType, NullType

from recs_core import limits
from recs_core.config.lists import ListSettings
from recs_core.config.settings import Settings
from recs_core.console import log
from recs_core.inputs.table import Table
from recs_core.numerics.catalogue import Catalogue
from recs_core.rules.rule import Rule


@dataclass(frozen=True)
class NamedLists(Rule):
    """An item is on a named list if it meets the list's `eligible`, and has a value of its `per`."""

    lists: Mapping[str, ListSettings]

    @classmethod
    def from_settings(cls, settings: Settings) -> Self | None:
        """Return the rule, or None if the config has no `[lists.NAME]`."""
        return cls(settings.lists) if settings.lists else None

    def columns(self, table: Table) -> dict[str, Column]:
        """Ask the items table for each item's group in each list that has SQL. Other tables give none."""
        if table.section != "items":
            return {}
        return {
            f"list_{name}": _group_column(table, f"lists.{name}", settings)
            for name, settings in self.lists.items()
            if settings.eligible or settings.per
        }

    def on_items(self, catalogue: Catalogue, items: pa.Table, users: DataFrame | None) -> Catalogue:
        """Record each item's group in each list. A list without SQL has every item."""
        list_groups = {}
        for name, settings in self.lists.items():
            if settings.eligible or settings.per:
                # Letters that Unicode can write in several ways count as the same.
                groups = pc.utf8_normalize(items[f"list_{name}"].combine_chunks(), "NFC")
            else:
                groups = pa.repeat("", len(catalogue))
            group_count = pc.count_distinct(groups).as_py()
            limits.GROUPS.check(group_count, f"lists.{name}.per")
            if group_count == 0:  # A shop may have no sale today, which must not stop its other lists.
                log.warning(f"No item is in [lists.{name}], so its table is empty.")
            list_groups[name] = groups
        return replace(catalogue, list_groups=list_groups)


def _group_column(items: Table, section: str, settings: ListSettings) -> Column:
    """Return each item's value of `per`, or "" without that setting. It is null off the list."""
    group = F.lit("")
    if settings.per:
        group = items.texts(setting=f"{section}.per", sql=settings.per)
        if not isinstance(items.type_of(items.column(f"{section}.per", settings.per)), AtomicType | NullType):
            message = f"{section}.per = {settings.per!r} must have one value for each item."
            group = items.report_error(settings.per, message)
    if settings.eligible:
        group = F.when(items.condition(setting=f"{section}.eligible", sql=settings.eligible), group)
    return group
