"""Finding outlier times: a few events, such as with a mistyped year, that follow a long gap in the log.

Such events would otherwise set the log's latest period, and make all the other events look old.
"""

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.columns import TIME
from recs_core.config.periods import DAY, to_datetime
from recs_core.console import log
from recs_core.spark.runtimes import to_arrow

_LONG_GAP = 90 * DAY
_MAX_OUTLIERS = 100
_MAX_OUTLIER_SHARE = 0.01


def may_have_outliers(latest_time_by_item: np.ndarray) -> bool:
    """Say whether a few events may follow a long gap in the log, as with a mistyped year.

    This looks only at each item's latest time, and so spares most logs the exact test's pass over the events.
    """
    # Outliers are few, so the gap before them lies among this many of the latest times.
    last_times = np.sort(latest_time_by_item)[-(_MAX_OUTLIERS + 1) :]
    return bool((np.diff(last_times) > _LONG_GAP).any())


def latest_regular_time(events: DataFrame) -> int | None:
    """Return the time of the latest event that is no outlier, or None without events. Warns of outliers.

    Outliers are a few events after a long gap, such as with a mistyped year. They would otherwise set the
    log's latest period, and make all other events look old.
    """
    by_day = events.groupBy(F.floor(F.col(TIME) / DAY))
    days = to_arrow(by_day.agg(F.count("*").alias("rows"), F.max(TIME).alias(TIME))).sort_by(TIME)
    if len(days) == 0:
        return None
    last_time_by_day = days[TIME].to_numpy()
    events_by_day = days["rows"].to_numpy()
    event_count = events_by_day.sum()
    latest = int(last_time_by_day[-1])

    # These arrays have an entry for each day with events but the last.
    gap_after = np.diff(last_time_by_day)
    events_after = (event_count - np.cumsum(events_by_day))[:-1]
    max_outliers = min(_MAX_OUTLIERS, _MAX_OUTLIER_SHARE * event_count)
    only_outliers_follow = (gap_after > _LONG_GAP) & (events_after <= max_outliers)
    if not only_outliers_follow.any():
        return latest

    last_regular_day = np.flatnonzero(only_outliers_follow)[0]
    latest_regular = int(last_time_by_day[last_regular_day])
    log.warning(
        f"The log falls silent after {to_datetime(latest_regular):%Y-%m-%d}, but for "
        f"{events_after[last_regular_day]} stray event(s) up to {to_datetime(latest):%Y-%m-%d}. "
        "Later periods are left out; to use one, give --period."
    )
    return latest_regular
