"""Parsing event times into microseconds since 1970, and advising on `events.time_format`.

A `time_format` is an epoch unit such as "millis", one of Spark's patterns, or None for ISO text.
"""

from datetime import UTC, datetime
from math import inf
from typing import NamedTuple

from pyspark.sql import Column, Row
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, DateType, NumericType, StringType, TimestampNTZType, TimestampType

from recs_core.config.periods import DAY, to_microseconds
from recs_core.config.sources import EventSettings
from recs_core.errors import Advice, InputError, Remedy, first_line
from recs_core.inputs.rejects import SAMPLED_ROWS, Check
from recs_core.inputs.table import INTERNAL_PREFIX, Table, try_cast
from recs_core.inputs.time_patterns import (
    DIGIT_PATTERNS,
    TEXT_PATTERNS,
    with_correct_case,
    without_quoted_text,
)
from recs_core.spark.gateway import SPARK_ERRORS

RAW_TIME = f"{INTERNAL_PREFIX}time"  # The value of `events.time`, before it is parsed.


class _EpochUnit(NamedTuple):
    """A unit of the times that are counted from 1970."""

    full_name: str
    microseconds: float  # In one unit.


_EPOCH_UNITS = {
    "seconds": _EpochUnit("seconds", microseconds=1e6),
    "millis": _EpochUnit("milliseconds", microseconds=1e3),
    "micros": _EpochUnit("microseconds", microseconds=1.0),
    "nanos": _EpochUnit("nanoseconds", microseconds=1e-3),
}
_USUAL_FORMATS = [*DIGIT_PATTERNS, *_EPOCH_UNITS, *TEXT_PATTERNS]
# A number that gives more microseconds than this, the year 5138, is in a finer unit. There it is after 1973.
_MAX_EPOCH_MICROSECONDS = 1e17
_EARLIEST_ALLOWED = to_microseconds(datetime(1900, 1, 1, tzinfo=UTC))
_EARLIEST_LIKELY = to_microseconds(datetime(1980, 1, 1, tzinfo=UTC))
_MIN_FITTING_SHARE = 0.95
# A year from 1980 to 2099 and a month, and then perhaps a day, an hour, a minute and a second.
_DATE_AS_DIGITS = r"^\s*(19[89]|20\d)\d(0[1-9]|1[0-2])((0[1-9]|[12]\d|3[01])(\d\d){0,3})?\s*$"


def parse_time(table: Table, settings: EventSettings) -> tuple[Column, list[Check]]:
    """Return the events' times in microseconds, and the checks that the times must pass.

    The table's column `RAW_TIME` has the values of `events.time`: timestamps, text or numbers. A
    `time_format` that is invalid, or that the first rows show to be wrong, is reported as a bad setting.
    """
    raw_type = _raw_type(table)
    time_format = settings.time_format
    unit_checks: list[Check] = []
    if isinstance(raw_type, TimestampType | TimestampNTZType | DateType):
        time = F.unix_micros(F.col(RAW_TIME).cast("timestamp"))
    else:
        error = _settings_error(table, raw_type, time_format)
        if error is None:
            time = _parsed_time(raw_type, time_format)
            # For times counted from 1970, these reject a number whose size shows another unit.
            unit_checks = _unit_checks(time_format)
            error = _first_times_error(table, time_format, time)
        else:
            time = F.lit(None).cast("long")
        if error is not None:
            table.report_error(str(settings.time), str(error), error.remedies)

    def unreadable_time_advice() -> Advice:
        return _format_advice(table, time_format)

    def future_time_advice() -> Advice:
        advice = _format_advice(table, time_format)
        return Advice(f"Check the source's clock. {advice}", advice.remedies)

    no_time_advice = Advice("Check events.time, or leave such rows out with events.where.")
    return time, [
        Check("no time", F.col(RAW_TIME).isNull(), no_time_advice),
        *unit_checks,
        Check("unreadable time", time.isNull() | (time < _EARLIEST_ALLOWED), unreadable_time_advice),
        Check("time in the future", time > latest_allowed_time(), future_time_advice),
    ]


def latest_allowed_time() -> int:
    """Return the time after which an event is rejected: a day ahead of the clock."""
    return to_microseconds(datetime.now(UTC)) + DAY


def _raw_type(table: Table) -> DataType:
    """Return the type of the values of `events.time` before they are parsed."""
    return table.type_of(F.col(RAW_TIME))


def _parsed_time(raw_type: DataType, time_format: str | None) -> Column:
    """Parse `RAW_TIME`, the events' times as text or numbers, into microseconds, with null where that fails.

    `time_format` is a unit since 1970 such as "millis", one of Spark's patterns, or None for ISO text.
    """
    if time_format in _EPOCH_UNITS:
        microseconds = try_cast(RAW_TIME, "double") * _EPOCH_UNITS[time_format].microseconds
        fits_a_long = F.abs(microseconds) < 10 * _MAX_EPOCH_MICROSECONDS
        return F.rint(F.when(fits_a_long, microseconds)).cast("long")
    if time_format:
        return F.unix_micros(F.try_to_timestamp(_raw_time_as_text(raw_type), F.lit(time_format)))
    # The cast alone would take "2011" for a year and "12:30" for today.
    starts_with_iso_date = F.col(RAW_TIME).rlike(r"^\s*\d{4}-\d\d?-\d")
    return F.when(starts_with_iso_date, F.unix_micros(try_cast(RAW_TIME, "timestamp")))


def _raw_time_as_text(raw_type: DataType) -> Column:
    """Return the events' unparsed times as text, for a pattern such as yyyyMMdd to read.

    A number has no exponent or trailing zeros: 2.0240301E7 gives "20240301".
    """
    if not isinstance(raw_type, NumericType):
        return F.col(RAW_TIME).cast("string")
    with_six_decimals = try_cast(RAW_TIME, "decimal(38, 6)").cast("string")
    return F.regexp_replace(with_six_decimals, r"\.0+$|(?<=[1-9])0+$", "")


def _unit_checks(time_format: str | None) -> list[Check]:
    """If `time_format` is a unit since 1970, return the checks that reject event times in another unit.

    A number's size shows its unit: those below 1e11 are seconds, those from there to 1e14 are milliseconds,
    and so on.
    """
    if time_format not in _EPOCH_UNITS:
        return []
    number = try_cast(RAW_TIME, "double")
    checks = []
    range_start = -inf
    for unit_format, unit in _EPOCH_UNITS.items():
        range_end = _MAX_EPOCH_MICROSECONDS / unit.microseconds
        if unit_format != time_format:
            is_in_this_unit = (number >= range_start) & (number < range_end)
            remedy = Remedy("events.time_format", unit_format)
            checks.append(
                Check(f"time in {unit.full_name}", is_in_this_unit, Advice(f"Set {remedy}.", [remedy]))
            )
        range_start = range_end
    return checks


def _settings_error(table: Table, raw_type: DataType, time_format: str | None) -> InputError | None:
    """Return the error, if any, that keeps `events.time` from being parsed at all.

    `raw_type` is that column's type, and is no timestamp. Numbers need a `time_format`, and one that is no
    unit since 1970, such as "millis", must be a valid pattern.
    """
    if not isinstance(raw_type, StringType | NumericType):
        return InputError(f"events.time holds {raw_type.simpleString()}. Use timestamps, text or numbers.")
    if time_format is None and isinstance(raw_type, NumericType):
        advice = _format_advice(table)
        return InputError(f"events.time holds numbers. {advice}", advice.remedies)
    if time_format and time_format not in _EPOCH_UNITS:
        return _pattern_error(table, time_format)
    return None


def _pattern_error(table: Table, pattern: str) -> InputError | None:
    """Return the error for an `events.time_format` that Spark refuses or would misread, or else None."""
    corrected = with_correct_case(pattern)
    cause = None
    if "%" in without_quoted_text(pattern):  # The pattern is for strftime.
        cause = "It has a %."
    try:
        # Parsing any text makes Spark check the pattern.
        trial = F.try_to_timestamp(F.lit(""), F.lit(corrected))
        table.frame.sparkSession.range(1).select(trial).head()
    except SPARK_ERRORS as error:
        cause = first_line(error)

    if cause:
        advice = _format_advice(table)
        return InputError(f"{pattern!r} is not one of Spark's patterns. {cause}\n{advice}", advice.remedies)
    if corrected != pattern:
        remedy = Remedy("events.time_format", corrected)
        return InputError(
            f"In {pattern!r}, case matters: yyyy is the year, MM the month, dd the day, HH the "
            f"hour of 24, mm the minute and ss the second. Set {remedy}.",
            [remedy],
        )
    return None


def _first_times_error(table: Table, time_format: str | None, time: Column) -> InputError | None:
    """Return an error if `time_format` fits none of the events' first times, and otherwise None.

    `time` is the parsed column, and `RAW_TIME` has the times as they were written.
    """
    # A date such as 20240301 would also parse as seconds since 1970.
    looks_like_a_date = _raw_time_as_text(_raw_type(table)).rlike(_DATE_AS_DIGITS)
    is_a_date_read_as_epoch = looks_like_a_date & F.lit(time_format in _EPOCH_UNITS)
    is_unreadable = time.isNull() | ~time.between(_EARLIEST_ALLOWED, latest_allowed_time())
    is_in_other_units = [check.fails for check in _unit_checks(time_format)]
    # Unlike OR, `greatest` skips nulls.
    is_wrong = F.greatest(is_a_date_read_as_epoch, is_unreadable, *is_in_other_units)
    rows = _first_times(table, is_wrong.alias("is_wrong"))
    if not rows or not all(row["is_wrong"] for row in rows):
        return None
    # A longer table may only start with bad rows. Its format is refused only if another format fits them.
    is_whole_table = len(rows) < SAMPLED_ROWS
    if not is_whole_table and not _fitting_formats(table):
        return None

    example = rows[0][RAW_TIME]
    format_name = repr(time_format) if time_format else "ISO times"
    advice = _format_advice(table, time_format)
    return InputError(f"Times such as {example!r} make no sense as {format_name}. {advice}", advice.remedies)


def _first_times(table: Table, *columns: Column) -> list[Row]:
    """Collect a sample on which to try time formats: the first events that have a time.

    Each row has its unparsed time as text, in `RAW_TIME`, and these other columns.
    """
    rows = table.frame.where(F.col(RAW_TIME).isNotNull() & ~table.malformed)
    return rows.select(F.col(RAW_TIME).cast("string").alias(RAW_TIME), *columns).head(SAMPLED_ROWS)


def _fitting_formats(table: Table) -> list[str]:
    """List the usual values of `time_format` that put nearly all the first events between 1980 and today."""
    raw_type = _raw_type(table)
    tests = [
        _parsed_time(raw_type, time_format)
        .between(_EARLIEST_LIKELY, latest_allowed_time())
        .alias(time_format)
        for time_format in _USUAL_FORMATS
    ]
    rows = _first_times(table, *tests)

    def fits(time_format: str) -> bool:
        likely_count = sum(1 for row in rows if row[time_format])
        return likely_count > _MIN_FITTING_SHARE * len(rows)

    return [time_format for time_format in _USUAL_FORMATS if fits(time_format)]


def _format_advice(table: Table, current_format: str | None = None) -> Advice:
    """Advise the values of `events.time_format`, other than the current one, that fit the first events.

    If none fits, the advice says what that setting takes.
    """
    needs_a_format = isinstance(_raw_type(table), StringType | NumericType)
    formats = _fitting_formats(table) if needs_a_format else []
    remedies = [Remedy("events.time_format", other) for other in formats if other != current_format]
    if len(remedies) == 1:
        return Advice(f"Set {remedies[0]}.", remedies)
    if remedies:
        return Advice(f"Set {' or '.join(map(str, remedies))}, whichever is meant.", remedies)
    return Advice(
        "Set events.time_format to 'seconds', 'millis', 'micros', 'nanos' or a pattern such as "
        "'d/M/yyyy H:mm'. ISO times need none. For any other form, or a mix of forms, events.time takes SQL."
    )
