"""Parsing event times into microseconds since 1970, with the checks and the advice on their format."""

import re
from datetime import UTC, datetime
from math import inf
from typing import NamedTuple

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.types import DateType, NumericType, StringType, TimestampNTZType, TimestampType

from recs_core.config.periods import to_microseconds
from recs_core.config.sources import EventSettings
from recs_core.errors import Advice, InputError, Remedy, first_line
from recs_core.inputs.rejects import SAMPLED_ROWS, Check
from recs_core.inputs.table import Table, try_cast
from recs_core.inputs.time_formats import (
    EPOCH_UNITS,
    MAX_EPOCH_MICROSECONDS,
    RAW_TIME,
    SPREADSHEET,
    find_time_format,
    fitting_formats,
    is_likely,
    latest_allowed_time,
    parsed_time,
    raw_time_as_text,
    raw_type,
    rows_with_a_time,
)
from recs_core.inputs.time_patterns import with_correct_case, without_quoted_text, without_weekday
from recs_core.inputs.time_zones import with_zones_as_offsets
from recs_core.spark.gateway import SPARK_ERRORS

_EARLIEST_ALLOWED = to_microseconds(datetime(1900, 1, 1, tzinfo=UTC))
# A year from 1980 to 2099 and a month, and then perhaps a day, an hour, a minute and a second.
_DATE_AS_DIGITS = r"^\s*(19[89]|20\d)\d(0[1-9]|1[0-2])((0[1-9]|[12]\d|3[01])(\d\d){0,3})?\s*$"


class ParsedTimes(NamedTuple):
    """The events' times."""

    table: Table  # The events table, with the columns that `time` and the checks are computed from.
    time: Column  # In microseconds.
    checks: list[Check]
    time_format: str | None


def parse_time(table: Table, settings: EventSettings, timezone: str) -> ParsedTimes:
    """Parse the table's column `RAW_TIME`, which has the values of `events.time`.

    Those are timestamps, text or numbers. Without `time_format`, the format is found from them. One that is
    invalid, or that the first rows show to be wrong, is reported as a bad setting.
    """
    time_format = settings.time_format
    format_checks: list[Check] = []
    may_have_a_zone = time_format is None or re.search("[zV]", without_quoted_text(time_format))
    if isinstance(raw_type(table), StringType) and may_have_a_zone:
        table, zone_check = with_zones_as_offsets(table, timezone)
        format_checks.append(zone_check)

    if isinstance(raw_type(table), TimestampType | TimestampNTZType | DateType):
        time = F.unix_micros(F.col(RAW_TIME).cast("timestamp"))
    else:
        try:
            time_format = _checked_format(table, time_format)
            time = parsed_time(raw_type(table), time_format)
            format_checks += _unit_checks(time_format)
        except InputError as error:
            time = table.report_error(str(settings.time), str(error), error.remedies).cast("long")

    def unreadable_time_advice() -> Advice:
        return _format_advice(table, time_format)

    def future_time_advice() -> Advice:
        advice = _format_advice(table, time_format)
        return Advice(f"Check the source's clock. {advice}", advice.remedies)

    no_time_advice = Advice("Check events.time, or leave such rows out with events.where.")
    checks = [
        Check("no time", F.col(RAW_TIME).isNull(), no_time_advice),
        *format_checks,
        Check("unreadable time", time.isNull() | (time < _EARLIEST_ALLOWED), unreadable_time_advice),
        Check("time in the future", time > latest_allowed_time(), future_time_advice),
    ]
    return ParsedTimes(table, time, checks, time_format)


def _checked_format(table: Table, given_format: str | None) -> str | None:
    """Return the given `time_format` if it suits the events' first times. Without one, find the format."""
    data_type = raw_type(table)
    if not isinstance(data_type, StringType | NumericType):
        raise InputError(f"events.time holds {data_type.simpleString()}. Use timestamps, text or numbers.")
    if given_format and given_format not in (*EPOCH_UNITS, SPREADSHEET):
        _require_valid_pattern(table, given_format)
    first_times = _first_times(table, given_format)
    fits_some_time = not first_times or not all(is_wrong for _, is_wrong in first_times)
    if fits_some_time:
        return given_format
    if given_format is None and (found_format := find_time_format(table)):
        return found_format

    # A longer table may only start with bad rows. Its format is refused only if another format fits them.
    is_whole_table = len(first_times) < SAMPLED_ROWS
    lacks_a_format = given_format is None and isinstance(data_type, NumericType)
    other_formats = fitting_formats(table)
    if not (is_whole_table or lacks_a_format or other_formats):
        return given_format
    example, _ = first_times[0]
    if given_format:
        problem = f"make no sense as {given_format!r}"
    else:
        problem = "can be read in several ways" if other_formats else "are in no usual format"
    advice = _format_advice(table, given_format)
    raise InputError(f"Times such as {example!r} {problem}. {advice}", advice.remedies)


def _unit_checks(time_format: str | None) -> list[Check]:
    """If `time_format` is a unit since 1970, return the checks that reject event times in another unit.

    A number's size shows its unit: those below 1e11 are seconds, those from there to 1e14 are milliseconds,
    and so on.
    """
    if time_format not in EPOCH_UNITS:
        return []
    number = try_cast(RAW_TIME, "double")
    checks = []
    range_start = -inf
    for unit_format, unit in EPOCH_UNITS.items():
        range_end = MAX_EPOCH_MICROSECONDS / unit.microseconds
        if unit_format != time_format:
            is_in_this_unit = (number >= range_start) & (number < range_end)
            remedy = Remedy("events.time_format", unit_format)
            checks.append(
                Check(f"time in {unit.full_name}", is_in_this_unit, Advice(f"Set {remedy}.", [remedy]))
            )
        range_start = range_end
    return checks


def _require_valid_pattern(table: Table, pattern: str) -> None:
    """Refuse an `events.time_format` that Spark refuses or would misread."""
    corrected = with_correct_case(pattern)
    cause = None
    if "%" in without_quoted_text(pattern):  # The pattern is for strftime.
        cause = "It has a %."
    try:
        # Parsing any text makes Spark check the pattern.
        trial = F.try_to_timestamp(F.lit(""), F.lit(without_weekday(corrected)))
        table.frame.sparkSession.range(1).select(trial).head()
    except SPARK_ERRORS as error:
        cause = first_line(error)

    if cause:
        advice = _format_advice(table)
        raise InputError(f"{pattern!r} is not one of Spark's patterns. {cause}\n{advice}", advice.remedies)
    if corrected != pattern:
        remedy = Remedy("events.time_format", corrected)
        raise InputError(
            f"In {pattern!r}, case matters: yyyy is the year, MM the month, dd the day, HH the "
            f"hour of 24, mm the minute and ss the second. Set {remedy}.",
            [remedy],
        )


def _first_times(table: Table, time_format: str | None) -> list[tuple[str, bool]]:
    """Return the events' first times as they were written, each with whether this format is wrong for it."""
    data_type = raw_type(table)
    time = parsed_time(data_type, time_format)
    signs_of_a_wrong_format = [
        time.isNull(),
        ~time.between(_EARLIEST_ALLOWED, latest_allowed_time()),
        *(check.fails for check in _unit_checks(time_format)),
    ]
    if time_format in EPOCH_UNITS:  # Dates such as 20240301 and 45352 would also parse as seconds since 1970.
        signs_of_a_wrong_format.append(raw_time_as_text(data_type).rlike(_DATE_AS_DIGITS))
        signs_of_a_wrong_format.append(is_likely(parsed_time(data_type, SPREADSHEET)))
    is_wrong = F.greatest(*signs_of_a_wrong_format)  # Unlike OR, `greatest` skips nulls.
    rows = rows_with_a_time(table).select(F.col(RAW_TIME).cast("string"), is_wrong)
    return [(text, is_wrong) for text, is_wrong in rows.head(SAMPLED_ROWS)]


def _format_advice(table: Table, current_format: str | None = None) -> Advice:
    """Advise the values of `events.time_format`, other than the current one, that fit the first events.

    If none fits, the advice says what that setting takes.
    """
    needs_a_format = isinstance(raw_type(table), StringType | NumericType)
    formats = fitting_formats(table) if needs_a_format else []
    remedies = [Remedy("events.time_format", other) for other in formats if other != current_format]
    if len(remedies) == 1:
        return Advice(f"Set {remedies[0]}.", remedies)
    if remedies:
        return Advice(f"Set {' or '.join(map(str, remedies))}, whichever is meant.", remedies)
    return Advice(
        "Set events.time_format to 'seconds', 'millis', 'micros', 'nanos', 'spreadsheet' or a pattern such "
        "as 'd/M/yyyy H:mm'. For any other form, or a mix of forms, events.time takes SQL."
    )
