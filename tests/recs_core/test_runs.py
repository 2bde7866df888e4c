import json

import pyarrow as pa
import pytest
from recs_core.runs import publishing, writable_folder

from recs_core import InputError, open_latest
from recs_core.periods import parse_period
from recs_core.settings import PeriodSettings


def publish(spark, output, label, keep_runs=3, fail=False):
    home = writable_folder(spark, str(output), "model")
    with publishing(home, parse_period(label, PeriodSettings()), keep_runs) as draft:
        draft.write("numbers", pa.table({"label": [label]}))
        if fail:
            raise OSError("disk full")
    return draft.opened()


def periods_in(output):
    return sorted(run.name[:7] for run in (output / "model/runs").iterdir())


def test_a_run_is_published_at_a_uri_with_spaces(spark, tmp_path):
    output = tmp_path / "my shop"
    publish(spark, f"file://{output}", "2024-01")
    pointer = json.loads((output / "model/latest.json").read_text())
    assert pointer["period"] == "2024-01"
    assert (output / "model" / pointer["run"] / "manifest.json").exists()
    assert open_latest(spark, output / "model").table("numbers").head().label == "2024-01"


def test_a_failed_run_leaves_nothing(spark, tmp_path):
    before = publish(spark, tmp_path, "2024-01")
    with pytest.raises(OSError, match="disk full"):
        publish(spark, tmp_path, "2024-02", fail=True)
    assert open_latest(spark, tmp_path / "model").path == before.path
    assert periods_in(tmp_path) == ["2024-01"]


def test_the_pointer_never_moves_back_and_old_runs_go(spark, tmp_path):
    for label in ("2024-01", "2024-02", "2024-03", "2024-04"):
        latest = publish(spark, tmp_path, label, keep_runs=2)
    assert periods_in(tmp_path) == ["2024-03", "2024-04"]
    earlier = publish(spark, tmp_path, "2023-12", keep_runs=2)
    assert open_latest(spark, tmp_path / "model").path == latest.path
    assert earlier.table("numbers").count() == 1


def test_a_newer_format_is_refused(spark, tmp_path):
    run = publish(spark, tmp_path, "2024-01")
    with open(f"{run.path}/manifest.json", "w") as manifest:
        json.dump(run.manifest | {"format_version": 99}, manifest)
    with pytest.raises(InputError, match=r"version 99.*Upgrade"):
        open_latest(spark, tmp_path / "model")


@pytest.mark.parametrize("output", ["{folder}/file/below", "nowhere://bucket/out"])
def test_an_output_that_cannot_be_written_is_named(spark, tmp_path, output):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"Cannot write to output\.path"):
        writable_folder(spark, output.format(folder=tmp_path), "model")
