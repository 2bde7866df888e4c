"""Ingest, fit and recommend, each by itself and each from the stored result of the one before."""

import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pandas as pd
import pytest

import fire_spark
from dfm_spark.model import Dfm
from fire_spark.model import Fire
from recs_core import InputError, Settings
from recs_core.console import StepTimer
from recs_core.dataset.opening import open_inputs
from recs_core.history.event_store import open_event_store
from recs_core.pipeline.fit import fit, fit_basket_ranker
from recs_core.pipeline.ingest import check_events, ingest, read_dataset
from recs_core.pipeline.recommend import recommend
from recs_core.pipeline.storing import load_model, save_model
from recs_core.spark.backend import Backend
from tests.support.frames import events_of, frame, lists, rows
from tests.support.logs import saved, two_tastes, walks


@pytest.fixture(scope="module")
def shop(spark, tmp_path_factory):
    """A ranked FIRE, fitted on a dataset that was loaded from the history alone."""
    folder = tmp_path_factory.mktemp("verbs")
    log = walks()
    users = pd.DataFrame({"user": range(500), "country": ["UK", "FR"] * 250})
    items = pd.DataFrame({"item": range(300), "sold_in": ["UK", None, None] * 100})
    settings = Settings(
        events=saved(log, folder / "events.parquet") | {"time": "time"},
        users=saved(users, folder / "users.parquet") | {"categorical": ["country"], "market": "country"},
        items=saved(items, folder / "items.parquet") | {"market": "sold_in"},
        history={"path": f"{folder}/history"},
        output={
            "top_n": 5,
            "exclude": saved(pd.DataFrame({"user": [0], "item": [101]}), folder / "no.parquet"),
        },
        fire={"rank": 4},
    )
    timer = StepTimer(spark)
    with Backend(spark) as backend:
        with open_event_store(spark, settings, timer) as history:
            ingested = ingest(open_inputs(spark, settings, None), settings, backend, timer, history=history)
            ingested_events = events_of(ingested)
        saved(log[:1], folder / "events.parquet")
        data = read_dataset(settings, None, backend, timer)
        fitted = fit_basket_ranker(fit(Fire, data), data)
        yield SimpleNamespace(**locals())


def test_the_history_gives_back_what_was_ingested(shop):
    assert events_of(shop.data) == shop.ingested_events
    assert shop.data.catalogue.index == shop.ingested.catalogue.index


def test_a_loaded_model_and_the_same_events_give_the_same_lists(spark, shop, monkeypatch):
    assert shop.fitted.ranker
    assert shop.fitted.model.catalogue.index != shop.data.catalogue.index
    monkeypatch.setattr(Fire, "fit", None)  # Neither saving nor recommending may fit.
    save_model(shop.fitted, shop.folder / "saved")
    loaded = load_model(Fire, shop.backend, shop.folder / "saved")
    assert loaded.basket_ranker

    found = rows(recommend(loaded, check_events(frame(spark, shop.log), loaded.settings)))

    expected = rows(recommend(shop.fitted))
    expected = expected[expected.user.isin(shop.log.user)].reset_index(drop=True)
    pd.testing.assert_frame_equal(found, expected, atol=1e-5)


def test_any_users_events_give_lists_that_follow_them_and_obey_the_rules(spark, shop):
    now = shop.log.time.max() + pd.Timedelta(hours=1)
    events = pd.DataFrame({"user": [0, 1, 9000, 9000, 9001], "item": [100, 200, 50, 7777, 7777], "time": now})
    model = fire_spark.FireModel(replace(shop.fitted))

    found = lists(model.recommendations(events=frame(spark, events)))

    assert {user: len(items) for user, items in found.items()} == {0: 5, 1: 5, 9000: 5, 9001: 5}
    for user, latest_item in {0: 100, 1: 200, 9000: 50}.items():
        assert 0 < found[user][0] - latest_item < 6
        assert latest_item not in found[user]
    assert 101 not in found[0]
    assert all(item % 3 for item in found[1])  # User 1 is in France.
    with pytest.raises(InputError, match="only one of"):
        model.recommendations(frame(spark, user=[0]), events=frame(spark, events))


@pytest.mark.slow
def test_dfm_folds_in_a_user_whom_it_never_met(spark, tmp_path, backend):
    settings = Settings(
        events=saved(two_tastes(), tmp_path / "log.parquet"),
        output={"top_n": 3},
        dfm={"bits": 8, "rounds": 1, "scale": 0.1, "confidence": 5, "penalty": 0},
    )
    fitted = fit(Dfm, read_dataset(settings, None, backend, StepTimer(spark)))
    events = frame(spark, user=[900] * 4 + [901] * 4, item=[1, 2, 3, 4, 21, 22, 23, 24])
    found = lists(recommend(fitted, check_events(events, settings)))
    assert {user: {item // 20 for item in items} for user, items in found.items()} == {900: {0}, 901: {1}}


def test_dfms_sessions_do_not_shrink_fires_blocks():
    settings = Settings(events={"time": "time"}, dfm={"session": 3})
    assert Dfm.block_rows(settings) < Fire.block_rows(settings) == Fire.block_rows(Settings())


@pytest.mark.parametrize(("package", "other"), [("fire_spark", "dfm_spark"), ("dfm_spark", "fire_spark")])
def test_a_models_job_does_not_import_the_other_model(package, other):
    program = f"import sys, {package}.job, recs_core; recs_core.Settings(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert package in modules
    assert other not in modules
