"""The list of all rules."""

import pyarrow as pa
from pyspark.sql import Column

from recs_core.config.settings import Settings
from recs_core.inputs.table import Table
from recs_core.numerics.catalogue import Catalogue
from recs_core.numerics.events import EventBlock
from recs_core.numerics.users import Users
from recs_core.rules.active_users import ActiveUsers
from recs_core.rules.eligible_items import EligibleItems
from recs_core.rules.markets import Markets
from recs_core.rules.named_lists import NamedLists
from recs_core.rules.rule import Rule
from recs_core.rules.serving import serving_rules_of

# These do all their work at ingest, and a saved model holds the result. `serving.py` has the others.
_INGEST_RULES: tuple[type[Rule], ...] = (ActiveUsers, EligibleItems, Markets, NamedLists)


def rules_of(settings: Settings) -> list[Rule]:
    """Return all rules that the settings ask for."""
    rules = [rule_class.from_settings(settings) for rule_class in _INGEST_RULES]
    return [rule for rule in rules if rule is not None] + serving_rules_of(settings)


def rule_columns(table: Table, settings: Settings) -> dict[str, Column]:
    """Gather the columns that all the rules need from a table of users, items or baskets."""
    columns: dict[str, Column] = {}
    for rule in rules_of(settings):
        columns |= rule.columns(table)
    return columns


def apply_to_users(
    rules: list[Rule], users: Users, events: EventBlock, catalogue: Catalogue, listed: pa.Table | None = None
) -> Users:
    """Pass a block of users through every rule, which decides their exclusions, markets and who gets a list.

    `listed` has each user's row of the users table. Without it, the users keep their markets.
    """
    for rule in rules:
        users = rule.on_users(users, events, pa.table({}) if listed is None else listed, catalogue)
    return users
