import json
import re

import pandas as pd
import pytest

from recs_core import InputError
from recs_core.history import commands, compaction
from recs_core.history.event_store import input_batch_name
from recs_core.storage.read_leases import leasing_input
from tests.support.crashes import dying
from tests.support.history import read_by_a_backtest, stored_by_a_job, write_input_batch
from tests.support.stores import leftovers


@pytest.fixture
def run_job(spark, tmp_path, caplog):
    """Does a job's work on CSV lines, and returns the job's events, each as "<user><item>"."""
    caplog.set_level("INFO")

    def run(*lines, period="2024-03", keep_periods=None, grace_days=14, writes=True, **events):
        history = {"keep_periods": keep_periods, "grace_days": grace_days}
        run.settings = write_input_batch(tmp_path, lines, history, **events)
        read = stored_by_a_job if writes else read_by_a_backtest
        pairs = [row.user + row.item for row in read(spark, run.settings, period)]
        # Without ids, equal rows are one event.
        return sorted(pairs if "id" in events else set(pairs))

    return run


def stored(tmp_path, table="events"):
    """Return the "<user><item>" of this table's rows, as a sorted list for each batch that has any."""
    tables = [pd.read_parquet(folder) for folder in tmp_path.glob(f"history/batches/*/{table}")]
    return sorted(sorted(rows.user + rows.item) for rows in tables if len(rows) > 0)


def names_in(caplog):
    return re.findall(r"as the delivery ([\dT.]+)", caplog.text)


def test_events_backup_rows_and_a_drop_are_stored_and_read_back(spark, run_job, tmp_path, caplog):
    """The one short case of all the store's files: both tables of a batch, and the retention record."""
    run_job("a,x,2024-03-01,", "bot,x,2024-03-01,")
    assert run_job("a,x,2024-03-01,", "b,x,2024-03-02,") == ["ax", "botx", "bx"]
    assert stored(tmp_path) == [["ax", "botx"], ["bx"]]
    assert stored(tmp_path, "repeated") == [["ax"]]

    first_name = names_in(caplog)[0]
    commands.drop_input_batch(spark, run_job.settings, first_name)
    record = json.loads((tmp_path / "history/_retention.json").read_text())
    [(dropped_id, _grace_end)] = record["dropped"]
    assert (record["format_version"], record["horizons"], input_batch_name(dropped_id)) == (1, [], first_name)
    assert run_job(writes=False) == ["ax", "bx"]


@pytest.mark.slow
def test_only_what_the_store_lacks_is_appended(run_job, tmp_path):
    run_job("a,x,2024-02-10,", "b,x,2024-03-01,", "b,x,2024-03-01,")
    for _ in range(2):
        assert run_job("b,x,2024-03-01,", "late,y,2024-01-05,") == ["ax", "bx", "latey"]
    run_job("a,x,2024-02-10,", "b,x,2024-03-01,", "late,y,2024-01-05,")
    assert run_job("c,z,2024-03-02,", writes=False) == ["ax", "bx", "cz", "latey"]
    assert (stored(tmp_path), stored(tmp_path, "repeated")) == ([["ax", "bx"], ["latey"]], [["bx"]])


@pytest.mark.slow
def test_the_latest_version_of_an_id_wins_until_it_is_dropped(spark, run_job, caplog, monkeypatch):
    first = ["a,x,2024-03-01,1", "a,x,2024-03-01,2", "b,x,2024-03-01,3", "b,y,2024-03-01,3"]
    assert run_job(*first, id="id") == ["ax", "ax", "by"]
    monkeypatch.setattr(
        compaction, "_names_of_small_batches", lambda batches: {batch.name for batch in batches}
    )
    assert run_job("c,z,2024-03-02,1", id="id") == ["ax", "by", "cz"]
    commands.drop_input_batch(spark, run_job.settings, names_in(caplog)[1])
    assert run_job(id="id", writes=False) == ["ax", "ax", "by"]


@pytest.mark.slow
def test_expired_events_go_only_after_a_grace_and_forgotten_ones_at_once(run_job, tmp_path, caplog):
    lines = ["old,x,2024-01-31,", "a,x,2024-02-01,", "gone,x,2024-02-02,"]
    run_job(*lines, period="2024-02", keep_periods=2)
    (tmp_path / "erased.csv").write_text("user\ngone\n")
    settings = {"keep_periods": 2, "grace_days": 0, "forget": str(tmp_path / "erased.csv")}
    assert run_job(*lines, "gone,y,2024-03-01,", **settings) == ["ax"]
    assert "1 of the 3 stored events have expired" in caplog.text
    assert stored(tmp_path) == [["ax", "oldx"]]
    assert run_job(*lines, **settings) == ["ax"]
    assert "1 of the 2 delivered events are not stored" in caplog.text
    assert stored(tmp_path) == [["ax"]]


@pytest.mark.parametrize(
    "mistake", [{"keep_periods": 1, "grace_days": 0}, {"length": "day", "period": "2024-03-31"}]
)
@pytest.mark.slow
def test_a_mistake_that_expires_too_much_is_undone_by_the_next_run(run_job, caplog, mistake):
    run_job("a,x,2024-01-10,", "b,x,2024-02-10,", keep_periods=24)
    assert run_job("late,x,2024-01-11,", "c,x,2024-03-31,", **{"keep_periods": 24} | mistake) == ["cx"]
    reports = [record for record in caplog.records if "3 of the 4 stored events" in record.message]
    assert [report.levelname for report in reports] == ["WARNING"]
    assert run_job(keep_periods=24) == ["ax", "bx", "cx", "latex"]


@pytest.mark.slow
def test_a_dropped_input_batch_leaves_what_its_correction_confirmed_even_after_compaction(
    spark, run_job, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(compaction, "_MAX_BATCHES", 2)
    run_job("a,x,2024-03-01,")
    run_job("b,x,2024-03-02,", "bot,x,2024-03-02,")
    run_job("b,x,2024-03-02,", "c,x,2024-03-03,", grace_days=0)
    bad = names_in(caplog)[1]
    settings = run_job.settings
    assert "compact history" in caplog.text

    commands.drop_input_batch(spark, settings, bad)
    commands.list_input_batches(spark, settings)
    assert re.search(rf"{bad} +2  2024-03-02  2024-03-02  \S+delivery.csv \(dropped", caplog.text)
    assert run_job(writes=False) == ["ax", "bx", "cx"]
    commands.restore_input_batch(spark, settings, bad)
    assert run_job(writes=False) == ["ax", "botx", "bx", "cx"]
    commands.drop_input_batch(spark, settings, bad)
    assert [run_job()] == stored(tmp_path) == [["ax", "bx", "cx"]]
    with pytest.raises(InputError, match="has no delivery"):
        commands.restore_input_batch(spark, settings, bad)


@pytest.mark.slow
def test_a_death_in_an_append_or_a_compaction_loses_nothing(run_job, tmp_path, monkeypatch):
    monkeypatch.setattr(compaction, "_MAX_BATCHES", 2)
    run_job("a,x,2024-03-01,")
    [first] = tmp_path.glob("history/batches/*/manifest.json")
    run_job("b,x,2024-03-01,")
    for fatal in (lambda _, path: path.endswith(".draft"), lambda _, path: path == str(first)):
        with dying(fatal) as lost:
            run_job("c,x,2024-03-01,")
        assert lost
    assert run_job() == ["ax", "bx", "cx"]
    assert (stored(tmp_path), leftovers(tmp_path / "history")) == ([["ax", "bx", "cx"]], [])


@pytest.mark.slow
def test_no_batch_is_deleted_while_a_backtest_reads(spark, run_job, tmp_path):
    run_job("a,x,2024-03-01,")
    [read] = tmp_path.glob("history/batches/*/events")
    (tmp_path / "erased.csv").write_text("user\na\n")
    with leasing_input(spark, run_job.settings):
        run_job("b,x,2024-03-01,", forget=str(tmp_path / "erased.csv"))
        assert read.exists()
    run_job()
    assert not read.exists()


def test_other_event_settings_and_a_newer_format_are_refused(run_job, tmp_path):
    run_job("a,x,2024-03-01,1")
    with pytest.raises(InputError, match=r"events.weight unset, and it is now 'id'.*history.path"):
        run_job("a,x,2024-03-01,1", weight="id")
    [manifest] = tmp_path.glob("history/batches/*/manifest.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match=r"version 99.*Upgrade"):
        run_job("a,x,2024-03-01,1")
