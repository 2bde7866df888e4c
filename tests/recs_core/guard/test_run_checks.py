"""The checks of a run, on a generated log of 100 days with 100 events each."""

from dataclasses import replace

import pytest

from recs_core import Settings
from recs_core.config.periods import DAY
from recs_core.config.runs import GuardSettings
from recs_core.errors import SuspectEvents
from recs_core.guard.alarms import refusal
from recs_core.guard.calendar import DailyCounts
from recs_core.guard.comparison import Comparison, count_new_events
from recs_core.guard.run_checks import check_input, check_leap, check_lists
from recs_core.guard.summaries import Landmark, ListCounts, RunSummary, SourceCounts

START = 20_000
PAST = dict.fromkeys(range(100), 100)
NIGHT = PAST | {100: 100}
WEEKDAYS = {day: 100 for day in range(100) if day % 7 < 5}
KEEPING = {"history": {"path": "history", "keep_periods": 24}}


def summary(days, source=None, sections=None, **fields):
    by_day = DailyCounts({START + day: count for day, count in days.items()})
    latest = (max(by_day) + 1) * DAY - 1
    source = SourceCounts(*source or (by_day.total(), 0, 0))
    usual = RunSummary(
        settings=Settings(**{"events": {"time": "time"}} | (sections or {})).as_json(),
        created=latest,
        events=by_day.total(),
        first_time=min(by_day) * DAY,
        latest_time=latest,
        last_week=by_day.last_week().total(),
        last_week_days=len(by_day.last_week()),
        served=1000,
        eligible=500,
        table_rows={"items": 500},
        source=source,
        usual_source=source,
        list_counts=ListCounts(1000, 20_000),
    )
    return replace(usual, **fields)


def compared(days=NIGHT, before=None, days_later=1, limits=None, **fields):
    previous = before or summary(PAST)
    current = summary(days, created=previous.created + days_later * DAY, **fields)
    by_day = DailyCounts({START + day: count for day, count in days.items()})
    later_days = [day for day in by_day if day * DAY > previous.latest_time]
    earlier = by_day.total() - sum(by_day[day] for day in later_days)
    new = count_new_events(previous.events, current.events, earlier, stored_tonight=0)
    limits = GuardSettings(**limits or {})
    return Comparison(
        previous, current.following(previous, new), limits, by_day, earlier, len(later_days) * DAY, new
    )


def overrides(alarms):
    return {alarm.overrides[0] for alarm in alarms}


def keeping(periods):
    return {"history": {"path": "history", "keep_periods": periods}}


def since(first_day, days=NIGHT):
    return {day: count for day, count in days.items() if day >= first_day}


FAULTS = {
    "most old files lost": ({"days": since(70)}, "guard.log=0"),
    "a third of every day lost": ({"days": dict.fromkeys(range(101), 66)}, "guard.log=0"),
    "keep_periods mistyped": (
        {"days": since(30), "before": summary(PAST, sections=KEEPING), "sections": keeping(2)},
        "guard.log=0",
    ),
    "a mistyped month that expires the rest": (
        {"days": {160: 100}, "before": summary(PAST, sections=keeping(1)), "sections": keeping(1)},
        "guard.log=0",
    ),
    "a feed that fell by 80%": ({"days": PAST | dict.fromkeys(range(100, 130), 20)}, "guard.events=0"),
    "one thin night": ({"days": PAST | {100: 10}}, "guard.events=0"),
    "an old copy of the source": ({"days": dict.fromkeys(range(96), 100)}, "guard.dates=false"),
    "users gone": ({"served": 400}, "guard.users=0"),
    "a catalogue cut short": ({"table_rows": {"items": 350}}, "guard.tables=0"),
    "nothing in stock": ({"eligible": 100}, "guard.lists=0"),
    "a night's file all filtered": ({"days": PAST, "source": (0, 5, 0)}, "guard.new_rows=0"),
    "a growing source's new rows all filtered": (
        {"days": PAST, "source": (10_000, 90, 0)},
        "guard.new_rows=0",
    ),
    "a growing source's new rows half rejected": (
        {"days": PAST | {100: 50}, "source": (10_050, 0, 50)},
        "guard.new_rows=0",
    ),
    "silence in a log that never was silent": ({"days": PAST, "days_later": 5}, "guard.silent_days=0"),
    "silence over several runs": (
        {"days": PAST, "before": summary(PAST, silent_days=3.5)},
        "guard.silent_days=0",
    ),
    "silence in a log with weekends": (
        {"days": WEEKDAYS, "before": summary(WEEKDAYS), "days_later": 15},
        "guard.silent_days=0",
    ),
}


@pytest.mark.parametrize(("fault", "override"), FAULTS.values(), ids=FAULTS)
def test_a_fault_stops_the_run_until_its_override_is_set(fault, override):
    assert overrides(check_input(compared(**fault))) == {override}
    key, value = override.removeprefix("guard.").split("=")
    assert check_input(compared(**fault, limits={key: value})) == []


SOUND = {
    "an ordinary night": {},
    "a rerun": {"days": PAST, "days_later": 0},
    "a long weekend": {"days": PAST, "days_later": 3},
    "an empty file": {"days": PAST, "source": (0, 0, 0)},
    "a stray row on a quiet day": {"days": PAST, "source": (0, 1, 0)},
    "the new year's holidays": {"days": WEEKDAYS, "before": summary(WEEKDAYS), "days_later": 12},
    "the first day after them": {"days": WEEKDAYS | {112: 80}, "before": summary(WEEKDAYS), "days_later": 13},
    "a rolling window": {"days": since(1)},
    "a period that expires as it should": {
        "days": {100: 3},
        "before": summary(PAST, sections=keeping(1)),
        "sections": keeping(1),
        "served": 3,
        "eligible": 3,
    },
    "a quiet day where most rows are always filtered": {
        "days": PAST,
        "before": summary(PAST, source=(100, 4900, 0)),
        "source": (0, 60, 0),
    },
    "the whole log delivered again": {
        "days": PAST,
        "before": summary(PAST, source=(100, 0, 0)),
        "source": (10_000, 3000, 0),
    },
    "a run after a bad delivery was dropped": {
        "days": since(0, {0: 9}),
        "dropped_ids": (START * DAY,),
        "served": 9,
    },
    "a catalogue that lost a few items": {"table_rows": {"items": 450}},
}


@pytest.mark.parametrize("night", SOUND.values(), ids=SOUND)
def test_a_sound_night_passes(night):
    assert check_input(compared(**night)) == []


@pytest.mark.parametrize(
    ("counts", "top_n", "expected"),
    [
        ((1000, 20_000), 20, set()),
        ((1000, 5000), 5, set()),
        ((1000, 5000), 20, {"guard.lists=0"}),
        ((400, 8000), 20, {"guard.users=0"}),
        ((0, 0), 20, {"guard.users=0"}),
    ],
)
def test_the_lists_are_as_many_and_as_full_as_before(counts, top_n, expected):
    comparison = compared(sections={"output": {"top_n": top_n}})
    assert overrides(check_lists(ListCounts(*counts), comparison, GuardSettings())) == expected


def test_a_leap_in_time_stops_only_the_first_run_that_sees_it():
    leapt = PAST | {465: 500}
    by_day = compared(leapt).by_day
    for previous, expected in [(None, 1), (summary(PAST), 1), (summary(leapt), 0)]:
        assert len(check_leap(by_day, previous, GuardSettings())) == expected
    assert check_leap(compared({-400: 5} | PAST).by_day, None, GuardSettings()) == []


def test_one_message_has_all_findings_and_ends_with_one_flag():
    error = refusal(check_input(compared(since(70), served=400)))
    assert isinstance(error, SuspectEvents)
    assert str(error).endswith("--set guard.log=0 guard.users=0")
    assert not isinstance(refusal(check_input(compared(eligible=100))), SuspectEvents)


def test_a_summary_comes_back_from_its_manifest():
    original = summary(PAST, landmarks=(Landmark("a b", START * DAY + 1),), dropped_ids=(7,), silent_days=1.5)
    manifest = {
        "guard": original.as_json(),
        "settings": original.settings,
        "created": "2025-01-11T23:59:59.999999+00:00",
        "input": {"events": original.events},
        "rows": {"recommendations": 20_000},
    }
    assert RunSummary.from_manifest(manifest, original.latest_time) == original
