"""Finding outlier times: a few events, such as with a mistyped year, that follow a long gap in the log.

Such events would otherwise set the log's latest period, and make all the other events look old.
"""

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.columns import TIME
from recs_core.config.periods import DAY
from recs_core.guard.calendar import LONG_GAP_DAYS, DailyCounts

_MAX_OUTLIERS = 100
_MAX_OUTLIER_SHARE = 0.05


def count_by_day(events: DataFrame) -> DailyCounts:
    """Count the events of each day in one pass."""
    by_day = events.groupBy(F.floor(F.col(TIME) / DAY)).count()
    return DailyCounts(dict(map(tuple, by_day.collect())))


def may_have_outliers(latest_time_by_item: np.ndarray) -> bool:
    """Say whether a few events may follow a long gap in the log, as with a mistyped year.

    This looks only at each item's latest time, and so spares most logs the exact test's pass over the events.
    """
    # Outliers are few, so the gap before them lies among this many of the latest times.
    last_days = np.sort(latest_time_by_item)[-(_MAX_OUTLIERS + 1) :] // DAY
    return bool((np.diff(last_days) > LONG_GAP_DAYS).any())


def first_outlier_time(events: DailyCounts) -> int | None:
    """Return the start of the first day of outliers, from which on all events are outliers, or None."""
    max_outliers = min(_MAX_OUTLIERS, _MAX_OUTLIER_SHARE * events.total())
    for day in events.days_after_long_gaps():
        if events.total_from(day) <= max_outliers:
            return day * DAY
    return None
