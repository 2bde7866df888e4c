"""A few events with a mistyped year must not become the log's latest period, and age all the others."""

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.columns import TIME
from recs_core.config.periods import DAY, to_datetime
from recs_core.console import log
from recs_core.spark.runtimes import to_arrow

_GAP = 90 * DAY
_MOST_STRAYS, _LARGEST_SHARE = 100, 0.01


def may_hold_strays(latest_by_item: np.ndarray) -> bool:
    """Say, without a pass over the events, whether a long silence comes near the log's end."""
    return bool((np.diff(np.sort(latest_by_item)[-_MOST_STRAYS - 1 :]) > _GAP).any())


def latest_regular_time(events: DataFrame) -> int | None:
    """Find the latest time, less those of a handful of events that follow a long silence."""
    days = events.groupBy(F.floor(F.col(TIME) / DAY)).agg(F.count("*").alias("rows"), F.max(TIME).alias(TIME))
    found = to_arrow(days).sort_by(TIME)
    if not len(found):
        return None
    times, rows = found[TIME].to_numpy(), found["rows"].to_numpy()
    later = (rows.sum() - np.cumsum(rows))[:-1]
    gaps = np.flatnonzero((np.diff(times) > _GAP) & (later <= min(_MOST_STRAYS, _LARGEST_SHARE * rows.sum())))
    if not len(gaps):
        return int(times[-1])
    regular, last = int(times[gaps[0]]), int(times[-1])
    log.warning(
        f"The log falls silent after {to_datetime(regular):%Y-%m-%d}, but for {later[gaps[0]]} stray event(s) "
        f"up to {to_datetime(last):%Y-%m-%d}. Later periods are left out; to use one, give --period."
    )
    return regular
