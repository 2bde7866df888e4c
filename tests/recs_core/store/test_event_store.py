import json

import pandas as pd
import pytest

from recs_core import InputError, Settings
from recs_core.config.periods import parse_period
from recs_core.console import Steps
from recs_core.engine import reading_options
from recs_core.reading import open_log
from recs_core.store import event_store
from tests.support.crashes import dying
from tests.support.stores import leftovers


@pytest.fixture
def deliver(spark, tmp_path):
    """Does a job's work on the store, and returns the events that it would build on."""

    def run(*lines, period="2024-03", keep_periods=None, writes=True, **events):
        (tmp_path / "delivery.csv").write_text("\n".join(["user,item,time,id", *lines]))
        settings = Settings(
            events={"path": str(tmp_path / "delivery.csv"), "time": "time"} | events,
            history={"path": str(tmp_path / "history"), "keep_periods": keep_periods},
        )
        through = parse_period(period, settings.period)
        with (
            reading_options(spark, "UTC"),
            event_store.open_event_store(spark, settings, Steps(spark)) as store,
        ):
            found = open_log(spark, settings, through, store if writes else None).usable.collect()
            if writes:
                store.compact(through)
        return sorted(row.user + row.item for row in found)

    return run


def stored(tmp_path):
    batches = sorted(tmp_path.glob("history/batches/*/events"))
    return sorted(sorted(table.user + table.item) for table in map(pd.read_parquet, batches))


def test_only_what_the_store_lacks_is_appended(deliver, tmp_path):
    deliver("a,x,2024-02-10,", "b,x,2024-03-01,")
    assert deliver("b,x,2024-03-01,", "late,y,2024-01-05,") == ["ax", "bx", "latey"]
    assert deliver("a,x,2024-02-10,") == ["ax", "bx", "latey"]
    assert deliver("c,z,2024-03-02,", writes=False) == ["ax", "bx", "cz", "latey"]
    assert stored(tmp_path) == [["ax", "bx"], ["latey"]]


def test_the_latest_delivery_of_an_id_wins(deliver):
    assert deliver(
        "a,x,2024-03-01,1", "a,x,2024-03-01,2", "b,x,2024-03-01,3", "b,y,2024-03-01,3", id="id"
    ) == ["ax", "ax", "by"]
    assert deliver("c,z,2024-03-02,1", id="id") == ["ax", "by", "cz"]


def test_expired_and_forgotten_events_leave_the_store_and_do_not_come_back(deliver, tmp_path):
    lines = ["old,x,2024-01-31,", "a,x,2024-02-01,", "gone,x,2024-02-02,"]
    deliver(*lines, period="2024-02", keep_periods=2)
    (tmp_path / "erased.csv").write_text("user\ngone\n")
    assert deliver(*lines, "gone,y,2024-03-01,", keep_periods=2, forget=str(tmp_path / "erased.csv")) == [
        "ax"
    ]
    assert stored(tmp_path) == [["ax"]]


def test_a_death_in_an_append_or_a_compaction_loses_nothing(deliver, tmp_path, monkeypatch):
    monkeypatch.setattr(event_store, "_MOST_BATCHES", 2)
    deliver("a,x,2024-03-01,")
    [first] = tmp_path.glob("history/batches/*/manifest.json")
    deliver("b,x,2024-03-01,")
    for fatal in (lambda _, path: path.endswith(".draft"), lambda _, path: path == str(first)):
        with dying(fatal) as lost:
            deliver("c,x,2024-03-01,")
        assert lost
    assert set(deliver()) == {"ax", "bx", "cx"}
    assert (stored(tmp_path), leftovers(tmp_path / "history")) == ([["ax", "bx", "cx"]], [])


def test_other_event_settings_and_a_newer_format_are_refused(deliver, tmp_path):
    deliver("a,x,2024-03-01,1")
    with pytest.raises(InputError, match=r"events.weight unset, and it is now 'id'.*history.path"):
        deliver("a,x,2024-03-01,1", weight="id")
    [manifest] = tmp_path.glob("history/batches/*/manifest.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match=r"version 99.*Upgrade"):
        deliver("a,x,2024-03-01,1")
