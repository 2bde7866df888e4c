"""A log's number of events on each day, from which the guard learns what is usual for that log."""

from collections import Counter
from itertools import pairwise

from recs_core.config.periods import DAY, to_datetime

LONG_GAP_DAYS = 90  # Events that follow a longer gap may have a mistyped year.
HOLIDAY_DAYS = 14  # A shop may close for so long over the new year, with no precedent in its log.
_REMEMBERED_DAYS = 400  # A year with all its holidays, and a margin.


class DailyCounts(Counter[int]):
    """Events by day. A day is a number of days since 1970 in UTC, and a day without events has no entry."""

    @staticmethod
    def from_json(counts: dict[str, int]) -> "DailyCounts":
        return DailyCounts({int(day): count for day, count in counts.items()})

    def as_json(self) -> dict[str, int]:
        """Return the counts as a manifest holds them."""
        return {str(day): count for day, count in sorted(self.items())}

    def total_from(self, first_day: int) -> int:
        """Count the events of this day and all later ones."""
        return sum(count for day, count in self.items() if day >= first_day)

    def between(self, first_day: int, last_day: int) -> "DailyCounts":
        """Return the counts of these two days and of those between them."""
        return DailyCounts({day: count for day, count in self.items() if first_day <= day <= last_day})

    def last_week(self) -> "DailyCounts":
        """Return the counts of the seven days that end with the latest event."""
        last_day = max(self)
        return self.between(last_day - 6, last_day)

    def days_after_long_gaps(self) -> list[int]:
        """Return the days, in order, whose events are the first for more than `LONG_GAP_DAYS`."""
        return [day for day_before, day in pairwise(sorted(self)) if day - day_before > LONG_GAP_DAYS]

    def longest_silence(self) -> int:
        """Return the most days in a row without an event, in the log's last year or so."""
        last_day = max(self)
        days = sorted(self.between(last_day - _REMEMBERED_DAYS, last_day))
        return max((day - day_before - 1 for day_before, day in pairwise(days)), default=0)


def date_of(day: int) -> str:
    """Write a day's number as its date."""
    return f"{to_datetime(day * DAY):%Y-%m-%d}"
