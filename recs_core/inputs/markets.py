"""`market`: where a user shops, and where an item is sold."""

import re

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType

from recs_core import limits
from recs_core.columns import MARKET
from recs_core.console import log
from recs_core.errors import InputError
from recs_core.inputs.features import split_at
from recs_core.inputs.table import Table, value_text
from recs_core.spark.gateway import to_arrow


def market_list(table: Table, sql: str, separator: str = "|") -> Column:
    column = table.expression("market", sql)
    if not isinstance(table.type_of(column), ArrayType):
        column = split_at(column.cast("string"), separator)
    return F.array_compact(F.transform(column, value_text))


def market_names(users: DataFrame, items: DataFrame) -> pa.Array:
    """Those of both tables."""
    sides = users.select(F.lit(True).alias("of_users"), MARKET).union(items.select(F.lit(False), MARKET))
    distinct = sides.select("of_users", F.explode_outer(MARKET).alias(MARKET)).distinct()
    found = to_arrow(distinct.limit(2 * limits.MARKETS.most + 3)).to_pylist()
    of_users, of_items = ({row[MARKET] for row in found if row["of_users"] == x} for x in (True, False))
    names = sorted((of_users | of_items) - {None})
    limits.MARKETS.check(len(names), "The setting market")
    _require_split("items", of_items, of_users)
    _require_split("users", of_users, of_items)
    if not (of_users & of_items) - {None}:
        examples = [min(side - {None}, default=None) for side in (of_users, of_items)]
        mismatch = "No user shares a market with an item: users have {!r}, and items {!r}.".format(*examples)
        if None not in of_items:
            raise InputError(f"{mismatch} Check users.market and items.market, and write the markets alike.")
        log.warning(mismatch)
    return pa.array(names, pa.string())


def _require_split(section: str, own: set[str | None], others: set[str | None]) -> None:
    """A name may hold a comma, as "Korea, Republic of" does. If a part is a market, it is a list."""
    for name in sorted(name for name in own - others if name):
        if (mark := re.search("[,;]", name)) and _parts(name, mark[0]) & others:
            raise InputError(
                f"[{section}] has the market {name!r}, which looks like several. Separate them with '|', "
                f"or set {section}.market to SQL such as \"split(markets, '{mark[0]}')\"."
            )


def _parts(name: str, separator: str) -> set[str]:
    return {part.strip(" []'\"") for part in name.split(separator)} - {""}
