import json
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pyarrow as pa
import pytest

from recs_core import InputError, Settings, open_latest
from recs_core.app.repairs import roll_back
from recs_core.config.periods import parse_period
from recs_core.config.runs import PeriodSettings
from recs_core.rules.rest import RestWindow
from recs_core.runs.reading import Run
from recs_core.runs.run_store import open_runs
from recs_core.sinks.registry import open_sinks
from recs_core.sinks.sink import export
from tests.support.crashes import dying
from tests.support.stores import leftovers, whole_run


def settings_for(output, **options):
    return Settings(events={"time": "time"}, output={"path": str(output)} | options)


def opened(spark, output, **options):
    settings = settings_for(output, **options)
    return open_runs(spark, settings.output, "model", RestWindow.of(settings))


def month(label):
    return parse_period(label, PeriodSettings())


def publish(spark, output, label, fail=False, **options):
    with opened(spark, output, **options) as runs:
        with runs.publishing(month(label)) as draft:
            draft.write("recommendations", pa.table({"label": [label]}))
            if fail:
                raise OSError("disk full")
        sinks = open_sinks(spark, settings_for(output, **options), "model")
        for run in runs.follow_pointer():
            export(sinks, run)
        runs.expire(spare=draft)
    return Run(draft)


def periods_in(output):
    return sorted(run.name[:7] for run in (output / "model/runs").iterdir())


def latest(spark, output):
    return open_latest(spark, output / "model").period


def test_a_run_is_published_at_a_uri_with_spaces(spark, tmp_path):
    output = tmp_path / "my shop"
    publish(spark, f"file://{output}", "2024-01")
    pointer = json.loads((output / "model/latest.json").read_text())
    assert pointer["period"] == "2024-01"
    assert (output / "model" / pointer["run"] / "manifest.json").exists()
    assert open_latest(spark, output / "model").table("recommendations").head().label == "2024-01"


def test_a_failed_run_leaves_nothing(spark, tmp_path):
    publish(spark, tmp_path, "2024-01")
    with pytest.raises(OSError, match="disk full"):
        publish(spark, tmp_path, "2024-02", fail=True)
    assert [latest(spark, tmp_path)] == periods_in(tmp_path) == ["2024-01"]


@pytest.mark.slow
def test_a_death_at_any_change_leaves_a_whole_run_and_the_next_job_clears_up(spark, tmp_path):
    home = tmp_path / "model"
    for label in ("2024-01", "2024-02"):
        publish(spark, tmp_path, label, keep_runs=1)
    for point in count():
        with dying(lambda number, _, point=point: number == point + 1) as lost:  # The first takes the lease.
            publish(spark, tmp_path, "2024-02", keep_runs=1)
        assert whole_run(home).startswith("runs/2024-02")
        run = publish(spark, tmp_path, "2024-02", keep_runs=1)
        assert run.path.endswith(whole_run(home))
        assert (leftovers(home), periods_in(tmp_path)) == ([], ["2024-01", "2024-02"])
        if not lost:
            break
    assert point > 10


def test_the_pointer_never_moves_back_and_old_runs_go(spark, tmp_path):
    for label in ("2024-01", "2024-02", "2024-03", "2024-04", "2023-12"):
        publish(spark, tmp_path, label, keep_runs=2)
    assert latest(spark, tmp_path) == "2024-04"
    assert periods_in(tmp_path) == ["2023-12", "2024-03", "2024-04"]


def test_nightly_runs_keep_the_run_that_warm_starts_use(spark, tmp_path):
    for label in ("2024-01", "2024-01", "2024-02", "2024-02", "2024-02"):
        publish(spark, tmp_path, label, keep_runs=1)
    assert periods_in(tmp_path) == ["2024-01", "2024-02"]


def test_the_last_run_of_each_resting_period_is_kept(spark, tmp_path):
    for label in ("2024-01", "2024-02", "2024-02", "2024-03", "2024-04"):
        publish(spark, tmp_path, label, keep_runs=1, rest_periods=2)
    assert periods_in(tmp_path) == ["2024-02", "2024-03", "2024-04"]


def test_pruning_spares_a_run_that_is_being_written_or_started_from(spark, tmp_path):
    first = publish(spark, tmp_path, "2024-01")
    with opened(spark, tmp_path) as slow:
        assert slow.predecessors(month("2024-02")).of_earlier_period.name == Path(first.path).name
        with slow.publishing(month("2024-02")) as draft:
            draft.write("recommendations", pa.table({"label": ["slow"]}))
            for label in ("2024-03", "2024-04"):
                publish(spark, tmp_path, label, keep_runs=1)
            assert periods_in(tmp_path) == ["2024-01", "2024-02", "2024-03", "2024-04"]
    assert latest(spark, tmp_path) == "2024-04"


def test_jobs_that_publish_at_once_leave_the_pointer_on_the_latest_period(spark, tmp_path):
    labels = ["2024-04", "2024-01", "2024-03", "2024-02"]
    with ThreadPoolExecutor(len(labels)) as pool:
        list(pool.map(lambda label: publish(spark, tmp_path, label, keep_runs=4), labels))
    assert (latest(spark, tmp_path), periods_in(tmp_path)) == ("2024-04", sorted(labels))


def test_an_export_holds_no_lock_and_follows_a_pointer_that_moves_meanwhile(spark, tmp_path):
    exported = []

    def slow_sink(run):
        if not exported:
            publish(spark, tmp_path, "2024-01", keep_runs=1)
        exported.append((run.name, len(run.read("recommendations"))))

    first = publish(spark, tmp_path, "2024-01")
    with opened(spark, tmp_path) as runs:
        for run in runs.follow_pointer():
            slow_sink(run)
    assert exported == [(Path(run.path).name, 1) for run in (first, open_latest(spark, tmp_path / "model"))]


def test_a_view_follows_the_pointer_through_a_rollback(spark, tmp_path):
    output = tmp_path / "it's `odd`"
    options = {"path": str(output), "table": "lists_{model}"}
    for label in ("2024-01", "2024-02", "2024-03"):
        publish(spark, output, label, table=options["table"])
    assert spark.table("lists_model").head().label == "2024-03"
    roll_back("model", spark, Settings(output=options), None)
    assert latest(spark, output) == spark.table("lists_model").head().label == "2024-02"
    with pytest.raises(InputError, match="has no run 'yesterday'"):
        roll_back("model", spark, Settings(output=options), "yesterday")
    publish(spark, output, "2024-02")
    assert (latest(spark, output), periods_in(output)) == ("2024-02", ["2024-01", "2024-02", "2024-02"])


def test_a_newer_format_is_refused(spark, tmp_path):
    run = publish(spark, tmp_path, "2024-01")
    Path(run.path, "manifest.json").write_text(json.dumps(run.manifest | {"format_version": 99}))
    with pytest.raises(InputError, match=r"version 99.*Upgrade"):
        latest(spark, tmp_path)
    with pytest.raises(InputError, match=r"version 99.*Upgrade"):
        publish(spark, tmp_path, "2024-02")


@pytest.mark.parametrize("output", ["{folder}/file/below", "nowhere://bucket/out"])
def test_an_output_that_cannot_be_written_is_named(spark, tmp_path, output):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"Cannot (write to|open) output\.path"):
        publish(spark, output.format(folder=tmp_path), "2024-01")
