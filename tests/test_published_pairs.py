"""What similar items, bought together and reasons must not show, from a fit to a reloaded model."""

import json
from types import SimpleNamespace

import pandas as pd
import pytest

from recs_core import Settings
from tests.support.frames import frame, lists, rows
from tests.support.logs import two_tastes, walks
from tests.support.models import calls_of

pytestmark = pytest.mark.slow

TOP_N = 5
NOW = pd.Timestamp("2024-03-30", tz="UTC")
# Items beyond those of `walks`. Each is in orders with the next item.
ONE_USER, TWO_USERS, MANY_ORDERS, POPULAR, SEPARATE_ORDERS, THREE_USERS, REFUNDED = range(1000, 1014, 2)
TWIN = ONE_USER + 100  # Has no events, and the features of ONE_USER.


def orders_of(users, *items, days_ago=0, weight=1):
    time = NOW - pd.Timedelta(days=days_ago)
    return [
        {"user": user, "item": item, "time": time, "weight": weight, "order": f"{user} {days_ago}"}
        for user in users
        for item in items
    ]


def special_orders():
    lines = orders_of([600], ONE_USER, ONE_USER + 1)
    lines += orders_of([601, 602], TWO_USERS, TWO_USERS + 1)
    lines += orders_of([603], TWO_USERS)
    for days_ago in range(5):
        lines += orders_of([604], MANY_ORDERS, MANY_ORDERS + 1, days_ago=days_ago)
    lines += orders_of([605], MANY_ORDERS)
    lines += orders_of(range(610, 615), POPULAR) + orders_of(range(614, 619), POPULAR + 1)
    lines += orders_of(range(620, 624), SEPARATE_ORDERS)
    lines += orders_of([620], SEPARATE_ORDERS + 1) + orders_of([621, 622], SEPARATE_ORDERS + 1, days_ago=1)
    lines += orders_of(range(630, 633), THREE_USERS, THREE_USERS + 1) + orders_of([633], THREE_USERS)
    # The ranker learns from `walks` to list what follows an item, so the next item must also come later.
    lines += orders_of(range(640, 645), REFUNDED, days_ago=1)
    lines += orders_of(range(640, 645), REFUNDED, REFUNDED + 1)
    # User 645 keeps the item, and user 646 views it, buys it and sends it back.
    lines += orders_of([645, 646], REFUNDED, days_ago=2)
    lines += orders_of([646], REFUNDED, days_ago=3, weight=0.1) + orders_of([646], REFUNDED, weight=-1)
    return pd.DataFrame(lines)


@pytest.fixture(scope="module", params=["fire", "fire without the ranker", "dfm"])
def shop(request, spark, tmp_path_factory):
    name = request.param.split()[0]
    is_ranked = request.param == "fire"
    usual = walks().assign(weight=1, order=lambda events: events.index.astype(str))
    events = pd.concat([usual, special_orders()], ignore_index=True)
    settings = Settings(
        events={"time": "time", "weight": "weight", "basket": "order"},
        items={"categorical": ["brand"]},
        output={"top_n": TOP_N},
        ranker={"enabled": is_ranked, "baskets": False},
        fire={"rank": 8},
        dfm={"bits": 16, "rounds": 1, "scale": 0.05, "confidence": 5, "penalty": 0},
    )
    items = frame(spark, item=[ONE_USER, TWIN], brand=["acme", "acme"])
    model = calls_of(name).fit(frame(spark, events), settings, items=items)
    folder = tmp_path_factory.mktemp("pairs") / "saved"
    model.save(folder)
    assert json.loads((folder / "manifest.json").read_text())["ranker"]["used"] == is_ranked
    loaded = calls_of(name).load(spark, folder)
    yield SimpleNamespace(name=name, events=events, model=model, loaded=loaded)
    model.close()
    loaded.close()


def pairs_of(table, first, second):
    return set(zip(table[first], table[second], strict=True))


def supported(events, *keys):
    """Return the pairs of items that three users kept, with the same values of `keys`."""
    kept = events[events.groupby(["user", "item"]).weight.transform("sum") > 0]
    users = kept.merge(kept, on=["user", *keys]).groupby(["item_x", "item_y"]).user.nunique()
    return set(users.index[users >= 3])


def test_bought_together_has_the_pairs_in_orders_of_three_users(shop):
    found = pairs_of(rows(shop.model.bought_together()), "item", "other_item")
    assert found == {(item, other) for item, other in supported(shop.events, "order") if item != other}
    assert (THREE_USERS, THREE_USERS + 1) in found


def test_similar_items_are_supported_or_alike_in_features_and_trending_items_fill_the_lists(shop):
    similar = rows(shop.model.similar_items())
    scored = pairs_of(similar[similar.score != 0], "item", "similar_item")
    assert scored - supported(shop.events) == {(ONE_USER, TWIN), (TWIN, ONE_USER)}
    found = lists(similar)
    assert found[THREE_USERS][0] == THREE_USERS + 1
    assert {len(set(others)) for others in found.values()} == {TOP_N}
    assert found[ONE_USER + 1] == found[TWO_USERS] == found[MANY_ORDERS]


def test_a_loaded_model_has_the_same_tables(shop):
    for table in ("similar_items", "bought_together", "recommendations"):
        before, after = (rows(getattr(model, table)()) for model in (shop.model, shop.loaded))
        pd.testing.assert_frame_equal(after, before, atol=1e-5)


@pytest.mark.parametrize("shop", ["fire", "fire without the ranker"], indirect=True)
def test_reasons_are_supported_and_never_sent_back(spark, shop):
    folded_in = shop.loaded.recommendations(events=frame(spark, shop.events))
    for table in (shop.model.recommendations(), folded_in):
        reasons = rows(table).dropna(subset="because")
        assert pairs_of(reasons, "because", "item") - supported(shop.events) <= {(ONE_USER, TWIN)}
        assert set(reasons.user[reasons.because == REFUNDED]) == {645}


def test_a_low_rating_is_no_reason_and_a_basket_has_no_ratings(spark, tmp_path):
    events = two_tastes().drop_duplicates(["user", "item"])
    events = events.assign(rating=(events.item % 2).map({0: 1, 1: 5}))
    settings = {
        "events": {"time": "time", "weight": "rating"},
        "output": {"min_because_strength": 0},
        "ranker": {"enabled": False},
    }
    model = calls_of("fire").fit(frame(spark, events), settings)
    model.save(tmp_path / "saved")
    loaded = calls_of("fire").load(spark, tmp_path / "saved")
    for table in (model.recommendations(), loaded.recommendations(events=frame(spark, events))):
        assert set(rows(table).because.dropna() % 2) == {1}
    assert set(rows(model.basket_recommendations(frame(spark, basket=[1], item=[2]))).because.dropna()) == {2}
    model.close()
    loaded.close()


def test_two_seeds_give_fire_the_same_similar_items(spark):
    tables = []
    for seed in (1, 2):
        settings = {
            "seed": seed,
            "events": {"time": "time"},
            "fire": {"rank": 8},
            "ranker": {"enabled": False},
        }
        model = calls_of("fire").fit(frame(spark, walks()), settings)
        tables.append(rows(model.similar_items()))
        model.close()
    pd.testing.assert_frame_equal(*tables)
