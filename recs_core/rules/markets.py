"""`users.market` and `items.market`: items are offered only where they are sold."""

import re
from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType

from recs_core import limits
from recs_core.columns import ID, MARKET
from recs_core.config.settings import Settings
from recs_core.config.sources import EntitySettings
from recs_core.errors import InputError
from recs_core.inputs.features import split_at
from recs_core.inputs.table import Table, value_text
from recs_core.numerics.catalogue import Catalogue
from recs_core.numerics.events import EventBlock
from recs_core.numerics.markets import market_bits
from recs_core.numerics.spellings import match_ids, merge_ids, two_spellings
from recs_core.numerics.users import Users
from recs_core.rules.rule import Rule
from recs_core.spark.runtimes import to_arrow


@dataclass(frozen=True)
class Markets(Rule):
    """A user gets an item only if they share a market. Having no market restricts neither of them."""

    user_sql: str
    item_sql: str

    @classmethod
    def from_settings(cls, settings: Settings) -> Self | None:
        """Return the rule that a user and an item must share a market, or None unless both set `market`."""
        if settings.users and settings.users.market and settings.items and settings.items.market:
            return cls(settings.users.market, settings.items.market)
        return None

    def columns(self, table: Table) -> dict[str, Column]:
        """Return the column `market` as an array of names, from arrays or from text such as "UK|FR".

        `table` has users, items or baskets. A table of baskets without such a column gives none.
        """
        if table.section == "users":
            sql = self.user_sql
        elif table.section == "items":
            sql = self.item_sql
        elif table.has(MARKET):  # A table of baskets may say where each basket is.
            sql = MARKET
        else:
            return {}
        # SQL that fails on a row must stop the job, since a null market would restrict nothing.
        markets = replace(table, sql_failures=None).column(setting="market", sql=sql)
        if not isinstance(table.type_of(markets), ArrayType):
            # The setting `multi` gives the separators of a table's columns that hold several values.
            separators = table.source.multi if isinstance(table.source, EntitySettings) else {}
            markets = split_at(markets.cast("string"), separators.get(sql) or "|")
        return {MARKET: F.array_compact(F.transform(markets, value_text))}

    def on_items(self, catalogue: Catalogue, items: pa.Table, users: DataFrame | None) -> Catalogue:
        """Give each market of the users and the items a bit, and record each item's markets as bits.

        `items` has a row for each item of the catalogue, which is null if the items table lacks the item. An
        item without a market gets every bit. Without a users table, nothing is restricted.
        """
        if users is None:
            return catalogue
        is_listed = pc.is_valid(items[ID])
        names = _market_names(users, items[MARKET].filter(is_listed))
        return replace(catalogue, markets=market_bits(items[MARKET], names), market_names=names)

    def on_users(self, users: Users, events: EventBlock, listed: pa.Table, catalogue: Catalogue) -> Users:
        """Record each user's markets as bits, numbered as the items' are. A user with none gets every bit.

        `listed` has each user's row of the users table. If it has no such column, the users keep their
        markets.
        """
        if MARKET not in listed.column_names:
            return users
        return replace(users, markets=market_bits(listed[MARKET], catalogue.market_names))


def _market_names(users: DataFrame, sold_in: pa.ChunkedArray) -> pa.Array:
    """Collect the sorted markets of both tables, each in one spelling, and refuse tables that share none.

    `sold_in` has a list of markets for each item of the items table.
    """
    distinct = users.select(F.explode(MARKET)).distinct().limit(limits.MARKETS.most + 1)
    user_markets = set(to_arrow(distinct)[0].to_pylist())
    item_markets = set(pc.unique(pc.list_flatten(sold_in)).to_pylist())
    limits.MARKETS.check(len(user_markets | item_markets), "The setting market")
    _refuse_unsplit_names("items", item_markets, user_markets)
    _refuse_unsplit_names("users", user_markets, item_markets)

    in_both = two_spellings(_as_array(user_markets & item_markets))
    if in_both:
        raise InputError(
            f"Users and items both have the markets {in_both.first!r} and {in_both.second!r}, which differ "
            "only in leading zeros, case or spaces. If they are one, write them alike, such as by upper(…) "
            "in users.market and items.market. If they are two, rename one."
        )
    is_shared = match_ids(_as_array(user_markets), _as_array(item_markets)) >= 0
    every_item_has_a_market = pc.list_value_length(sold_in).fill_null(0).to_numpy().all()
    # While no item has a market, or no user, there is nothing that could match.
    could_match = bool(user_markets and item_markets) or every_item_has_a_market
    if could_match and not is_shared.any():
        raise InputError(
            f"No user shares a market with an item: users have {min(user_markets, default=None)!r}, "
            f"and items {min(item_markets, default=None)!r}. "
            "Check users.market and items.market, and write the markets alike."
        )
    return merge_ids(_as_array(item_markets), _as_array(user_markets)).ids


def _as_array(markets: set[str]) -> pa.Array:
    return pa.array(sorted(markets), pa.string())


def _refuse_unsplit_names(section: str, names: set[str], other_tables_names: set[str]) -> None:
    """Refuse a name such as "UK, FR", of which a part is a market in the other table.

    A comma alone proves nothing: "Korea, Republic of" is one market.
    """
    for name in sorted(names - other_tables_names):
        found = re.search("[,;]", name)
        if not found:
            continue
        separator = found[0]
        parts = {part.strip(" []'\"") for part in name.split(separator)}
        if parts & other_tables_names:
            raise InputError(
                f"[{section}] has the market {name!r}, which looks like several. Separate them with '|', "
                f"or set {section}.market to SQL such as \"split(COLUMN, '{separator}')\"."
            )
