"""The values of `events.time_format`, and finding the one that fits a log.

A format is a unit since 1970 such as "millis", "spreadsheet", one of Spark's patterns, or None for ISO text.
"""

import re
from collections import Counter
from datetime import UTC, datetime
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, NumericType

from recs_core.config.periods import DAY, to_microseconds
from recs_core.inputs.rejects import SAMPLED_ROWS
from recs_core.inputs.table import INTERNAL_PREFIX, Table, try_cast
from recs_core.inputs.time_patterns import (
    DIGIT_PATTERNS,
    WEEKDAY,
    order_of_date,
    patterns_for,
    without_weekday,
)

RAW_TIME = f"{INTERNAL_PREFIX}time"  # The value of `events.time` or `items.published`, before it is parsed.
SPREADSHEET = "spreadsheet"  # Days since 1899-12-30 by the wall clock, as Excel and its like store a date.


class _EpochUnit(NamedTuple):
    """A unit of the times that are counted from 1970."""

    full_name: str
    microseconds: float  # In one unit.


EPOCH_UNITS = {
    "seconds": _EpochUnit("seconds", microseconds=1e6),
    "millis": _EpochUnit("milliseconds", microseconds=1e3),
    "micros": _EpochUnit("microseconds", microseconds=1.0),
    "nanos": _EpochUnit("nanoseconds", microseconds=1e-3),
}
# A number that gives more microseconds than this, the year 5138, is in a finer unit. There it is after 1973.
MAX_EPOCH_MICROSECONDS = 1e17
_EARLIEST_LIKELY = to_microseconds(datetime(1980, 1, 1, tzinfo=UTC))
_SPREADSHEET_DAY_OF_1970 = 25_569
_MAX_SPREADSHEET_DAY = 1e6
_SECONDS_PER_DAY = 86_400
# A format beats another if that one fails on so many times as many rows. So a typo does not make a tie.
_CLEAR_LEAD = 100


def latest_allowed_time() -> int:
    """Return the time after which an event is rejected: a day ahead of the clock."""
    return to_microseconds(datetime.now(UTC)) + DAY


def raw_type(table: Table) -> DataType:
    """Return the type of the values of `events.time` before they are parsed."""
    return table.type_of(F.col(RAW_TIME))


def rows_with_a_time(table: Table) -> DataFrame:
    return table.frame.where(F.col(RAW_TIME).isNotNull() & ~table.malformed)


def parsed_time(data_type: DataType, time_format: str | None) -> Column:
    """Parse `RAW_TIME`, text or numbers of this type, into microseconds, with null where that fails."""
    if time_format in EPOCH_UNITS:
        microseconds = try_cast(RAW_TIME, "double") * EPOCH_UNITS[time_format].microseconds
        fits_a_long = F.abs(microseconds) < 10 * MAX_EPOCH_MICROSECONDS
        return F.rint(F.when(fits_a_long, microseconds)).cast("long")
    if time_format == SPREADSHEET:
        days = try_cast(f"replace(CAST({RAW_TIME} AS string), ',', '.')", "double")
        seconds = F.rint((days - _SPREADSHEET_DAY_OF_1970) * _SECONDS_PER_DAY)
        wall_clock = F.timestamp_seconds(F.when(F.abs(days) < _MAX_SPREADSHEET_DAY, seconds))
        return F.unix_micros(F.to_utc_timestamp(wall_clock, F.current_timezone()))
    if time_format:
        text = raw_time_as_text(data_type)
        pattern = without_weekday(time_format)
        if pattern != time_format:  # Spark parses no weekday. C's format also pads a day with a space.
            text = F.regexp_replace(text, f"(?i){WEEKDAY}|(?<= ) ", "")
        return F.unix_micros(F.try_to_timestamp(text, F.lit(pattern)))
    # The cast alone would take "2011" for a year and "12:30" for today.
    starts_with_iso_date = F.col(RAW_TIME).cast("string").rlike(r"^\s*\d{4}-\d\d?-\d")
    return F.when(starts_with_iso_date, F.unix_micros(try_cast(RAW_TIME, "timestamp")))


def raw_time_as_text(data_type: DataType) -> Column:
    """Return the events' unparsed times as text, for a pattern such as yyyyMMdd to read.

    A number has no exponent or trailing zeros: 2.0240301E7 gives "20240301".
    """
    if not isinstance(data_type, NumericType):
        return F.col(RAW_TIME).cast("string")
    with_six_decimals = try_cast(RAW_TIME, "decimal(38, 6)").cast("string")
    return F.regexp_replace(with_six_decimals, r"\.0+$|(?<=[1-9])0+$", "")


def is_likely(time: Column) -> Column:
    """Say whether a parsed time lies between 1980 and today."""
    return F.coalesce(time.between(_EARLIEST_LIKELY, latest_allowed_time()), F.lit(False))


def find_time_format(table: Table) -> str | None:
    """Return the one format that fits the events' times, or None if none does or several do.

    The earlier nights' order of day and month stays while it fits. If the first rows fit several formats, as
    dates before the 13th do, all rows decide.
    """
    formats = _formats_that_fit_most_first_rows(table)
    if len(formats) > 1 and (remembered := table.recall().time_format):
        same_order = [name for name in formats if order_of_date(name) == order_of_date(remembered)]
        formats = same_order or formats
    formats = _leading(table, formats, SAMPLED_ROWS)
    if len(formats) > 1:
        formats = _leading(table, formats, row_limit=None)
    return formats[0] if len(formats) == 1 else None


def fitting_formats(table: Table) -> list[str]:
    """List the formats that fit the events' first times best."""
    return _leading(table, _formats_that_fit_most_first_rows(table), SAMPLED_ROWS)


def candidate_formats(table: Table) -> tuple[str, ...]:
    """Return the formats that the look of most of the first times allows. None of them is tried yet."""
    first_times = rows_with_a_time(table).select(raw_time_as_text(raw_type(table))).head(SAMPLED_ROWS)
    candidates = Counter(_formats_for(text or "") for (text,) in first_times)
    return candidates.most_common(1)[0][0] if candidates else ()


def _formats_that_fit_most_first_rows(table: Table) -> list[str]:
    """List the formats that give over half of the events' first rows a likely time."""
    formats = candidate_formats(table)
    if not formats:
        return []
    fits = [is_likely(parsed_time(raw_type(table), time_format)) for time_format in formats]
    first_rows = rows_with_a_time(table).select(RAW_TIME).limit(SAMPLED_ROWS)
    [(row_count, *counts)] = first_rows.agg(F.count("*"), *map(F.count_if, fits)).collect()
    return [name for name, count in zip(formats, counts, strict=True) if 2 * count > row_count]


def _formats_for(example: str) -> tuple[str, ...]:
    """Return the formats in which a time might be written so."""
    is_number = re.fullmatch(r"\s*\d+([.,]\d+)?([eE]\+?\d+)?\s*", example)
    return (*DIGIT_PATTERNS, *EPOCH_UNITS, SPREADSHEET) if is_number else patterns_for(example)


def _leading(table: Table, formats: list[str], row_limit: int | None) -> list[str]:
    """Keep the formats that no other clearly beats, on the events' first rows or on all.

    A format *misses* a row if it does not fit that row, and another does.
    """
    if len(formats) < 2:
        return formats
    rows = rows_with_a_time(table)
    fits = [is_likely(parsed_time(raw_type(table), time_format)) for time_format in formats]
    misses = [F.count_if(F.greatest(*fits) & ~fit) for fit in fits]
    [miss_counts] = (rows if row_limit is None else rows.limit(row_limit)).agg(*misses).collect()
    most_allowed = _CLEAR_LEAD * min(miss_counts)
    return [name for name, count in zip(formats, miss_counts, strict=True) if count <= most_allowed]
