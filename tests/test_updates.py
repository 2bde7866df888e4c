"""With a history, a run updates the latest run where it can, and its carried lists obey every rule."""

import re
from importlib import import_module

import numpy as np
import pandas as pd
import pytest

from tests.support.nights import Nights

pytestmark = pytest.mark.slow

BOTH = pytest.mark.parametrize("model", ["fire", "dfm"])
CARRY_ALL = ["update.min_users=0", "update.max_loss=1"]  # Only a rule or a new event remakes a list.


def wide_log(start="2024-01-12", days=55, count=9000, seed=0, users=600, items=80):
    """A log that is large enough for the ranker, and ends on 6 March. Even users choose even items."""
    random = np.random.default_rng(seed)
    user = random.integers(users, size=count)
    item = 2 * (items // 2 * random.random(count) ** 2).astype(int) + user % 2
    seconds = np.sort(random.integers(days * 86_400, size=count))
    times = pd.Timestamp(start) + pd.to_timedelta(seconds, unit="s")
    return pd.DataFrame({"user": map("u{}".format, user), "item": map("i{}".format, item), "time": times})


def night(day, **options):
    return wide_log(f"2024-03-{day:02}", days=1, count=60, seed=day, **options)


def launches():
    """Each week a new item sells to even users for five days, which teaches the ranker what one is worth."""
    days = pd.date_range("2024-01-14", "2024-02-25", freq="7D")
    weeks = [
        wide_log(day, days=5, count=400, seed=week, items=2)
        .query("item == 'i0'")
        .assign(item=f"i{100 + 2 * week}")
        for week, day in enumerate(days)
    ]
    return pd.concat(weeks)


def events_of(users, items, time="2024-03-07 12:00"):
    return pd.MultiIndex.from_product([users, items], names=["user", "item"]).to_frame().assign(time=time)


@pytest.fixture
def nights(spark, tmp_path, capsys, model):
    shop = Nights(tmp_path, capsys, model).with_history()
    shop.settings += [*CARRY_ALL, "dfm.bits=16", "dfm.rounds=1", "output.top_n=5", "guard.events=0"]
    return shop


@pytest.fixture
def model():
    return "fire"


@pytest.fixture
def blended(nights):
    nights.settings.append("ranker.enabled=false")
    return nights


def lists_of(nights):
    rows = nights.table().sort_values("rank").astype(str)
    return {user: own.to_numpy().tolist() for user, own in rows.groupby("user")}


def update(nights, *flags, events=None):
    """Run a night that must be an update, and return the users whose list has changed."""
    old = lists_of(nights)
    nights.publish(*flags, events=events)
    report = nights.manifest["update"]
    assert report["kind"] == "update", report
    new = lists_of(nights)
    assert report["lists_made"] + report["lists_carried"] == len(new)
    assert not nights.table().duplicated(["user", "rank"]).any()
    differing = {user for user in old.keys() | new.keys() if old.get(user) != new.get(user)}
    assert set(nights.table("changed").user) == differing
    return differing


def all_tables(nights):
    names = nights.manifest["rows"].keys() - {"changed"}
    return {name: sorted(map(repr, nights.table(name).to_dict("records"))) for name in names}


def graph_of(nights, table, indices, values):
    """Return a stored graph as a dense matrix whose rows and columns are in the order of the items' ids."""
    order = np.argsort(nights.table("model/items").item.to_numpy())
    rows = nights.table(table)
    matrix = np.zeros((len(order), len(order)))
    for row, (columns, weights) in enumerate(zip(rows[indices], rows[values], strict=True)):
        matrix[row, columns] = weights
    return matrix[np.ix_(order, order)]


def by_item(nights, table):
    return nights.table(table).set_index(nights.table("model/items").item).sort_index()


@BOTH
def test_a_night_remakes_the_lists_of_acting_users_and_carries_the_rest(nights):
    first_log = pd.concat([wide_log(), launches()])
    nights.publish(events=first_log)
    assert nights.manifest["update"] == {
        "kind": "refit",
        "reason": "there is no earlier run",
        "lists_made": 600,
        "lists_carried": 0,
    }
    assert nights.manifest["ranker"]["used"]

    hit = events_of([f"u{n}" for n in range(0, 80, 2)] + ["newcomer"], ["a new item"])
    events = pd.concat([night(7), hit])
    assert update(nights, events=events) == set(events.user)
    assert nights.manifest["update"]["lists_made"] == events.user.nunique()
    assert "is updated" in nights.said
    assert "carried over" in nights.said
    assert "a new item" in set(nights.table().item)
    partners = nights.table("similar_items").query("item == 'a new item' and score > 0").similar_item
    assert len(partners) == 5
    assert all(int(item[1:]) % 2 == 0 for item in partners)
    assert nights.table().merge(pd.concat([first_log, events]), on=["user", "item"]).empty

    tables = all_tables(nights)
    assert update(nights) == set()
    assert all_tables(nights) == tables


@BOTH
def test_a_rerun_after_a_refit_gives_the_same_tables(blended):
    blended.publish("output.audience_size=3", events=wide_log())
    tables = all_tables(blended)
    assert update(blended, "output.audience_size=3") == set()
    assert all_tables(blended) == tables


def test_updated_sums_and_counts_equal_those_of_a_refit(nights, monkeypatch):
    monkeypatch.setattr("recs_core.night.checking._SAMPLED_USERS", 50)
    blocked = nights.write(events_of(["u1", "u2", "u599", "nobody"], ["i1", "i2", "none"]), "blocked.csv")
    nights.settings += [f"output.exclude.path={blocked}", "events.weight=weight"]
    nights.publish(events=wide_log().assign(weight=1))
    late = wide_log("2024-02-10", days=1, count=20, seed=1)
    refunds = wide_log().tail(5).assign(time="2024-03-08 01:00", weight=-1)
    for events in (
        pd.concat([night(7, items=90), late]).assign(weight=2),
        pd.concat([night(8, users=650).assign(weight=1), refunds]),
    ):
        update(nights, events=events.astype({"time": "datetime64[s]"}))
    assert nights.manifest["update"]["lists_carried"] > 500

    def stored():
        items, signals = by_item(nights, "model/items"), by_item(nights, "model/ranker_totals")
        manifest = nights.manifest
        arrays = {
            "G": graph_of(nights, "model/items", "neighbours", "weights"),
            "follows": graph_of(nights, "model/ranker_follows", "indices", "values"),
            "near": graph_of(nights, "model/ranker_near", "indices", "values"),
            "degree": items.degree,
            "trend": items.trend,
            "sums": np.stack(signals.sums),
        }
        counts = nights.table("model/user_counts").sort_values("user").to_dict("records")
        guard = {key: manifest["guard"][key] for key in ("last_week", "served", "table_rows", "first_event")}
        return arrays, [counts, guard, manifest["input"], manifest["checkpoint"]["by_day"]]

    updated_arrays, updated_counts = stored()
    nights.publish("--refit")
    assert nights.manifest["update"]["reason"] == "--refit was given"
    arrays, counts = stored()
    assert updated_counts == counts
    for name, array in arrays.items():
        np.testing.assert_allclose(updated_arrays[name], array, rtol=1e-3, atol=1e-4, err_msg=name)


@BOTH
def test_every_rule_holds_in_carried_lists(blended, monkeypatch):
    monkeypatch.setattr("recs_core.night.checking._SAMPLED_USERS", 50)
    items = pd.DataFrame({"item": [f"i{n}" for n in range(80)], "stock": 1, "market": "UK|FR"})
    users = pd.DataFrame({"user": [f"u{n}" for n in range(601)], "market": ["UK", "UK", "FR"] * 200 + ["FR"]})
    blocked = pd.DataFrame({"user": ["u0"], "item": ["i79"]})

    def write_tables():
        tables = {"items": items, "users": users, "output.exclude": blocked}
        return [f"{key}.path={blended.write(table, f'{key}.csv')}" for key, table in tables.items()]

    blended.settings += [*write_tables(), "items.eligible=stock > 0", "items.market=market"]
    blended.settings += ["users.market=market", "output.active_days=8"]
    log = wide_log()
    blended.publish(events=log)
    before = blended.table()

    sold_out, left_france = before.item.value_counts().loc[lambda counts: counts.between(10, 90)].index[:2]
    items.loc[items.item == sold_out, "stock"] = 0
    items.loc[items.item == left_france, "market"] = "UK"
    mover = before.merge(users).query("item == @left_france and market == 'UK'").user.iloc[0]
    users.loc[users.user == mover, "market"] = "FR"
    users.loc[600, "user"] = "registered today"
    blocked = pd.concat([blocked, before.tail(1)[["user", "item"]]])
    write_tables()
    update(blended, events=night(7))
    assert "2 changed items" in blended.said

    lists = blended.table().merge(users, how="left")
    assert blended.manifest["update"]["lists_carried"] > 150
    assert sold_out not in {*lists.item, *lists.get("because", [])}
    assert lists.query("item == @left_france and market == 'FR'").empty
    assert lists.merge(blocked).empty
    assert set(lists.groupby("user").size()) == {5}
    latest = pd.concat([log, night(7)]).groupby("user").time.max()
    active = set(latest.index[latest.max() - latest < pd.Timedelta(days=8)])
    assert set(before.user) - active - {"u600"}
    assert set(lists.user) == active | {"registered today"}


def test_a_short_list_fills_up_and_a_higher_boost_reaches_every_list(blended):
    items = pd.DataFrame({"item": [f"i{n}" for n in range(80)], "stock": [1] * 7 + [0] * 73, "boost": 1})
    file = blended.write(items, "items.csv")
    blended.settings += [f"items.path={file}", "items.eligible=stock > 0", "items.boost=boost"]
    blended.publish(events=wide_log())
    lengths = blended.table().groupby("user").size()
    assert 0 < (lengths < 5).sum() < 600

    blended.write(items.assign(stock=1), "items.csv")
    assert update(blended) == set(lengths.index[lengths < 5])
    assert set(blended.table().groupby("user").size()) == {5}

    blended.write(items.assign(stock=1, boost=[1] * 79 + [1e6]), "items.csv")
    update(blended)
    had_it = set(wide_log().query("item == 'i79'").user)
    assert set(blended.table().query("item == 'i79'").user) == set(lengths.index) - had_it


def test_carried_codes_keep_their_hidden_items_when_the_items_are_renumbered(
    spark, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("recs_core.night.checking._SAMPLED_USERS", 50)
    nights = Nights(tmp_path, capsys, "dfm").with_history()
    nights.settings += [
        *CARRY_ALL,
        "dfm={bits=16, rounds=1, session=2}",
        "ranker.enabled=false",
        "guard.events=0",
    ]
    nights.publish(events=wide_log())
    events = pd.concat([night(7), events_of(["u1", "u3"], ["a first item"])]).astype(
        {"time": "datetime64[s]"}
    )
    update(nights, events=events)

    log = pd.concat([wide_log(), events])
    ids = nights.table("model/items").item.to_numpy()
    users = nights.table("model/users").set_index("user")
    assert (
        users.hidden.map(lambda items: set(ids[items])).to_dict()
        == log.groupby("user").item.agg(set).to_dict()
    )
    latest_items = log.sort_values("time").groupby("user").item.last()
    assert users.session.map(lambda items: ids[items[0]]).to_dict() == latest_items.to_dict()
    codes = nights.table("codes")
    assert sorted(codes.query("field == 'user'").value) == sorted(users.index)
    assert sorted(codes.query("field == 'item'").value) == sorted(ids)


def test_the_check_remakes_idle_users_lists_when_a_new_item_takes_over(blended, monkeypatch):
    monkeypatch.setattr("recs_core.night.checking._SAMPLED_USERS", 100)
    blended.settings += ["update.max_loss=0.01", "fire.trend_weight=5"]
    blended.publish(events=wide_log())
    differing = update(blended, events=events_of([f"u{n}" for n in range(200)], ["news"]))
    assert "more are made anew" in blended.said
    assert blended.manifest["update"]["measured_loss"] > 0.01
    assert len(differing) > 500
    assert blended.table().query("item == 'news'").user.nunique() > 300


@BOTH
def test_an_updated_run_can_be_loaded_and_has_the_tables_that_need_all_users(nights, spark):
    users = nights.write({"user": [f"u{n}" for n in range(600)], "kind": ["even", "odd"] * 300}, "users.csv")
    nights.settings += [f"users.path={users}", "users.categorical=['kind']", "output.save_model=true"]
    nights.settings += ["output.audience_size=3", "events.basket=concat(user, to_date(time))"]
    nights.publish(events=wide_log())
    rows = nights.manifest["rows"]
    assert update(nights, events=night(7)) == set(night(7).user)
    assert nights.manifest["rows"].keys() == rows.keys()
    assert nights.manifest["rows"]["model/users"] == 600

    load = import_module(f"{nights.model}_spark").load
    loaded = load(spark, nights.run.parents[1]).recommendations().toPandas()
    acted = nights.table().loc[lambda rows: rows.user.isin(night(7).user)]
    assert len(acted.merge(loaded, on=["user", "item", "rank"])) > 0.95 * len(acted)


def test_a_run_refits_where_it_must_and_says_why(blended):
    def reason(*flags, events=None):
        blended.publish(*flags, events=events)
        report = blended.manifest["update"]
        assert (report["kind"], report["lists_carried"]) == ("refit", 0)
        assert report["reason"] in blended.said
        return report["reason"]

    blended.publish(events=wide_log())
    update(blended, "output.keep_runs=9", "dfm.bits=8", "events.where=user IS NOT NULL", events=night(7))
    delivery = re.search(r"as the delivery (\S+)", blended.said)[1]
    blended.publish("--drop-delivery", delivery)
    assert "have left the log" in reason(events=night(8))
    assert "days since" in reason("update.refit_days=0.5", events=night(9))
    assert "grown by 33%" in reason(events=wide_log("2024-03-10", days=1, count=3000, seed=5))
    forget = blended.write({"user": ["u5"]}, "forget.csv")
    assert "have left the log" in reason(f"events.forget={forget}")
    assert not any("u5" in set(blended.table(name).user) for name in ("recommendations", "model/user_counts"))
    assert reason("output.top_n=6", events=night(11)) == "output.top_n has changed"
    assert reason("fire.warm_start=false") == "fire.warm_start is false"
    assert "stored nothing" in reason()


def test_the_night_after_a_rollback_has_all_events_since_that_run(blended):
    blended.publish(events=wide_log())
    update(blended, events=night(7))
    blended.publish("--rollback")
    assert update(blended, events=night(8)) == set(night(7).user) | set(night(8).user)
    assert blended.event_count == 9120
