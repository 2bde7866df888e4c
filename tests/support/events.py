"""Blocks of events without Spark."""

import numpy as np
import pyarrow as pa

from recs_core.config.periods import DAY, Period
from recs_core.numerics.events import Timeline, pack_events


def histories(*weights_by_user, repeats="log", days_apart=10):
    """Give each user these weights on item 0, in order of time. The latest come at the period's start."""
    rows = [
        {"user": user, "item": 0, "time": -steps_back * days_apart * DAY, "weight": float(weight)}
        for user, weights in enumerate(weights_by_user)
        for steps_back, weight in enumerate(reversed(weights))
    ]
    columns = [("user", pa.int32()), ("item", pa.int32()), ("time", pa.int64()), ("weight", pa.float64())]
    table = pa.Table.from_pylist(rows, pa.schema(columns))
    timeline = Timeline(Period("all", 0, 1), 0, repeats, merges_equal_rows=False)
    return pack_events(table, pa.array(np.arange(len(weights_by_user))), 1, timeline)
