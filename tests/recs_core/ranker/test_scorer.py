"""Ranked lists under every rule, from the job to a reloaded model."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from recs_core import Settings, open_latest
from recs_core.app.job import run_period
from recs_models.registry import MODELS
from tests.support.frames import frame, lists, rows
from tests.support.logs import saved, walks
from tests.support.models import calls_of
from tests.support.rules import extended

USERS, ITEMS, NEW_ITEMS, TOP_N, CAP = 502, 306, range(300, 306), 8, 3


@pytest.fixture(scope="module", params=["fire", pytest.param("dfm", marks=pytest.mark.slow)])
def shop(request, spark, tmp_path_factory):
    folder, random, name = tmp_path_factory.mktemp("ranked"), np.random.default_rng(0), request.param
    events, users = walks(), pd.DataFrame({"user": range(USERS), "country": ["UK", "FR"] * (USERS // 2)})
    items = pd.DataFrame(
        {"item": range(ITEMS), "shelf": np.arange(ITEMS) % 6, "margin": random.random(ITEMS)}
    )
    items["in_stock"] = (random.random(ITEMS) > 0.1) | items.item.isin(NEW_ITEMS)
    items["sold_in"] = np.where(items.item % 10 == 9, "UK", None)
    blocked = events.groupby("user", as_index=False).item.last().eval("item = item + 2")[::5]
    rules = {"top_n": TOP_N, "max_per_category": CAP, "new_item_slots": 1}
    settings = Settings(
        events=saved(events, folder / "events.parquet") | {"time": "time"},
        users=saved(users, folder / "users.parquet") | {"market": "country"},
        items=saved(items, folder / "items.parquet")
        | {"categorical": ["shelf"], "category": "shelf", "market": "sold_in", "eligible": "in_stock"},
        output=rules
        | {"path": str(folder), "save_model": True, "exclude": saved(blocked, folder / "blocked.parquet")},
        history={"path": f"{folder}/history"},
        ranker={"signals": ["margin"]},
        fire={"rank": 8},
        dfm={"bits": 16, "rounds": 1, "scale": 0.05, "confidence": 5, "penalty": 0},
    )
    run_period(MODELS[name], spark, settings, None)
    run, model = open_latest(spark, folder / name), calls_of(name).load(spark, folder / name)
    hidden, published = pd.concat([events, blocked]), rows(run.table("recommendations"))

    def allowed(user):
        is_sold = items.sold_in.isna() | (users.country[user] == "UK")
        return items.item[is_sold & items.in_stock & ~items.item.isin(hidden.item[hidden.user == user])]

    yield SimpleNamespace(**locals())
    model.close()


def test_the_ranker_learns_what_comes_next_and_the_manifest_has_both_figures(shop):
    report = shop.run.manifest["ranker"]
    assert report["used"]
    assert report["ndcg"] > 1.1 * report["fixed_ndcg"] > 0
    assert max(report["worth"], key=report["worth"].get) == "sequence"
    assert "columns" in report["worth"]
    first, latest = shop.published.groupby("user").item.first(), shop.events.groupby("user").item.last()
    assert (first - latest).dropna().between(1, 4).mean() > 0.7


def test_lists_are_full_and_obey_every_rule(shop):
    found = lists(shop.published)
    assert set(found) == set(range(USERS))
    for user, items in found.items():
        assert len(set(items) & set(shop.allowed(user))) == TOP_N
        assert np.bincount(shop.items.shelf[items]).max() <= CAP
    assert np.mean([items[-1] in NEW_ITEMS for items in found.values()]) > 0.4


def test_sorting_the_scores_of_all_items_gives_the_list(spark, shop):
    pairs = pd.merge(shop.users[["user"]][::10], shop.items[["item"]], how="cross")
    scores = rows(shop.model.score(frame(spark, pairs)))
    both = scores.merge(shop.published, on=["user", "item"])
    np.testing.assert_allclose(both.score_x, both.score_y, rtol=1e-4)
    found = lists(shop.published)
    for user, own in scores.groupby("user"):
        ranked = own[own.item.isin(shop.allowed(user))].sort_values("score", ascending=False).item
        assert found[user][:-1] == extended([], ranked, TOP_N - 1, shop.items.shelf, CAP)


def test_the_columns_stay_and_a_reason_is_an_item_of_the_user(shop):
    own = {"fire": ["source", "because", "because_strength"], "dfm": ["code_score"]}[shop.name]
    assert [*shop.published] == ["user", "item", "rank", "score", *own]
    if shop.name == "fire":
        explained = shop.published.dropna(subset="because")
        had = set(zip(shop.events.user, shop.events.item, strict=True))
        assert set(zip(explained.user, explained.because, strict=True)) <= had
        assert (shop.published.source[shop.published["rank"] == 1] == "history").mean() > 0.9
        assert set(shop.published.source[shop.published.user >= 500]) <= {"trend", "item_features"}


def test_a_loaded_model_gives_the_published_lists_and_a_stranger_the_fallback(spark, shop):
    pd.testing.assert_frame_equal(rows(shop.model.recommendations()), shop.published, atol=1e-5)
    fallback = rows(shop.run.table("fallback"))
    stranger = lists(shop.model.recommendations(frame(spark, user=[9999])))[9999]
    assert stranger[:-1] == fallback.item[fallback.market.isna()].tolist()[:-1]


def test_a_basket_gets_what_follows_its_items(spark, shop):
    starts = np.arange(0, 290, 10)
    found = lists(shop.model.basket_recommendations(frame(spark, basket=starts, item=starts)))
    assert all(start not in found[start] for start in starts)
    assert np.mean([0 < found[start][0] - start < 5 for start in starts]) > 0.7


@pytest.mark.slow
def test_the_same_input_gives_the_same_lists(spark, shop):
    half_of_the_events = shop.events.sample(frac=0.5, random_state=0)  # The history has the rest.
    saved(half_of_the_events, shop.folder / "events.parquet")
    run_period(MODELS[shop.name], spark, shop.settings, None)
    again = open_latest(spark, shop.folder / shop.name)
    assert again.path != shop.run.path
    pd.testing.assert_frame_equal(rows(again.table("recommendations")), shop.published, check_exact=True)
