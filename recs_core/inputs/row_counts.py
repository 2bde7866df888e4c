"""The counts that account for every row of the events' source."""

from dataclasses import dataclass

from pyspark.sql import DataFrame


@dataclass(frozen=True)
class RowCounts:
    """How many rows were left after each stage of reading the events."""

    # The source, if a filter may have removed rows before `checked` was counted. `as_json` then counts it.
    unfiltered: DataFrame | None
    checked: int  # Rows that reached the checks.
    kept: int  # Rows that are neither rejected nor filtered out, with their duplicates.
    rejected: int
    events: int  # The kept rows without their duplicates.

    def as_json(self) -> dict[str, int]:
        """Account for every row of the events' source, for a manifest.

        The counts obey read + made_by_sql = events + duplicates + filtered + rejected. `made_by_sql` is
        present only if a query, such as one with `explode`, gave more rows than it read. `checked` rows
        reached the checks, and `kept` rows are the events with their duplicates.
        """
        # `unfiltered` is the source, and is set only if a filter came before the checks.
        read = self.checked if self.unfiltered is None else self.unfiltered.count()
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
