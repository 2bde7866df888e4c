"""`output.rest_periods`: a user is not shown what the runs of the last few periods showed them.

This rule needs no hooks. Ingest excludes the pairs in those runs' lists, as it does those in `output.exclude`.
"""

from recs_core.config.periods import period_at, period_before
from recs_core.config.settings import Settings


def earliest_rested_end(settings: Settings, period_end: int) -> int:
    """Return the end of the earliest period whose lists are excluded from the period that ends at `period_end`."""
    if not settings.output.rest_periods:
        return period_end
    period = period_at(period_end - 1, settings.period)
    return period_before(period, settings.output.rest_periods, settings.period).end
