"""Boosts, variety, reasons, rest, bought together, audiences and health, from the settings to the tables."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import fire_spark
from recs_core import InputError, Settings, open_latest
from recs_core.app.cli import run_model
from recs_models.registry import MODELS
from tests.support.frames import frame, lists, rows
from tests.support.logs import orders, saved, two_tastes, walks
from tests.support.models import QUICK, calls_of, every_model

SIZE, POSTAGE = 6, 0


@pytest.fixture(scope="module", params=every_model("fire"))
def shop(request, spark):
    events = orders()
    items = pd.DataFrame({"item": range(40), "shelf": np.arange(40) % 4, "margin": np.arange(40) == 39})
    settings = Settings(
        events={"time": "time", "basket": "order", "weight": "1"},
        items={"eligible": f"item != {POSTAGE}", "boost": "IF(margin, 1000, NULL)", "category": "shelf"},
        output={"top_n": 5, "max_per_category": 2, "exclude_seen_days": 10_000},
        fire={"rank": 2},
        **QUICK,
    )
    model = calls_of(request.param).fit(frame(spark, events), settings, items=frame(spark, items))
    yield request.param, events, model, rows(model.recommendations())
    model.close()


def test_a_boost_multiplies_the_score_inside_the_cap(spark, shop):
    name, events, model, found = shop
    pairs = pd.merge(events[["user"]].drop_duplicates(), pd.DataFrame({"item": range(1, 40)}), how="cross")
    scores = rows(model.score(frame(spark, pairs))).merge(events, how="left").query("time.isna()")
    best = found[found["rank"] == 1].set_index("user")
    np.testing.assert_allclose(best.score, scores.groupby("user").score.max()[best.index], rtol=1e-3)
    may_have = (best.index % 2 == 1) & ~best.index.isin(events.user[events.item == 39])
    assert (best.item[may_have] == 39).mean() > 0.8 or name in ("bias", "repeats", "ease", "als")
    assert found.groupby(["user", found.item % 4]).size().max() == 2


def test_bought_together_finds_each_items_partner_and_only_items_that_shared_an_order(shop):
    _, _, model, _ = shop
    table = rows(model.bought_together())
    assert [*table] == ["item", "other_item", "rank", "score"]
    assert all(others[0] == item ^ 1 for item, others in lists(table).items() if item != POSTAGE ^ 1)
    assert ((table.item // 20 == table.other_item // 20) & (table.other_item != POSTAGE)).all()
    assert table.score[table["rank"] == 1].median() == pytest.approx(0.8, abs=0.15)


@pytest.mark.slow
def test_audiences_obey_the_rules_and_survive_a_save(spark, shop, tmp_path):
    name, events, model, _ = shop
    table = rows(model.audiences(size=SIZE))
    assert table.groupby("item").user.nunique().to_dict() == dict.fromkeys(range(1, 40), SIZE)
    assert table.merge(events).empty
    assert (table.groupby("item").score.diff().dropna() <= 0).all()
    assert (table.item // 20 == table.user % 2).mean() > 0.65 or name not in ("fire", "dfm", "knn")
    model.save(tmp_path / "saved")
    loaded = calls_of(name).load(spark, tmp_path / "saved")
    given = lists(loaded.audiences(frame(spark, item=[POSTAGE, 7, 99]), size=SIZE))
    assert given == {7: lists(table)[7]}
    assert loaded.bought_together().count() == model.bought_together().count()
    loaded.close()


@pytest.mark.parametrize("shop", ["fire"], indirect=True)
def test_a_reason_is_eligible_and_strong_enough(shop):
    *_, found = shop
    assert 0 < found.because.notna().mean() < 1
    assert (found.because.isna() == found.because_strength.isna()).all()
    assert found.because_strength.dropna().between(0.2, 1).all()
    assert POSTAGE not in set(found.because)


@pytest.mark.slow
def test_variety_spreads_the_lists_and_keeps_like_items_apart(spark):
    best_sellers = walks(seed=1)[::3].assign(item=lambda x: x.item % 15 * 20)
    events = pd.concat([walks(), best_sellers], ignore_index=True)

    def measures(variety):
        settings = {"events": {"time": "time"}, "output": {"top_n": 6, "variety": variety}}
        model = fire_spark.fit(frame(spark, events), settings)
        found = rows(model.recommendations())
        assert found.groupby("user").item.nunique().eq(6).all()
        model.close()
        neighbours = found.sort_values(["user", "item"]).groupby("user").item.diff() == 1
        return np.array([found.item.value_counts()[:15].sum(), neighbours.sum()])

    assert (measures(0.8) < 0.8 * measures(0)).all()


@pytest.mark.slow
@pytest.mark.parametrize("package", ["fire", "dfm"])
def test_a_basket_is_continued_from_its_latest_item_also_after_a_save(spark, tmp_path, package):
    sessions = walks(users=1500).assign(time=lambda x: x.time.min() + pd.to_timedelta(x.index, unit="min"))
    model = calls_of(package).fit(frame(spark, sessions), {"events": {"time": "time"}})
    starts = np.arange(0, 140, 5)
    both = {"basket": [*starts, *starts], "item": [*starts, *(starts + 150)]}

    def share_after(model, first, second):
        baskets = frame(spark, both | {"position": [first] * len(starts) + [second] * len(starts)})
        found = lists(model.basket_recommendations(baskets))
        return np.mean([150 < found[start][0] - start < 155 for start in starts])

    assert share_after(model, "9", "10") > 0.75 > 0.25 > share_after(model, 2, 1)
    model.save(tmp_path / "saved")
    assert (tmp_path / "saved/model/basket_ranker_signals").exists()
    loaded = calls_of(package).load(spark, tmp_path / "saved")
    assert share_after(loaded, 1, 2) == share_after(model, 1, 2)
    for each in (model, loaded):
        each.close()


def test_a_negative_boost_is_refused(spark):
    tables = {"events": frame(spark, user=[1], item=[1]), "items": frame(spark, item=[1], margin=[-3])}
    with pytest.raises(InputError, match="The item 1 has the boost -2"):
        fire_spark.fit(settings={"items": {"boost": "1 + margin"}}, **tables)


@pytest.fixture
def monthly(spark, tmp_path):
    events = saved(two_tastes(), tmp_path / "log.parquet")["path"]
    flags = [
        "--set",
        f"events.path={events}",
        "events.time=time",
        f"output.path={tmp_path}",
        "output.top_n=3",
    ]

    def run(period, *settings):
        partial(run_model, MODELS["popular"])([*flags, *settings, "--period", period])
        latest = open_latest(spark, tmp_path / "popular")
        return latest, rows(latest.table("recommendations"))[["user", "item"]]

    return run


@pytest.mark.slow
def test_what_earlier_periods_recommended_rests_and_a_rerun_is_the_same(monthly):
    rest = ["output.rest_periods=2", "output.keep_runs=1"]
    january, february, march, april = (monthly(f"2024-0{month}", *rest)[1] for month in (1, 2, 3, 4))
    assert [len(april.merge(x)) > 0 for x in (january, february, march)] == [True, False, False]
    assert february.merge(january).empty
    assert len(april) == 3 * 120
    pd.testing.assert_frame_equal(monthly("2024-04", *rest)[1], april)


@pytest.mark.slow
def test_a_run_measures_the_previous_lists_against_the_events_since(monthly, tmp_path):
    (first, old), (second, new) = monthly("2024-02"), monthly("2024-03")
    firsts = two_tastes().sort_values("time").drop_duplicates(["user", "item"])
    since = firsts[(firsts.time.dt.month == 3) & firsts.user.isin(old.user)]
    health = second.manifest["health"]
    assert (first.manifest["health"]["hit_rate"], health["users"]) == (None, since.user.nunique())
    assert health["hit_rate"] == pytest.approx(since.merge(old).user.nunique() / since.user.nunique())
    assert health["churn"] == pytest.approx(1 - len(new.merge(old)) / new.user.isin(old.user).sum())
    assert health["coverage"] == new.item.nunique() / 40
    again = monthly("2024-03")[0]
    assert again.manifest["health_history"] == [first.manifest["health"], health]
    page = (tmp_path / again.path / "health.html").read_text()
    assert (page.count("<svg"), page.count("<circle")) == (3, 4)
