"""The counts that account for every row of the events' source."""

from dataclasses import dataclass
from functools import cached_property

from pyspark.sql import DataFrame


@dataclass(frozen=True)
class RowCounts:
    """How many rows were left after each stage of reading the events."""

    # The source, if a filter may have removed rows before `checked` was counted. `read` then counts it.
    unfiltered: DataFrame | None
    checked: int  # Rows that reached the checks.
    kept: int  # Rows that are neither rejected nor filtered out, with their duplicates.
    rejected: int
    events: int  # The kept rows without their duplicates.
    # The rows that `events.sql` and `events.where` left, if users or items were left out after them.
    after_sql: DataFrame | None = None

    @cached_property
    def read(self) -> int:
        """The number of rows in the source. If a filter came before the checks, this takes a pass."""
        return self.checked if self.unfiltered is None else self.unfiltered.count()

    @property
    def filtered_by_sql(self) -> int:
        """The number of rows that `events.sql` and `events.where` left out, and no list of ids."""
        if self.after_sql is self.unfiltered:  # Neither setting is set.
            return 0
        remaining = self.checked if self.after_sql is None else self.after_sql.count()
        return max(self.read - remaining, 0)

    def as_json(self) -> dict[str, int]:
        """Account for every row of the events' source, for a manifest.

        The counts obey read + made_by_sql = events + duplicates + filtered + rejected. `made_by_sql` is
        present only if a query, such as one with `explode`, gave more rows than it read. `checked` rows
        reached the checks, and `kept` rows are the events with their duplicates.
        """
        read = self.read
        made_by_sql = max(self.checked - read, 0)
        counts = {
            "read": read,
            "events": self.events,
            "duplicates": self.kept - self.events,
            "filtered": read + made_by_sql - self.kept - self.rejected,
            "rejected": self.rejected,
        }
        if made_by_sql > 0:
            counts["made_by_sql"] = made_by_sql
        return counts
