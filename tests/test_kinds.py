"""`events.kind`: a carted item is not a viewed one."""

import pandas as pd
import pytest

from fire_spark.model import Fire
from recs_core import InputError, Settings, open_latest
from recs_core.app.job import run_period
from tests.support.frames import dataset, frame, lists, rows
from tests.support.logs import carts, saved
from tests.support.models import calls_of


@pytest.mark.slow
def test_carted_items_come_first_in_a_refit_an_update_and_a_loaded_model(spark, tmp_path):
    log = carts()
    settings = Settings(
        events=saved(log, tmp_path / "log.parquet")
        | {"time": "time", "kind": "kind", "seen": "kind = 'buy'"},
        ranker={"where": "kind = 'buy'", "baskets": False},
        output={"path": str(tmp_path), "save_model": True},
        history={"path": f"{tmp_path}/history"},
        fire={"rank": 4},
    )
    run_period(Fire, spark, settings, None)
    published = rows(open_latest(spark, tmp_path / "fire").table("recommendations"))
    last_carted = log[log.kind == "Cart"].groupby("user").item.last()
    assert (published.groupby("user").item.first() == last_carted).mean() > 0.9

    model = calls_of("fire").load(spark, tmp_path / "fire")
    pd.testing.assert_frame_equal(rows(model.recommendations()), published, atol=1e-5)
    model.close()

    visit = pd.DataFrame(
        {"user": 9000, "item": [1, 2, 3], "kind": ["view", "cart", "view"], "time": log.time.max()}
    )
    saved(visit, tmp_path / "log.parquet")
    run_period(Fire, spark, settings, None)
    run = open_latest(spark, tmp_path / "fire")
    assert run.manifest["update"]["kind"] == "update"
    assert lists(run.table("recommendations"))[9000][0] == 2


def test_kinds_ignore_case_and_keep_events_of_one_moment_apart(spark, tmp_path):
    kinds = ["View", "view ", "\uff56iew", "cart", None]  # The third has a full-width letter.
    log = pd.DataFrame({"user": 1, "item": 7, "time": "2024-01-01", "kind": kinds})
    data = dataset(spark, events=saved(log, tmp_path / "log.parquet") | {"time": "time", "kind": "kind"})
    with data.backend:
        assert (data.kinds, data.counts["events"]) == (("cart", "view"), 3)


def test_a_column_with_many_values_is_refused(spark):
    events = frame(spark, user=range(40), item=range(40))
    with pytest.raises(InputError, match=r"events\.kind has .* values or more, and the limit is 16"):
        calls_of("popular").fit(events, settings=Settings(events={"kind": "item"}))
