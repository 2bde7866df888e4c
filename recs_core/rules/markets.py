"""Keeping items to their countries or stores."""

import re
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType

from recs_core import limits
from recs_core.columns import ID, MARKET
from recs_core.config import Config
from recs_core.console import log
from recs_core.data import Table, value_text
from recs_core.data.features import split_at
from recs_core.engine import to_arrow
from recs_core.errors import InputError
from recs_core.kernels import Catalogue, EventBlock, Users
from recs_core.kernels.tags import tag_bits
from recs_core.rules.rule import Rule


class Markets(Rule):
    """A user gets an item only if they share a market. One without a market is not restricted."""

    of_users: str | None = Field(None, alias="users.market")
    """A column or SQL: [the markets](rules.md#markets) where a user shops."""
    of_items: str | None = Field(None, alias="items.market")
    """A column or SQL: the markets where an item is sold."""

    def check(self, settings: Config) -> None:
        if bool(self.of_users) != bool(self.of_items):
            raise ValueError("set market in both [users] and [items], or in neither")

    def columns(self, table: Table) -> dict[str, Column]:
        in_baskets = MARKET if self.of_items and table.has(MARKET) else None
        if not (sql := {"users": self.of_users, "items": self.of_items}.get(table.section, in_baskets)):
            return {}
        column = table.column("market", sql)
        if not isinstance(table.type_of(column), ArrayType):
            column = split_at(column.cast("string"), getattr(table.source, "multi", {}).get(sql) or "|")
        return {MARKET: F.array_compact(F.transform(column, value_text))}

    def on_items(self, catalogue: Catalogue, items: pa.Table, users: DataFrame | None) -> Catalogue:
        if users is None or not self.of_items:
            return catalogue
        names = _market_names(users, items[MARKET].filter(pc.is_valid(items[ID])))
        return replace(catalogue, tags=tag_bits(items[MARKET], names), tag_names=names)

    def on_users(self, users: Users, events: EventBlock, listed: pa.Table, catalogue: Catalogue) -> Users:
        if MARKET not in listed.column_names:
            return users
        return replace(users, tags=tag_bits(listed[MARKET], catalogue.tag_names))


def _market_names(users: DataFrame, sold_in: pa.ChunkedArray) -> pa.Array:
    """Collect the markets of both tables, and refuse tables that write them differently."""
    distinct = users.select(F.explode(MARKET)).distinct().limit(limits.MARKETS.most + 1)
    of_users = set(to_arrow(distinct)[0].to_pylist())
    of_items = set(pc.unique(pc.list_flatten(sold_in)).to_pylist())
    limits.MARKETS.check(len(of_users | of_items), "The setting market")
    _require_split("items", of_items, of_users)
    _require_split("users", of_users, of_items)
    if not of_users & of_items:
        examples = [min(side, default=None) for side in (of_users, of_items)]
        mismatch = "No user shares a market with an item: users have {!r}, and items {!r}.".format(*examples)
        if pc.list_value_length(sold_in).fill_null(0).to_numpy().all():
            raise InputError(f"{mismatch} Check users.market and items.market, and write the markets alike.")
        log.warning(mismatch)
    return pa.array(sorted(of_users | of_items), pa.string())


def _require_split(section: str, own: set[str], others: set[str]) -> None:
    """Refuse a name with a market among its parts. A comma alone is no sign: "Korea, Republic of" has one."""
    for name in sorted(own - others):
        mark = re.search("[,;]", name)
        if mark and {part.strip(" []'\"") for part in name.split(mark[0])} & others:
            raise InputError(
                f"[{section}] has the market {name!r}, which looks like several. Separate them with '|', "
                f"or set {section}.market to SQL such as \"split(markets, '{mark[0]}')\"."
            )
