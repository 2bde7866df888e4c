"""Every rule at once, from the settings to the tables of every model, and again after a reload."""

import numpy as np
import pandas as pd
import pytest

import fire_spark
from dfm_spark import Codes
from recs_core import InputError, Settings, open_latest
from recs_core.app.job import run_period
from recs_eval.comparison import MAIN_MODELS
from tests.support.frames import frame, lists, rows
from tests.support.logs import saved, two_tastes
from tests.support.models import MODELS, QUICK, calls_of, every_model
from tests.support.rules import expected_list

USERS, ITEMS, NEW_ITEMS, TOP_N, SLOTS, CAP = 62, 48, range(40, 48), 7, 2, 2


def shop():
    """Even users like the first twenty items and the first four new ones. The last two users are new."""
    random, events = np.random.default_rng(0), two_tastes(USERS - 2)
    events["kind"] = random.choice(["view", "buy"], len(events))
    users = {"user": range(USERS), "country": random.choice(["UK", "FR", "JP", None], USERS)}
    items = {
        "item": range(ITEMS),
        "taste": np.repeat([0, 1, 0, 1], [20, 20, 4, 4]),
        "shelf": random.choice([*"abcd", None], ITEMS),
        "sold_in": random.choice(["UK", "FR | UK", "FR", None, None], ITEMS),
        "in_stock": random.random(ITEMS) > 0.1,
    }
    blocked = {"user": random.integers(USERS + 9, size=300), "item": random.integers(ITEMS + 9, size=300)}
    return events, *map(pd.DataFrame, (users, items, blocked))


def share_a_market(ours, theirs):
    return not (ours and theirs) or bool(set(ours.split(" | ")) & set(theirs.split(" | ")))


@pytest.mark.parametrize("name", every_model("fire"))
def test_lists_equal_scoring_everything_filtering_and_sorting(spark, tmp_path, name):
    events, users, items, blocked = shop()
    blocked.to_csv(tmp_path / "blocked.csv", index=False)
    rules = {"exclude_seen_days": 30, "active_days": 10, "max_per_category": CAP, "new_item_slots": SLOTS}
    settings = Settings(
        events=saved(events, tmp_path / "events.parquet")
        | {"time": "time", "seen": "kind = 'buy'", "weight": "1"},
        users=saved(users, tmp_path / "users.parquet") | {"market": "country", "categorical": ["country"]},
        items=saved(items, tmp_path / "items.parquet")
        | {"categorical": ["taste"], "category": "shelf", "market": "sold_in", "eligible": "in_stock"},
        output=rules
        | {"path": str(tmp_path), "top_n": TOP_N, "exclude": f"{tmp_path}/blocked.csv", "save_model": True},
        ranker={"enabled": False},
        fire={"rank": 2, "repeat_weight": 0.1},
        dfm={"bits": 16, "rounds": 1, "rerank": 0},
        **QUICK,
    )

    run_period(MODELS[name], spark, settings, None)

    run, model = open_latest(spark, tmp_path / name), calls_of(name).load(spark, tmp_path / name)
    published = rows(run.table("recommendations"))
    pairs = pd.merge(users[["user"]], items[["item"]], how="cross")
    scores = rows(model.score(frame(spark, pairs))).pivot(index="user", columns="item", values="score")
    age = (events.time.max() - events.time).dt.total_seconds() / 86_400
    hidden = pd.concat([events[(events.kind == "buy") & (age < 30)], blocked])
    assert set(published.user) == {*events.user[age < 10], USERS - 2, USERS - 1} != set(users.user)
    shelves = pd.factorize(items.shelf)[0]
    for user, found in lists(published).items():
        is_sold = items.sold_in.map(lambda sold_in, user=user: share_a_market(sold_in, users.country[user]))
        allowed = items.item[is_sold & items.in_stock & ~items.item.isin(hidden.item[hidden.user == user])]
        # Equal scores are taken in the list's own order. The kernels' tests check how ties fall.
        place = {item: n for n, item in enumerate(found)}
        ranked = sorted(allowed, key=lambda item: (-round(scores.loc[user, item], 5), place.get(item, TOP_N)))
        tastes = set(items.taste[events.item[events.user == user]])
        may_fill_a_slot = {
            "fire": items.taste.isin(tastes),
            "dfm": np.full(ITEMS, bool(tastes or users.country[user])),
        }.get(name, scores.loc[user] > 0)
        newcomers = [item for item in ranked if item in NEW_ITEMS and may_fill_a_slot[item]]
        assert found == expected_list(ranked, newcomers, TOP_N, shelves, CAP, SLOTS)
    assert published.item.isin(NEW_ITEMS).mean() > 0.15 or name not in (*MAIN_MODELS, "affinity")
    pd.testing.assert_frame_equal(rows(model.recommendations()), published, atol=1e-5)

    similar, fallback = rows(run.table("similar_items")), rows(run.table("fallback")).fillna({"market": ""})
    assert all(map(share_a_market, items.sold_in[similar.item], items.sold_in[similar.similar_item]))
    assert all(map(share_a_market, fallback.market, items.sold_in[fallback.item]))
    assert fallback.groupby("market").size().to_dict() == dict.fromkeys(["", "FR", "JP", "UK"], TOP_N)
    assert fallback.groupby(["market", items.shelf[fallback.item].to_numpy()]).size().max() == CAP

    baskets = frame(spark, basket=[*"aaabbbc"], item=[1, 2, 3, 21, 22, 99, 99], market=["JP"] * 7)
    found = lists(model.basket_recommendations(baskets))
    if name in (*MAIN_MODELS, "affinity"):
        assert [items.taste[found[basket][:3]].tolist() for basket in "ab"] == [[0] * 3, [1] * 3]
    assert found["c"] == fallback.item[fallback.market == "JP"].tolist()
    assert not {1, 2, 3} & set(found["a"])
    model.close()
    if name == "dfm":
        codes, user = Codes(run.path), published.user[0]
        assert codes.recommend(user)["item"].to_pylist()[:5] == lists(published)[user][:5]
        assert codes.recommend(market="JP")["item"].to_pylist() == found["c"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sold_in", "message"),
    [(["UK,FR", "UK"], "'UK,FR', which looks like several"), (["GB", "FR"], "No user shares")],
)
def test_markets_that_are_written_differently_are_refused(spark, sold_in, message):
    events, settings = frame(spark, user=[1], item=[1]), {"users": {"market": "m"}, "items": {"market": "m"}}
    tables = {"users": frame(spark, user=[1], m=["UK"]), "items": frame(spark, item=[1, 2], m=sold_in)}
    with pytest.raises(InputError, match=message):
        fire_spark.fit(events, settings, **tables)
