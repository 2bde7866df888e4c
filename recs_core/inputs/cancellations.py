"""With `events.id`, a later row that `events.where` leaves out cancels the event that has its id.

A `where` may also just pick the rows to read, as `day = '{period}'` does. An old row that such a part leaves
out is no later version of anything, so only the other parts cancel.
"""

import re

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.config.sources import EventSettings
from recs_core.inputs.numbers_in_sql import mentions
from recs_core.inputs.sql_parts import conjuncts
from recs_core.inputs.table import INTERNAL_PREFIX, Table

_CANCELS = f"{INTERNAL_PREFIX}cancels"
# SQL that picks rows by a date, by the clock, or among the versions of one row.
_PICKS_ROWS = re.compile(
    r"(?i)(?<!\w)((19|20)\d\d|current_(date|timestamp)|(now|curdate|unix_timestamp|over)\b)"
)


def cancelling_rows(table: Table, where: str) -> DataFrame | None:
    """Return the events table's rows that `where` leaves out for what they say, such as their status.

    The result is None if the whole condition only picks the rows to read.
    """
    parts = conjuncts(where)
    picking_parts = [part for part in parts if _only_picks_rows(part, table)]
    if len(picking_parts) == len(parts):
        return None
    table = table.catching_failures()
    cancels = ~table.condition("where", where)
    for part in picking_parts:
        cancels = table.condition("where", part) & cancels
    # The condition becomes a column first, since a filter takes no window function.
    is_readable = ~(table.malformed | table.filter_failed | table.any_sql_fails)
    marked = table.frame.withColumn(_CANCELS, F.when(is_readable, cancels))
    return marked.where(_CANCELS).drop(_CANCELS)


def _only_picks_rows(condition: str, table: Table) -> bool:
    """Say whether a part of `where` only picks the rows to read, so that a row it leaves out cancels nothing.

    `day >= '2024-03-01'` does, and `status <> 'cancelled'` does not. The signs are the events' time, a date,
    the clock and a window function.
    """
    assert isinstance(table.source, EventSettings)
    time_columns = [name for name in table.names if mentions(table.source.time or "", name)]
    return bool(_PICKS_ROWS.search(condition)) or any(mentions(condition, name) for name in time_columns)
