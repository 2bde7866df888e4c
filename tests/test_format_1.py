"""What format version 1 stored, from generated logs. The files in format_1*/ must never be written again."""

import shutil
from importlib import import_module
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import fire_spark
from dfm_spark import Codes
from recs_core import Settings, open_latest
from recs_core.app.job import run_period
from recs_core.history.commands import drop_input_batch
from recs_core.history.event_store import input_batch_name
from recs_core.pipeline.ingest import open_log
from recs_models.registry import MODELS
from tests.support.frames import frame, lists, rows
from tests.support.logs import saved


@pytest.mark.parametrize("name", ["fire", "dfm"])
def test_it_opens_whole_and_the_next_period_builds_on_it(spark, tmp_path, monkeypatch, name):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "format_1", tmp_path / "stored"))
    home = Path("out", name).resolve()
    old, model = open_latest(spark, home), import_module(f"{name}_spark").load(spark, home)

    assert {x: len(pd.read_parquet(f"{old.path}/{x}")) for x in old.manifest["rows"]} == old.manifest["rows"]
    published = rows(old.table("recommendations"))
    loaded = rows(model.recommendations())
    same = published.columns.difference(["because"])  # Only a strong link is a reason.
    pd.testing.assert_frame_equal(loaded[same], published[same], atol=1e-5)
    assert model.audiences(size=1).count() > 0
    model.close()
    if name == "dfm":
        assert Codes(home).recommend(1)["item"].to_pylist() == lists(published)[1]

    settings = old.manifest["settings"]
    delivery = pd.DataFrame({"user": [99], "item": [1], "time": pd.Timestamp("2024-05-01", tz="UTC")})
    settings["events"] |= saved(delivery, tmp_path / "delivery.parquet")
    for section in ("users", "items", "history", "output"):
        settings[section]["path"] = str(Path(settings[section]["path"]).resolve())
    run_period(MODELS[name], spark, Settings(**settings | {"guard": {"events": 0}}), None)

    new = open_latest(spark, home).manifest
    assert new["warm_start"] == Path(old.path).name
    assert new["input"]["events"] == old.manifest["input"]["events"] + 1

    [appended] = pd.read_parquet(
        next(Path("history/batches").glob("batch-20261226*/events"))
    ).appended.unique()
    drop_input_batch(spark, Settings(**settings), input_batch_name(int(appended)))
    assert [row.user for row in open_log(spark, Settings(**settings), None).usable.collect()] == [99]


def test_a_model_with_both_rankers_gives_the_lists_that_it_gave_when_it_was_saved(spark):
    folder = Path(__file__).parent / "format_1_ranked"
    model = fire_spark.load(spark, folder / "model")
    users, baskets = (pd.read_parquet(folder / f"{name}.parquet") for name in ("user_lists", "basket_lists"))
    starts = baskets.basket.unique()

    def to_pandas(table):
        """Pass the table through Arrow as the stored ones were, so that null reasons have the same type."""
        return pa.Table.from_pandas(rows(table)).to_pandas()

    found = model.recommendations(frame(spark, user=users.user))
    pd.testing.assert_frame_equal(to_pandas(found), users, atol=1e-5)
    found = model.basket_recommendations(frame(spark, basket=starts, item=starts))
    pd.testing.assert_frame_equal(to_pandas(found), baskets, atol=1e-5)
    model.close()
