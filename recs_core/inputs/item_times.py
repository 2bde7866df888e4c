"""The times in the items table: `items.published`, and `run_time()` in the SQL of `[items]`."""

from dataclasses import replace
from datetime import UTC, datetime

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.types import DateType, NullType, NumericType, StringType, TimestampNTZType, TimestampType

from recs_core.config.periods import to_microseconds
from recs_core.errors import Advice
from recs_core.inputs.features import MISSING_VALUE
from recs_core.inputs.read_failures import as_input_errors
from recs_core.inputs.rejects import Check
from recs_core.inputs.table import RUN_TIME, Table
from recs_core.inputs.time_formats import RAW_TIME, candidate_formats, parsed_time, raw_type, rows_with_a_time
from recs_core.inputs.time_patterns import DIGIT_PATTERNS

# A format must give times in these years. That tells seconds from milliseconds, and a time from a count.
_EARLIEST = to_microseconds(datetime(1980, 1, 1, tzinfo=UTC))
_LATEST = to_microseconds(datetime(2100, 1, 1, tzinfo=UTC))


def with_run_time(table: Table, time: int) -> Table:
    """Give the table the column that `run_time()` stands for in SQL, with this time in microseconds.

    The settings are checked with any time, before the events are read. Ingest then sets that of the latest
    event, which also reaches the columns that were picked earlier, since they refer to it by name.
    """
    return replace(table, frame=table.frame.withColumn(RUN_TIME, F.timestamp_micros(F.lit(time))))


def parse_published(table: Table, sql: str) -> tuple[Table, Column, Check]:
    """Return `items.published` in microseconds, with its table and the check for a value that is no time.

    A blank or a text such as "NA" is a missing time, and fails no check.
    """
    value = table.column(setting="published", sql=sql)
    is_given = ~value.cast("string").rlike(MISSING_VALUE)
    table = replace(table, frame=table.frame.withColumn(RAW_TIME, F.when(is_given, value)))
    with as_input_errors(table.section):  # Finding the format reads the table.
        time = _published_time(table, sql)
    is_unreadable = F.col(RAW_TIME).isNotNull() & time.isNull()
    advice = Advice(f"Write all times alike, or convert them by SQL, such as {_conversion(sql)}.")
    # Without its time an item could be listed too early, so such rows count toward `events.max_rejected`.
    check = Check("unreadable time in items.published", is_unreadable, advice, drops_only_a_cell=True)
    return table, time, check


def _published_time(table: Table, sql: str) -> Column:
    """Parse the table's `RAW_TIME` in the one format that fits it, or report the setting `sql` as bad."""
    data_type = raw_type(table)
    if isinstance(data_type, TimestampType | TimestampNTZType | DateType | NullType):
        return F.unix_micros(F.col(RAW_TIME).cast("timestamp"))
    formats = _best_formats(table) if isinstance(data_type, StringType | NumericType) else []
    if len(formats) == 1:
        return parsed_time(data_type, formats[0])
    if formats:
        conversions = " or ".join(_conversion(sql, pattern) for pattern in formats if pattern)
        problem = f"can be read in several ways. Set it to {conversions}, whichever is meant"
    else:
        problem = f"must be a time such as 2024-03-01 13:00. It also takes SQL, such as {_conversion(sql)}"
    return table.report_error(sql, f"items.published = {sql!r} {problem}.").cast("long")


def _best_formats(table: Table) -> list[str | None]:
    """List the formats that read the most rows. None stands for ISO text.

    Unlike an event, an item may be dated in the future. So a format is no worse for giving later times.
    """
    formats = [None, *candidate_formats(table)]
    fits = [parsed_time(raw_type(table), name).between(_EARLIEST, _LATEST) for name in formats]
    [(row_count, *counts)] = rows_with_a_time(table).agg(F.count("*"), *map(F.count_if, fits)).collect()
    if row_count > 0 and max(counts) == 0:
        return []
    best = [name for name, count in zip(formats, counts, strict=True) if count == max(counts)]
    # ISO text also fits a pattern, and a date in digits such as 2024030112 may also pass for seconds.
    has_one_reading = best[0] in (None, *DIGIT_PATTERNS)
    return best[:1] if has_one_reading else best


def _conversion(sql: str, pattern: str = "d/M/yyyy H:mm") -> str:
    """Write the SQL that reads `sql` in a pattern, for a message."""
    return f'to_timestamp({sql}, "{pattern}")'
