"""Calendar periods in the shop's time zone."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from recs_core.config.runs import PeriodSettings
from recs_core.config.settings import Settings
from recs_core.errors import InputError

DAY = 86_400_000_000  # In microseconds, the unit of every time.
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LABELS = {"hour": "%Y-%m-%dT%H", "day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m", "year": "%Y"}
# From a period's start, this far ahead always lies in the next period.
_STRIDES = {"hour": 1, "day": 24, "week": 7 * 24, "month": 31 * 24, "year": 366 * 24}
_SHORT_LABELS = {
    "year": (r"\d{4}", "-01-01"),
    "month": (r"\d{4}-\d\d", "-01"),
    "week": (r"\d{4}-W\d\d", "-1"),
}


@dataclass(frozen=True)
class Period:
    """A span of time, in microseconds since 1970."""

    label: str
    start: int
    end: int  # The first moment of the next period.


ALL = Period("all", 0, 1)  # Of a log without time, whose events all carry time 0.


def period_at(time: int, calendar: PeriodSettings) -> Period:
    """Find the period that holds a moment."""
    zone = ZoneInfo(calendar.timezone)
    start = _floor(to_datetime(time).astimezone(zone), calendar.length)
    # Sums of zoned datetimes go by the wall clock, so a day with a clock change has 23 or 25 hours.
    end = _floor(start + timedelta(hours=_STRIDES[calendar.length]), calendar.length)
    return Period(start.strftime(_LABELS[calendar.length]), to_microseconds(start), to_microseconds(end))


def parse_period(text: str, calendar: PeriodSettings) -> Period:
    """Find the period with this label, or the one that holds this date."""
    pattern, rest = _SHORT_LABELS.get(calendar.length, ("", ""))
    try:
        when = datetime.fromisoformat(text + rest if re.fullmatch(pattern, text) else text)
        if calendar.length != "week" and re.fullmatch(_SHORT_LABELS["week"][0], text):
            raise ValueError("a week may span two periods")
        when = when.replace(tzinfo=when.tzinfo or ZoneInfo(calendar.timezone))
        return period_at(to_microseconds(when), calendar)
    except (ValueError, OverflowError):
        example = datetime(2011, 11, 7, 13).strftime(_LABELS[calendar.length])
        raise InputError(
            f"{text!r} is no period, since period.length is {calendar.length!r}. "
            f"Give a label such as {example}, or a date inside the period such as 2011-11-07."
        ) from None


def parse_periods(text: str, calendar: PeriodSettings) -> list[Period]:
    """Read one period, or all of `FIRST..LAST`."""
    first, *last = (parse_period(end.strip(), calendar) for end in text.split("..", 1))
    if last and last[0].start < first.start:
        raise InputError(f"The range {text} runs backwards. Give the earlier period first.")
    periods = [first]
    while last and periods[-1].start < last[0].start:
        periods.append(period_at(periods[-1].end, calendar))
    return periods


def requested_periods(text: str | None, settings: Settings) -> list[Period | None]:
    """Read the text of --period. None stands for the period of the latest event."""
    if text is None or settings.events.time:
        return [None] if text is None else [*parse_periods(text, settings.period)]
    if text != ALL.label:
        raise InputError(f"Period {text} needs events.time. Without it, the log is one period, 'all'.")
    return [ALL]


def requested_period(text: str | None, settings: Settings) -> Period | None:
    if text and ".." in text:
        raise InputError(f"Give one period here, not the range {text}. Only a model's job takes a range.")
    return requested_periods(text, settings)[0]


def period_before(period: Period, count: int, calendar: PeriodSettings) -> Period:
    """Find the period so many before this one, or after it for a negative `count`. It stops at 1900."""
    for _ in range(abs(count)):
        if to_datetime(period.start).year >= 1900:
            period = period_at(period.start - 1 if count > 0 else period.end, calendar)
    return period


def to_microseconds(when: datetime) -> int:
    return (when - _EPOCH) // timedelta(microseconds=1)


def parse_iso_time(text: str) -> int:
    """Read a time as manifests write it, such as 2011-11-07T13:00:00+00:00."""
    return to_microseconds(datetime.fromisoformat(text))


def to_datetime(time: int) -> datetime:
    return _EPOCH + timedelta(microseconds=time)


def _floor(when: datetime, length: str) -> datetime:
    hour = when.replace(minute=0, second=0, microsecond=0, fold=0)
    day = hour.replace(hour=0)
    return {
        "hour": hour,
        "day": day,
        "week": day - timedelta(days=day.weekday()),
        "month": day.replace(day=1),
        "year": day.replace(month=1, day=1),
    }[length]
