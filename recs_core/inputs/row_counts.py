"""What became of each row of the events' source."""

from dataclasses import dataclass

from pyspark.sql import DataFrame


@dataclass(frozen=True)
class RowCounts:
    """The rows that were left after each stage of reading."""

    source: DataFrame | None  # If a filter may have left rows out before they were counted.
    counted: int
    kept: int  # Those that are neither rejected nor filtered out.
    rejected: int
    events: int

    def as_json(self) -> dict[str, int]:
        """Return `read`, and the four counts that it is the sum of. A query may also have made rows."""
        read = self.counted if self.source is None else self.source.count()
        made = max(self.counted - read, 0)
        return {
            "read": read,
            "events": self.events,
            "duplicates": self.kept - self.events,
            "filtered": read + made - self.kept - self.rejected,
            "rejected": self.rejected,
        } | ({"made_by_sql": made} if made else {})
