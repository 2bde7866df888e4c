"""Event times, as microseconds since 1970."""

import re
from datetime import UTC, datetime

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, DateType, NumericType, StringType, TimestampNTZType, TimestampType

from recs_core.config import DAY
from recs_core.config.periods import microseconds
from recs_core.data.rejects import Check
from recs_core.data.table import try_cast
from recs_core.errors import InputError

_EPOCH_UNITS = {"seconds": 1e6, "millis": 1e3}
_UNIT_BORDER = 1e11  # As seconds this is the year 5138, and as milliseconds 1973.
_EARLIEST = microseconds(datetime(1900, 1, 1, tzinfo=UTC))


def parse_time(raw: str, kind: DataType, time_format: str | None) -> tuple[Column, list[Check]]:
    """Return the time in column `raw`, and the checks that it must pass."""
    checks = []
    if isinstance(kind, TimestampType | TimestampNTZType | DateType):
        time = F.unix_micros(F.col(raw).cast("timestamp"))
    elif time_format in _EPOCH_UNITS:
        number = try_cast(raw, "double")
        time = F.when(
            F.abs(number) < 1e12 * 1e6 / _EPOCH_UNITS[time_format], number * _EPOCH_UNITS[time_format]
        )
        time = F.rint(time).cast("long")
        checks.append(_unit_check(number, time_format))
    elif time_format:
        if re.search("[%Y]", re.sub("'[^']*'", "", time_format)):
            raise InputError(
                f"events.time_format = {time_format!r} is not one of Spark's patterns, such as "
                "'d/M/yyyy HH:mm:ss'. ISO times need none."
            )
        time = F.unix_micros(F.try_to_timestamp(F.col(raw).cast("string"), F.lit(time_format)))
    elif isinstance(kind, StringType):
        # The cast alone would take "2011" for a year and "12:30" for today.
        time = F.when(F.col(raw).rlike(r"^\s*\d{4}-\d\d?-\d"), F.unix_micros(try_cast(raw, "timestamp")))
    elif isinstance(kind, NumericType):
        raise InputError("events.time holds numbers. Set events.time_format to 'seconds' or 'millis'.")
    else:
        raise InputError(f"events.time holds {kind.simpleString()}. Use timestamps, dates, text or numbers.")
    formats = "Set events.time_format to 'seconds', 'millis' or a pattern such as 'd/M/yyyy H:mm'."
    formats += " ISO times need none."
    return time, [
        Check("no time", F.col(raw).isNull(), "Check events.time, or leave such rows out with events.where."),
        *checks,
        Check("unreadable time", time.isNull() | (time < _EARLIEST), formats),
        Check("time in the future", time > latest_allowed(), f"Check the source's clock. {formats}"),
    ]


def latest_allowed() -> int:
    return microseconds(datetime.now(UTC)) + DAY


def _unit_check(number: Column, time_format: str) -> Check:
    if time_format == "seconds":
        looks_like_millis = (number >= _UNIT_BORDER) & ~F.isnan(number)
        return Check("time in milliseconds", looks_like_millis, "Set events.time_format = 'millis'.")
    return Check("time in seconds", number < _UNIT_BORDER, "Set events.time_format = 'seconds'.")
