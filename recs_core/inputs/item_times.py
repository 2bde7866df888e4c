"""The times in the items table: `items.published`, and `run_time()` in the SQL of `[items]`."""

from dataclasses import replace

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.types import DateType, NullType, StringType, TimestampNTZType, TimestampType

from recs_core.errors import Advice
from recs_core.inputs.features import MISSING_VALUE
from recs_core.inputs.rejects import Check
from recs_core.inputs.table import RUN_TIME, Table


def with_run_time(table: Table, time: int) -> Table:
    """Give the table the column that `run_time()` stands for in SQL, with this time in microseconds.

    The settings are checked with any time, before the events are read. Ingest then sets that of the latest
    event, which also reaches the columns that were picked earlier, since they refer to it by name.
    """
    return replace(table, frame=table.frame.withColumn(RUN_TIME, F.timestamp_micros(F.lit(time))))


def published_column(table: Table, sql: str) -> tuple[Column, Check]:
    """Return `items.published` in microseconds, and the check that reports text that is no time.

    A blank or a text such as "NA" is a missing time, and fails no check.
    """
    value = table.column(setting="published", sql=sql)
    advice = (
        "Write times such as 2024-03-01 13:00, or convert them by SQL in items.published, such as "
        "to_timestamp(created, 'd/M/yyyy H:mm') or timestamp_seconds(created)."
    )
    if not isinstance(
        table.type_of(value), TimestampType | TimestampNTZType | DateType | StringType | NullType
    ):
        value = table.report_error(sql, f"items.published = {sql!r} must be a time. {advice}")
    text = F.trim(value.cast("string"))
    # Spark would read the digits of 20240301 as a year.
    is_readable = ~text.rlike(r"^\d+$") if isinstance(table.type_of(value), StringType) else F.lit(True)
    time = F.unix_micros(F.when(is_readable, F.try_to_timestamp(value)))
    is_unreadable = time.isNull() & ~text.rlike(MISSING_VALUE)
    # Without its time an item could be listed too early, so such rows count toward `events.max_rejected`.
    return time, Check(
        "unreadable time in items.published", is_unreadable, Advice(advice), drops_only_a_cell=True
    )
