"""An operator's slips and a machine's faults, as the command line meets them."""

import json
import socket
import sys
from functools import partial

import pytest
from pyspark.sql import DataFrameWriter

from recs_core import open_latest
from recs_core.app.cli import run_model
from recs_core.storage.location import Location
from recs_models.registry import MODELS


@pytest.fixture
def job(spark, tmp_path, capsys):
    """Runs a model's job on a small log of this shop, and returns its status and all that it says."""

    def run(*settings, shop="a", month=1):
        (tmp_path / "batches").mkdir(exist_ok=True)
        lines = [f"{shop}u{n % 4},{shop}i{n % 7},2024-0{month}-{n + 1}" for n in range(12)]
        (log := tmp_path / f"batches/{shop}.csv").write_text("\n".join(["user,item,time", *lines]))
        flags, status = ["--set", f"events.path={log}", "events.time=time", f"output.path={tmp_path}/out"], 0
        try:
            run_model(MODELS["popular"], [*flags, *settings])
        except SystemExit as stop:
            status = stop.code
        return status, "".join(capsys.readouterr())

    return run


@pytest.mark.slow
def test_foreign_files_stay_and_odd_paths_and_titles_do_no_harm(spark, job, tmp_path):
    output = tmp_path / "out [v2] {x}"
    foreign = [output / "popular/runs/trial/manifest.json", tmp_path / "items.csv"]
    foreign[0].parent.mkdir(parents=True)
    foreign[0].write_text("[]")
    foreign[1].write_text("item,title\n" + "".join(f"ai{n},Mug\x1b[2J\x07\n" for n in range(7)))
    settings = [f"output.path={output}", f"history.path={tmp_path}", "output.table=odd_lists"]
    for _ in range(2):
        status, said = job(*settings, f"items.path={foreign[1]}", "items.label=title")
    assert (status, "\x1b" in said, r"Mug\x1b[2J" in said) == (0, False, True)
    assert all(file.exists() for file in (*foreign, tmp_path / "batches/a.csv"))
    assert (
        spark.table("odd_lists").count()
        == open_latest(spark, output / "popular").manifest["rows"]["recommendations"]
    )
    assert "is no view of the runs in" in job("output.table=odd_lists")[1]


@pytest.mark.slow
def test_another_shop_takes_over_an_output_only_when_told_to(spark, job, tmp_path):
    job(month=2)
    status, said = job(shop="b")
    assert (status, "shares no user or item" in said) == (2, True)
    assert "--set guard.same_shop=false" in said
    assert job("guard.same_shop=false", shop="b")[0] == 0
    assert open_latest(spark, tmp_path / "out/popular").period == "2024-01"
    assert len(list(tmp_path.glob("out/popular/runs/*"))) == 1


@pytest.mark.parametrize(
    ("setting", "message", "remedy"),
    [
        ("output.table=my-lists", "underscores", "output.table = 'my_lists'"),
        ("events.item=user", "no user has a list", "guard.users=0"),
    ],
)
@pytest.mark.slow
def test_nothing_is_published_until_the_remedy_is_applied(job, tmp_path, setting, message, remedy):
    run = partial(job, setting, "events.where=user = 'au0'")
    status, said = run()
    assert (status, message in said, list(tmp_path.glob("out/*/runs/*"))) == (2, True, [])
    assert remedy in said
    assert run(remedy, "output.exclude_seen=" + str("table" not in setting).lower())[0] == 0


@pytest.mark.parametrize("content", ["", "{}", '{"name": "an app"}', "[1]"])
@pytest.mark.parametrize("file", ["latest.json", "runs/2024-01-20240201T000000-abcdef/manifest.json"])
def test_a_damaged_record_is_named_and_left_alone(job, tmp_path, file, content):
    (path := tmp_path / "out/popular" / file).parent.mkdir(parents=True)
    path.write_text(content)
    status, said = job()
    assert (status, f"{path} is damaged" in said, path.read_text()) == (2, True, content)


@pytest.mark.slow
@pytest.mark.parametrize("history", [[], ["history.path={}/history"]], ids=["run", "batch"])
def test_what_executors_wrote_to_a_disk_of_their_own_is_not_committed(job, tmp_path, monkeypatch, history):
    def elsewhere(writer, path):
        (Location.of(writer._spark, path) / "_SUCCESS").write_text("")
        writer.format("noop").save(mode="append")

    monkeypatch.setattr(DataFrameWriter, "parquet", elsewhere)
    status, said = job(*(setting.format(tmp_path) for setting in history))
    assert (status, "0 can be read back" in said, list(tmp_path.rglob("*.json"))) == (2, True, [])


@pytest.mark.slow
def test_a_full_disk_and_a_store_that_is_down_are_worth_a_retry(job, tmp_path):
    (tmp_path / "out/popular").mkdir(parents=True)
    (tmp_path / "out/popular/.latest.json.draft").symlink_to("/dev/full")
    status, said = job()
    assert (status, "A disk is full" in said) == (1, True)
    with socket.socket() as closed:  # It holds the port, and does not listen.
        closed.bind(("127.0.0.1", 0))
        store = f"hdfs://127.0.0.1:{closed.getsockname()[1]}"
        for settings in ([f"output.path={store}/out"], [f"items.path={store}/a", f"users.path={store}/b"]):
            status, said = job(*settings)
            assert (status, "cannot be reached" in said) == (1, True)


def test_the_outcome_says_how_a_job_ended_and_replaces_no_other_file(job, tmp_path, monkeypatch):
    def outcome(*settings, file=tmp_path / "outcome.json"):
        status, _ = job(*settings, "--outcome", str(file))
        return status, json.loads(file.read_text())

    status, said = outcome("output.topn=3")
    assert (status, said["state"], said["exit_status"], "top_n" in said["message"]) == (2, "failed", 2, True)
    monkeypatch.setattr("recs_core.app.cli.run_period", lambda *_: 0)
    assert outcome()[1]["state"] == "succeeded"
    monkeypatch.setattr("recs_core.app.cli.run_period", lambda *_: sys.exit(137))
    assert outcome()[1]["state"] == "running"
    (other := tmp_path / "other.json").write_text("[1]")
    assert outcome(file=other) == (2, [1])


def test_faulty_keys_and_missing_columns_are_reported_together(job):
    status, said = job("output.topn=3", "events.context=user", "events.item=product")
    assert status == 2
    assert all(x in said for x in ("3 faults", "'top_n'", 'events.context = ["user"]', "'product' names no"))


@pytest.mark.parametrize("source", ["events.sql=SELECT * FROM absent", "events.format=absent"])
def test_a_source_that_flags_name_is_never_replaced_by_the_generated_shop(spark, tmp_path, capsys, source):
    with pytest.raises(SystemExit, match="2"):
        run_model(MODELS["popular"], ["--set", source, f"output.path={tmp_path}"])
    assert ("absent" in capsys.readouterr().err, list(tmp_path.iterdir())) == (True, [])


@pytest.mark.slow
def test_the_list_of_deliveries_names_their_files(job, tmp_path):
    settings = [f"events.path={tmp_path}/batches/*.csv", f"history.path={tmp_path}/history"]
    job(*settings)
    assert "*.csv: a.csv" in job(*settings, "--list-deliveries")[1]
