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
_EARLIEST_YEAR = 1900  # Counting periods back stops here, so that no date leaves the range of `datetime`.
_LABEL_FORMATS = {"hour": "%Y-%m-%dT%H", "day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m", "year": "%Y"}
# So many hours after a period's start always lies in the next period.
_HOURS_TO_NEXT_PERIOD = {"hour": 1, "day": 24, "week": 7 * 24, "month": 31 * 24, "year": 366 * 24}
_WEEK_LABEL = r"\d{4}-W\d\d"
# For each label that is less than a date: its pattern, and the suffix that makes it the first day's date.
_PARTIAL_DATES = {"year": (r"\d{4}", "-01-01"), "month": (r"\d{4}-\d\d", "-01"), "week": (_WEEK_LABEL, "-1")}


@dataclass(frozen=True)
class Period:
    """A span of time, in microseconds since 1970."""

    label: str
    start: int
    end: int  # The first moment of the next period.

    @property
    def days(self) -> float:
        return (self.end - self.start) / DAY


ALL = Period("all", start=0, end=1)  # Of a log without time, whose events all carry time 0.


def period_at(time: int, calendar: PeriodSettings) -> Period:
    """Return the period that holds `time`, given in microseconds, by the shop's period length and zone."""
    zone = ZoneInfo(calendar.timezone)
    start = _period_start(to_datetime(time).astimezone(zone), calendar.length)
    # Sums of zoned datetimes go by the wall clock, so a day with a clock change has 23 or 25 hours.
    in_next_period = start + timedelta(hours=_HOURS_TO_NEXT_PERIOD[calendar.length])
    end = _period_start(in_next_period, calendar.length)
    label = start.strftime(_LABEL_FORMATS[calendar.length])
    return Period(label, to_microseconds(start), to_microseconds(end))


def parse_period(text: str, calendar: PeriodSettings) -> Period:
    """Find the period with this label, or the one that holds this date."""
    try:
        return period_at(to_microseconds(_parse_moment(text, calendar)), calendar)
    except (ValueError, OverflowError):
        example = datetime(2011, 11, 7, 13).strftime(_LABEL_FORMATS[calendar.length])
        raise InputError(
            f"{text!r} is no period, since period.length is {calendar.length!r}. "
            f"Give a label such as {example}, or a date inside the period such as 2011-11-07."
        ) from None


def parse_periods(text: str, calendar: PeriodSettings) -> list[Period]:
    """Return the one period that the text names, or for `FIRST..LAST` all from the first through the last."""
    first_text, separator, last_text = text.partition("..")
    first = parse_period(first_text.strip(), calendar)
    last = parse_period(last_text.strip(), calendar) if separator else first
    if last.start < first.start:
        raise InputError(f"The range {text} runs backwards. Give the earlier period first.")
    periods = [first]
    while periods[-1].start < last.start:
        periods.append(period_at(periods[-1].end, calendar))
    return periods


def requested_periods(text: str | None, settings: Settings) -> list[Period | None]:
    """Return the periods that the text of --period asks for.

    Without the flag that is `[None]`, where None stands for the period of the latest event, which is not
    known yet. A log without times has the single period `ALL`.
    """
    if text is None:
        return [None]
    if settings.events.time:
        return [*parse_periods(text, settings.period)]
    if text != ALL.label:
        raise InputError(f"Period {text} needs events.time. Without it, the log is one period, 'all'.")
    return [ALL]


def requested_period(text: str | None, settings: Settings) -> Period | None:
    """Read --period for a command that takes no range. None stands for the period of the latest event."""
    if text and ".." in text:
        raise InputError(f"Give one period here, not the range {text}. Only a model's job takes a range.")
    [period] = requested_periods(text, settings)
    return period


def period_before(period: Period, count: int, calendar: PeriodSettings) -> Period:
    """Go back `count` periods, or forward for a negative count. The steps stop at a period before 1900."""
    for _ in range(abs(count)):
        if to_datetime(period.start).year < _EARLIEST_YEAR:
            break
        in_adjacent_period = period.start - 1 if count > 0 else period.end
        period = period_at(in_adjacent_period, calendar)
    return period


def to_microseconds(when: datetime) -> int:
    """Return a datetime that has a zone as microseconds since 1970."""
    return (when - _EPOCH) // timedelta(microseconds=1)


def parse_iso_time(text: str) -> int:
    """Return a time as manifests write it, such as 2011-11-07T13:00:00+00:00, in microseconds since 1970."""
    return to_microseconds(datetime.fromisoformat(text))


def to_datetime(time: int) -> datetime:
    """Return microseconds since 1970 as a datetime in UTC."""
    return _EPOCH + timedelta(microseconds=time)


def _parse_moment(text: str, calendar: PeriodSettings) -> datetime:
    """Read a period's label, or an ISO date or time, in the shop's zone unless the text gives its own."""
    if calendar.length != "week" and re.fullmatch(_WEEK_LABEL, text):
        raise ValueError("a week may span two periods")
    # A label such as 2011-11 is less than a date, and is completed to that of its first day.
    if calendar.length in _PARTIAL_DATES:
        pattern, first_day_suffix = _PARTIAL_DATES[calendar.length]
        if re.fullmatch(pattern, text):
            text += first_day_suffix
    when = datetime.fromisoformat(text)
    return when if when.tzinfo else when.replace(tzinfo=ZoneInfo(calendar.timezone))


def _period_start(when: datetime, length: str) -> datetime:
    """Return the start of the period of this length that holds `when`, in the same zone."""
    # With fold=0, an hour that a clock change repeats is one period with its first occurrence.
    hour = when.replace(minute=0, second=0, microsecond=0, fold=0)
    day = hour.replace(hour=0)
    starts = {
        "hour": hour,
        "day": day,
        "week": day - timedelta(days=day.weekday()),
        "month": day.replace(day=1),
        "year": day.replace(month=1, day=1),
    }
    return starts[length]
