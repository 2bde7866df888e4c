"""Event times, as microseconds since 1970."""

import re
from datetime import UTC, datetime

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, DateType, NumericType, StringType, TimestampNTZType, TimestampType

from recs_core.config.periods import DAY, to_microseconds
from recs_core.config.sources import EventSettings
from recs_core.errors import first_line
from recs_core.inputs.rejects import SAMPLED_ROWS, Check
from recs_core.inputs.table import INTERNAL_PREFIX, Table, try_cast
from recs_core.spark.gateway import SPARK_ERRORS

RAW_TIME = f"{INTERNAL_PREFIX}time"
# Each unit's name, and the power of ten that makes microseconds of it.
_EPOCH_UNITS = {
    "seconds": ("seconds", 6),
    "millis": ("milliseconds", 3),
    "micros": ("microseconds", 0),
    "nanos": ("nanoseconds", -3),
}
_UNIT_BORDER = 1e17  # In microseconds this is the year 5138, and a thousandth of it 1973.
_EARLIEST, _EARLIEST_LIKELY = (to_microseconds(datetime(year, 1, 1, tzinfo=UTC)) for year in (1900, 1980))
_DIGITS_OF_A_DATE = r"^\s*(19[89]|20\d)\d(0[1-9]|1[0-2])((0[1-9]|[12]\d|3[01])(\d\d){0,3})?\s*$"
_DATES = [
    "d/M/yyyy",
    "M/d/yyyy",
    "d.M.yyyy",
    "d-M-yyyy",
    "M-d-yyyy",
    "yyyy/M/d",
    "d/M/yy",
    "M/d/yy",
    "d-MMM-yyyy",
    "d MMM yyyy",
]
_USUAL_FORMATS = [
    *("yyyyMM", "yyyyMMdd", "yyyyMMddHH", "yyyyMMddHHmm", "yyyyMMddHHmmss"),
    *_EPOCH_UNITS,
    *(f"{date}{time}" for date in _DATES for time in ("[ H:mm[:ss]]", " h:mm[:ss] a")),
]
# What spreadsheets and other languages write, the condition on the whole pattern, and what Spark needs.
_SLIPS = [
    (r"Y", "", str.lower),
    (r"D", "[Mm]", str.lower),
    (r"h", "^[^a]*$", str.upper),
    (r"(?<=[Hh])M+|(?<=[Hh][:.])M+", "", str.lower),
    (r"(?<=m[:.])SS(?!S)", "", str.lower),
    (r"(?<![Hm])(?<!H[:.])m+", "^(?=.*[dy])[^ML]*$", str.upper),
]


def parse_time(table: Table, settings: EventSettings) -> tuple[Column, list[Check]]:
    """Return the time in the column `RAW_TIME`, and the checks that it must pass."""
    raw, kind, form = F.col(RAW_TIME), table.type_of(F.col(RAW_TIME)), settings.time_format
    time, checks = F.lit(None).cast("long"), []
    if isinstance(kind, TimestampType | TimestampNTZType | DateType):
        time = F.unix_micros(raw.cast("timestamp"))
    elif not isinstance(kind, StringType | NumericType):
        table.report_error(
            str(settings.time), f"events.time holds {kind.simpleString()}. Use timestamps, text or numbers."
        )
    elif form is None and isinstance(kind, NumericType):
        table.report_error(str(settings.time), f"events.time holds numbers. {_advice(table)}")
    elif fault := (form and form not in _EPOCH_UNITS and _fault_of_pattern(table, form)):
        table.report_error(str(settings.time), fault)
    else:
        time, checks = _time(kind, form), _unit_checks(form)
        _look_at_the_first_times(table, settings, time)
    return time, [
        Check("no time", raw.isNull(), "Check events.time, or leave such rows out with events.where."),
        *checks,
        Check("unreadable time", time.isNull() | (time < _EARLIEST), lambda: _advice(table, form)),
        Check(
            "time in the future",
            time > latest_allowed(),
            lambda: f"Check the source's clock. {_advice(table, form)}",
        ),
    ]


def latest_allowed() -> int:
    return to_microseconds(datetime.now(UTC)) + DAY


def _time(kind: DataType, form: str | None) -> Column:
    if form in _EPOCH_UNITS:
        time = try_cast(RAW_TIME, "double") * 10.0 ** _EPOCH_UNITS[form][1]
        return F.rint(F.when(F.abs(time) < 10 * _UNIT_BORDER, time)).cast("long")
    if form:
        return F.unix_micros(F.try_to_timestamp(_as_text(kind), F.lit(form)))
    # The cast alone would take "2011" for a year and "12:30" for today.
    return F.when(
        F.col(RAW_TIME).rlike(r"^\s*\d{4}-\d\d?-\d"), F.unix_micros(try_cast(RAW_TIME, "timestamp"))
    )


def _as_text(kind: DataType) -> Column:
    if not isinstance(kind, NumericType):
        return F.col(RAW_TIME).cast("string")
    return F.regexp_replace(try_cast(RAW_TIME, "decimal(38, 6)").cast("string"), r"\.0+$|(?<=[1-9])0+$", "")


def _unit_checks(form: str | None) -> list[Check]:
    """Tell a number's unit by its size. A small one is in seconds."""
    number, checks, lowest = try_cast(RAW_TIME, "double"), [], -float("inf")
    for unit, (name, power) in _EPOCH_UNITS.items() if form in _EPOCH_UNITS else ():
        highest = _UNIT_BORDER / 10.0**power
        if unit != form:
            fails = (number >= lowest) & (number < highest)
            checks.append(Check(f"time in {name}", fails, f"Set events.time_format = {unit!r}."))
        lowest = highest
    return checks


def _look_at_the_first_times(table: Table, settings: EventSettings, time: Column) -> None:
    """Refuse a format under which all of them are unreadable, or are dates that pass for epoch times."""
    kind, form = table.type_of(F.col(RAW_TIME)), settings.time_format
    is_a_date = _as_text(kind).rlike(_DIGITS_OF_A_DATE) & F.lit(form in _EPOCH_UNITS)
    is_unreadable = time.isNull() | ~time.between(_EARLIEST, latest_allowed())
    rows = _first_times(table, F.greatest(is_a_date, is_unreadable, *(x.fails for x in _unit_checks(form))))
    if rows and all(row[1] for row in rows) and (len(rows) < SAMPLED_ROWS or _fitting_formats(table)):
        complaint = f"Times such as {rows[0][0]!r} make no sense as {repr(form) if form else 'ISO times'}."
        table.report_error(str(settings.time), f"{complaint} {_advice(table, form)}")


def _first_times(table: Table, *tests: Column) -> list:
    rows = table.frame.where(F.col(RAW_TIME).isNotNull() & ~table.malformed)
    return rows.select(F.col(RAW_TIME).cast("string"), *tests).head(SAMPLED_ROWS)


def _fitting_formats(table: Table) -> list[str]:
    """Try the usual formats on the first times. One fits if it puts nearly all between 1980 and today."""
    kind = table.type_of(F.col(RAW_TIME))
    rows = _first_times(
        table, *(_time(kind, x).between(_EARLIEST_LIKELY, latest_allowed()) for x in _USUAL_FORMATS)
    )
    return [
        x for n, x in enumerate(_USUAL_FORMATS, 1) if sum(bool(row[n]) for row in rows) > 0.95 * len(rows)
    ]


def _advice(table: Table, given: str | None = None) -> str:
    is_typed = not isinstance(table.type_of(F.col(RAW_TIME)), StringType | NumericType)
    if formats := [
        f"events.time_format = {x!r}" for x in ([] if is_typed else _fitting_formats(table)) if x != given
    ]:
        return f"Set {' or '.join(formats)}{', whichever is meant' * (len(formats) > 1)}."
    return (
        "Set events.time_format to 'seconds', 'millis', 'micros', 'nanos' or a pattern such as "
        "'d/M/yyyy H:mm'. ISO times need none. For any other form, or a mix of forms, events.time takes SQL."
    )


def _fault_of_pattern(table: Table, pattern: str) -> str | None:
    """Refuse a pattern that Spark refuses, or that it would read otherwise than it is meant."""
    parts = re.split("('[^']*')", pattern)  # The odd ones are quoted text.
    for slip, condition, mend in _SLIPS if re.search("[dy]", pattern, re.IGNORECASE) else ():
        if re.search(condition, "".join(parts[::2])):
            parts[::2] = [re.sub(slip, lambda found: mend(found[0]), part) for part in parts[::2]]  # noqa: B023
    cause = "It has a %." if "%" in "".join(parts[::2]) else None
    try:
        table.frame.sparkSession.range(1).select(F.try_to_timestamp(F.lit(""), F.lit("".join(parts)))).head()
    except SPARK_ERRORS as error:
        cause = first_line(error)
    if cause:
        return f"{pattern!r} is not one of Spark's patterns. {cause}\n{_advice(table)}"
    if (mended := "".join(parts)) != pattern:
        return (
            f"In {pattern!r}, case matters: yyyy is the year, MM the month, dd the day, HH the "
            f"hour of 24, mm the minute and ss the second. Set events.time_format = {mended!r}."
        )
    return None
