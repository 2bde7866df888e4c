"""The tables of a run that sinks take."""

from collections.abc import Iterable

from recs_core.columns import ITEM, MARKET, USER
from recs_core.storage.entries import Entry
from recs_core.storage.layout import NAMED_LISTS_PREFIX

# The tables whose names are fixed, each with the column by which a shop looks a list up.
_LOOKUP_COLUMNS = {
    "recommendations": USER,
    "similar_items": ITEM,
    "fallback": MARKET,
    "bought_together": ITEM,
    "audiences": ITEM,
}


def lookup_column(table: str) -> str:
    """Return the column by which a shop looks up a list in an exported table."""
    return USER if table.startswith(NAMED_LISTS_PREFIX) else _LOOKUP_COLUMNS[table]


def possible_tables(names: Iterable[str]) -> list[str]:
    """Return the tables with fixed names, and then those of `names` that belong to a `[lists.NAME]`."""
    return [*_LOOKUP_COLUMNS, *sorted({name for name in names if name.startswith(NAMED_LISTS_PREFIX)})]


def tables_to_export(run: Entry) -> list[str]:
    """Return the names of the run's tables that sinks take."""
    row_counts = run.manifest["rows"]
    return [table for table in possible_tables(row_counts) if table in row_counts]
