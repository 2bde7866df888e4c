"""`output.rest_periods`: a user is not shown what the runs of the last few periods showed them.

This rule needs no hooks. Ingest excludes the pairs in those runs' lists, as it does those in
`output.exclude`.
"""

from typing import NamedTuple

from recs_core.config.periods import period_at, period_before
from recs_core.config.runs import PeriodSettings
from recs_core.config.settings import Settings


class RestWindow(NamedTuple):
    """How many earlier periods' lists a run excludes, and the calendar by which periods are counted."""

    periods: int
    calendar: PeriodSettings

    @staticmethod
    def of(settings: Settings) -> "RestWindow":
        """Read how many earlier periods' lists a run excludes, and the calendar that defines a period."""
        return RestWindow(settings.output.rest_periods, settings.period)

    def earliest_end(self, period_end: int) -> int:
        """Return the end of the earliest period whose lists a run with this `period_end` excludes."""
        if self.periods == 0:
            return period_end
        # A period's end is the next one's start, so the microsecond before it lies in the run's own period.
        period = period_at(period_end - 1, self.calendar)
        return period_before(period, self.periods, self.calendar).end


NO_REST = RestWindow(periods=0, calendar=PeriodSettings())
