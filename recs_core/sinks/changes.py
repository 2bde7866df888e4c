"""What a sink that shows the previous run needs in order to show this one: the lists that have changed.

A table's *changed rows* are all rows of its new and changed lists. A list that is gone has one row, which has
its key and otherwise nulls.

    previous: al [tea], bo [jam], cy [egg]     this run: al [tea], bo [egg]
    changed rows: (bo, 1, egg) (cy, null, null)
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from pyspark.sql import DataFrame

from recs_core.columns import USER
from recs_core.sinks.tables import lookup_column, tables_to_export
from recs_core.spark.backend import Backend
from recs_core.spark.caching import computed, for_joining
from recs_core.storage.differences import keys_whose_list_differs, keys_with_a_list
from recs_core.storage.entries import Entry

_MAX_CHANGED_SHARE = 0.25  # Of a table's rows. A changed row costs about four times a row of a whole table.


class TableChanges(NamedTuple):
    """How one table differs from the previous run's."""

    rows: DataFrame  # The changed rows.
    row_count: int
    previous: DataFrame  # The previous run's whole table.


@dataclass(frozen=True)
class Changes:
    """The differences between a run and the one that its table `changed` was measured against."""

    run: Entry
    previous: Entry | None  # None if the run has no `changed`, or if that earlier run has been deleted.
    backend: Backend  # Keeps the changed rows, which every sink reads.

    def since(self, shown_run: str | None) -> dict[str, TableChanges]:
        """Return the changes by table for a sink that shows the run of this name.

        A table without an entry must be sent whole. That is every table for a sink that has missed a run.
        """
        if self.previous is None or shown_run != self.previous.name:
            return {}
        return self._by_table

    @cached_property
    def _by_table(self) -> dict[str, TableChanges]:
        """The changes of the tables in which few lists have changed."""
        row_counts = self.run.manifest["rows"]
        top_n = self.run.manifest["settings"]["output"]["top_n"]
        # If so many users' lists have changed, so has the model, and no table is worth a comparison.
        if row_counts["changed"] * top_n > _MAX_CHANGED_SHARE * row_counts["recommendations"]:
            return {}
        by_table = {}
        for table in tables_to_export(self.run):
            changes = self._changes_of(table)
            if changes and changes.row_count <= _MAX_CHANGED_SHARE * row_counts[table]:
                by_table[table] = changes
        return by_table

    def _changes_of(self, table: str) -> TableChanges | None:
        """Compare a table with the previous run's. Returns None unless their columns are the same."""
        assert self.previous is not None
        # The fallback is a few rows, and may have no key.
        if table == "fallback" or table not in self.previous.manifest["rows"]:
            return None
        old = self.previous.frame(table)
        new = self.run.frame(table)
        if old.dtypes != new.dtypes:
            return None

        key = lookup_column(table)
        if key == USER:
            # `changed` does not name a forgotten user, whose list must go too.
            gone = keys_with_a_list(old, key).subtract(keys_with_a_list(new, key))
            keys = self.run.frame("changed").union(gone).distinct()
        else:
            keys = keys_whose_list_differs(old, new, key)
        keys, key_count = computed(self.backend, keys, "changed keys")
        new_lists = new.join(for_joining(keys, key_count), key, "left_semi")
        rows = keys.join(new_lists, key, "left").select(*new.columns)
        return TableChanges(*computed(self.backend, rows, "changed lists"), old)


def describe_export(changes: dict[str, TableChanges]) -> str:
    """Say for the console what a sink was sent, given the tables of which it got only the changes."""
    if not changes:
        return "all rows"
    counts = ", ".join(f"{table_changes.row_count:,} of {table}" for table, table_changes in changes.items())
    return f"changed rows: {counts}"
