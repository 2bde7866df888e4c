import json
import re

import pandas as pd
import pytest

from recs_core import InputError
from recs_core.history import batches, commands, compaction
from recs_core.storage.read_leases import holding_input
from tests.support.crashes import dying
from tests.support.history import delivered, read_by_a_backtest, stored_by_a_job
from tests.support.stores import leftovers


@pytest.fixture
def deliver(spark, tmp_path, caplog):
    """Does a job's work on the store, and returns the events that it would build on."""
    caplog.set_level("INFO")

    def run(*lines, period="2024-03", keep_periods=None, grace_days=14, writes=True, **events):
        history = {"keep_periods": keep_periods, "grace_days": grace_days}
        run.settings = delivered(tmp_path, lines, history, **events)
        rows = (stored_by_a_job if writes else read_by_a_backtest)(spark, run.settings, period)
        return sorted(
            {row.user + row.item for row in rows} if "id" not in events else [x.user + x.item for x in rows]
        )

    return run


def stored(tmp_path, table="events"):
    found = sorted(tmp_path.glob(f"history/batches/*/{table}"))
    return sorted(filter(None, (sorted(rows.user + rows.item) for rows in map(pd.read_parquet, found))))


def names_in(caplog):
    return re.findall(r"as the delivery ([\dT.]+)", caplog.text)


@pytest.mark.slow
def test_only_what_the_store_lacks_is_appended(deliver, tmp_path):
    deliver("a,x,2024-02-10,", "b,x,2024-03-01,", "b,x,2024-03-01,")
    for _ in range(2):
        assert deliver("b,x,2024-03-01,", "late,y,2024-01-05,") == ["ax", "bx", "latey"]
    deliver("a,x,2024-02-10,", "b,x,2024-03-01,", "late,y,2024-01-05,")
    assert deliver("c,z,2024-03-02,", writes=False) == ["ax", "bx", "cz", "latey"]
    assert (stored(tmp_path), stored(tmp_path, "repeated")) == ([["ax", "bx"], ["latey"]], [["bx"]])


@pytest.mark.slow
def test_the_latest_delivery_of_an_id_wins_until_it_is_dropped(spark, deliver, caplog, monkeypatch):
    first = ["a,x,2024-03-01,1", "a,x,2024-03-01,2", "b,x,2024-03-01,3", "b,y,2024-03-01,3"]
    assert deliver(*first, id="id") == ["ax", "ax", "by"]
    monkeypatch.setattr(compaction, "small_ones", set)
    assert deliver("c,z,2024-03-02,1", id="id") == ["ax", "by", "cz"]
    commands.drop_delivery(spark, deliver.settings, names_in(caplog)[1])
    assert deliver(id="id", writes=False) == ["ax", "ax", "by"]


@pytest.mark.slow
def test_expired_events_go_only_after_a_grace_and_forgotten_ones_at_once(deliver, tmp_path, caplog):
    lines = ["old,x,2024-01-31,", "a,x,2024-02-01,", "gone,x,2024-02-02,"]
    deliver(*lines, period="2024-02", keep_periods=2)
    (tmp_path / "erased.csv").write_text("user\ngone\n")
    settings = {"keep_periods": 2, "grace_days": 0, "forget": str(tmp_path / "erased.csv")}
    assert deliver(*lines, "gone,y,2024-03-01,", **settings) == ["ax"]
    assert "1 of the 3 stored events have expired" in caplog.text
    assert stored(tmp_path) == [["ax", "oldx"]]
    assert deliver(*lines, **settings) == ["ax"]
    assert "1 of the 2 delivered events are not stored" in caplog.text
    assert stored(tmp_path) == [["ax"]]


@pytest.mark.parametrize(
    "slip", [{"keep_periods": 1, "grace_days": 0}, {"length": "day", "period": "2024-03-31"}]
)
@pytest.mark.slow
def test_a_slip_that_moves_the_horizon_is_undone_by_the_next_run(deliver, caplog, slip):
    deliver("a,x,2024-01-10,", "b,x,2024-02-10,", keep_periods=24)
    assert deliver("late,x,2024-01-11,", "c,x,2024-03-31,", **{"keep_periods": 24} | slip) == ["cx"]
    assert [x.levelname for x in caplog.records if "3 of the 4 stored events" in x.message] == ["WARNING"]
    assert deliver(keep_periods=24) == ["ax", "bx", "cx", "latex"]


@pytest.mark.slow
def test_a_dropped_delivery_leaves_what_its_correction_confirmed_even_after_compaction(
    spark, deliver, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(batches, "_MOST_BATCHES", 2)
    deliver("a,x,2024-03-01,")
    deliver("b,x,2024-03-02,", "bot,x,2024-03-02,")
    deliver("b,x,2024-03-02,", "c,x,2024-03-03,", grace_days=0)
    bad, settings = names_in(caplog)[1], deliver.settings
    assert "compact history" in caplog.text

    commands.drop_delivery(spark, settings, bad)
    commands.list_deliveries(spark, settings)
    assert re.search(rf"{bad} +2  2024-03-02  2024-03-02  \S+delivery.csv \(dropped", caplog.text)
    assert deliver(writes=False) == ["ax", "bx", "cx"]
    commands.restore_delivery(spark, settings, bad)
    assert deliver(writes=False) == ["ax", "botx", "bx", "cx"]
    commands.drop_delivery(spark, settings, bad)
    assert [deliver()] == stored(tmp_path) == [["ax", "bx", "cx"]]
    with pytest.raises(InputError, match="has no delivery"):
        commands.restore_delivery(spark, settings, bad)


@pytest.mark.slow
def test_a_death_in_an_append_or_a_compaction_loses_nothing(deliver, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "_MOST_BATCHES", 2)
    deliver("a,x,2024-03-01,")
    [first] = tmp_path.glob("history/batches/*/manifest.json")
    deliver("b,x,2024-03-01,")
    for fatal in (lambda _, path: path.endswith(".draft"), lambda _, path: path == str(first)):
        with dying(fatal) as lost:
            deliver("c,x,2024-03-01,")
        assert lost
    assert deliver() == ["ax", "bx", "cx"]
    assert (stored(tmp_path), leftovers(tmp_path / "history")) == ([["ax", "bx", "cx"]], [])


@pytest.mark.slow
def test_no_batch_is_deleted_while_a_backtest_reads(spark, deliver, tmp_path):
    deliver("a,x,2024-03-01,")
    [read] = tmp_path.glob("history/batches/*/events")
    (tmp_path / "erased.csv").write_text("user\na\n")
    with holding_input(spark, deliver.settings):
        deliver("b,x,2024-03-01,", forget=str(tmp_path / "erased.csv"))
        assert read.exists()
    deliver()
    assert not read.exists()


def test_other_event_settings_and_a_newer_format_are_refused(deliver, tmp_path):
    deliver("a,x,2024-03-01,1")
    with pytest.raises(InputError, match=r"events.weight unset, and it is now 'id'.*history.path"):
        deliver("a,x,2024-03-01,1", weight="id")
    [manifest] = tmp_path.glob("history/batches/*/manifest.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match=r"version 99.*Upgrade"):
        deliver("a,x,2024-03-01,1")
