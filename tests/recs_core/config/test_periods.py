from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recs_core import InputError
from recs_core.config.periods import DAY, parse_period, period_at, to_microseconds
from recs_core.config.runs import PeriodSettings

LENGTHS = ["hour", "day", "week", "month", "year"]


@pytest.mark.parametrize(
    ("length", "label"),
    list(zip(LENGTHS, ["2011-11-07T00", "2011-11-07", "2011-W45", "2011-11", "2011"], strict=True)),
)
def test_a_date_names_the_period_that_holds_it(length, label):
    assert parse_period("2011-11-07", PeriodSettings(length=length)).label == label


@given(
    seconds=st.integers(0, 2 * 10**9),
    length=st.sampled_from(LENGTHS),
    zone=st.sampled_from(["UTC", "Europe/London", "America/Sao_Paulo", "Asia/Kolkata"]),
)
def test_periods_tile_time_and_their_labels_lead_back(seconds, length, zone):
    calendar = PeriodSettings(length=length, timezone=zone)
    period = period_at(seconds * 10**6, calendar)
    assert period.start <= seconds * 10**6 < period.end
    assert period_at(period.end, calendar).start == period.end
    assert parse_period(period.label, calendar) == period


@pytest.mark.parametrize(("day", "hours"), [("2011-03-27", 23), ("2011-10-30", 25)])
def test_a_day_follows_the_clock_change(day, hours):
    period = parse_period(day, PeriodSettings(length="day", timezone="Europe/London"))
    assert period.end - period.start == hours * DAY // 24


def test_a_month_starts_in_the_shops_zone():
    period = parse_period("2000-05", PeriodSettings(timezone="Asia/Shanghai"))
    assert period.start == to_microseconds(datetime(2000, 4, 30, 16, tzinfo=UTC))


@pytest.mark.parametrize("text", ["2011-13", "2011", "2011-W45", "November", ""])
def test_what_is_no_month_is_refused_with_an_example(text):
    with pytest.raises(InputError, match="such as 2011-11"):
        parse_period(text, PeriodSettings())
