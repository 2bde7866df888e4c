"""Named lists, a control group and a visit in progress, on a shop whose job runs night after night."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from recs_core import InputError, LocalRecommender
from recs_core.config.lists import ExperimentSettings
from recs_core.experiment.arms import in_control_group
from recs_core.experiment.lift import measure_lift
from tests.support.experiments import sums_by_arm
from tests.support.nights import Nights
from tests.support.servers import HOST, free_ports, serving
from tests.test_updates import events_of, night, wide_log

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("model", ["fire", "dfm"])]

LISTS = [
    "lists.sale.eligible=discount > 0",
    "lists.sale.top_n=3",
    "lists.aisles={per='aisle',groups=2,top_n=2}",
]
CONTROL = ["experiment.control=0.3", "items.price=price"]
TABLES = ["recommendations", "recommendations_sale", "recommendations_aisles"]


def products():
    numbers = np.arange(80)
    return pd.DataFrame(
        {
            "item": [f"i{number}" for number in numbers],
            "discount": (numbers >= 50) * 0.1,
            "aisle": [f"aisle {number % 6}" for number in numbers],
            "price": 1.0 + numbers,
            "in_stock": numbers != 4,
        }
    )


@pytest.fixture
def shop(spark, tmp_path, capsys, model):
    nights = Nights(tmp_path, capsys, model).with_history()
    nights.settings += [
        f"items.path={nights.write(products(), 'items.csv')}",
        "items.eligible=in_stock",
        "update={min_users=0,max_loss=1}",
        "dfm={bits=16,rounds=1}",
        "output.top_n=5",
        "guard.events=0",
    ]
    return nights


def lists_in(shop, table):
    rows = shop.table(table)
    order = [name for name in ("group_rank", "rank") if name in rows]
    return rows.sort_values(order).groupby("user").item.agg(list).to_dict()


def assert_named_lists_obey_the_rules(shop, log, items):
    items = items.set_index("item")
    sale, aisles = shop.table("recommendations_sale"), shop.table("recommendations_aisles")
    assert (items.discount[sale.item] > 0).all()
    assert items.aisle[aisles.item].tolist() == aisles.group.tolist()
    for rows, count in ((sale, 3), (aisles, 4)):
        assert items.in_stock[rows.item].all()
        assert rows.merge(log, on=["user", "item"]).empty
        assert rows.groupby("user").item.nunique().to_dict() == dict.fromkeys(log.user, count)


def test_named_lists_are_full_and_personal_and_follow_the_nights(shop):
    log, items = wide_log(count=6000), products()
    shop.publish(*LISTS, events=log)

    assert_named_lists_obey_the_rules(shop, log, items)
    sale = shop.table("recommendations_sale")
    assert (sale.user.str[1:].astype(int) % 2 == sale.item.str[1:].astype(int) % 2).mean() > 0.8

    before = [shop.table(table).astype(str) for table in TABLES]
    items.loc[items.item == sale.item.mode()[0], "discount"] = 0
    items.loc[items.item == "i7", "aisle"] = "aisle 0"
    shop.write(items, "items.csv")
    shop.publish(*LISTS, events=night(7))

    assert shop.manifest["update"]["lists_carried"] > 0
    assert_named_lists_obey_the_rules(shop, pd.concat([log, night(7)]), items)
    both = [
        pd.concat([old, shop.table(table).astype(str)]) for old, table in zip(before, TABLES, strict=True)
    ]
    differing = {user for rows in both for user in rows.drop_duplicates(keep=False).user}
    assert set(shop.table("changed").user) == differing

    shop.write(items.assign(discount=0.2 * items.item.isin(["i10", "i11", "i12"])), "items.csv")
    shop.publish(*LISTS, events=night(8))

    assert "many items have joined [lists.sale]" in shop.said
    assert set(shop.table("recommendations_sale").item) == {"i10", "i11", "i12"}


@pytest.mark.parametrize("has_ranker", [True, False])
def test_named_lists_agree_with_the_main_list_on_the_order_of_their_items(shop, has_ranker):
    some = "lists.some={eligible='price % 5 < 2',top_n=10}"
    shop.publish(*LISTS, some, f"ranker.enabled={json.dumps(has_ranker)}", events=wide_log(count=6000))
    assert (shop.manifest["ranker"]["choice"] != "fixed blend") == has_ranker

    main = shop.table().merge(products(), on="item")
    qualifying = main[main.price % 5 < 2]
    shared = qualifying.merge(shop.table("recommendations_some"), on=["user", "item"]).sort_values("rank_x")
    assert len(shared) == len(qualifying) > 500
    assert shared.groupby("user").rank_y.is_monotonic_increasing.all()
    first_groups = shop.table("recommendations_aisles").query("rank == 1 and group_rank == 1")
    best_aisles = main.query("rank == 1").set_index("user").aisle
    assert first_groups.set_index("user").group.to_dict() == best_aisles.to_dict()


def test_a_list_without_items_is_empty_and_a_bad_one_is_refused(shop):
    shop.refuse("lists.sale.eligible=rebate > 0", events=wide_log(count=900), saying="lists.sale.eligible")
    shop.refuse("lists.sale.eligible=rebate", saying="set items.columns")
    shop.refuse("lists.sale.eligible=aisle", saying="The SQL 'aisle' fails")
    shop.refuse("lists.eligible=discount > 0", saying="that is the name of a section")
    shop.refuse("experiment.control=5", saying="0.05 for 5%")
    shop.refuse("lists.aisles.per=array(aisle)", saying="must have one value for each item")

    shop.publish(
        "ranker.enabled=false", "lists.sale={eligible='discount > 1',per='aisle'}", "lists.short.top_n=2"
    )

    assert "No item is in [lists.sale]" in shop.said
    assert shop.table("recommendations_sale").empty
    assert len(shop.table("recommendations_short")) == 2 * shop.manifest["input"]["users"]


def test_lists_that_are_short_for_good_are_carried(shop):
    shop.settings += ["ranker.enabled=false", "items.category=aisle", "output.max_per_category=2"]
    shop.settings += ["lists.none.eligible=discount > 1", "lists.few={per='price > 78',groups=5}"]
    shop.publish(events=wide_log())

    shop.publish(events=night(7))

    assert shop.manifest["update"]["lists_carried"] > 500


def test_the_control_group_gets_a_strangers_lists_and_is_compared_with_the_others(shop):
    shop.settings += [*CONTROL, *LISTS, "ranker.enabled=false", "output.exclude_seen=false"]
    log = wide_log()
    shop.publish(events=log)

    rows = shop.table()
    is_control = in_control_group(pa.array(rows.user), ExperimentSettings(control=0.3))
    assert rows.arm.tolist() == np.where(is_control, "control", "model").tolist()
    for table in TABLES:
        lists = lists_in(shop, table)
        assert len({tuple(lists[user]) for user in rows.user[is_control]}) == 1
    assert lists_in(shop, TABLES[0])[rows.user[is_control].iloc[0]] == shop.table("fallback").item.tolist()
    assert "too early" in shop.said

    later = wide_log("2024-03-07", days=9, count=1500, seed=1)
    later = later[~later.user.isin(rows.user[is_control]) | (later.index % 2 == 0)]
    shop.publish(events=later[:-20])
    shop.write(products().assign(price=lambda items: 2 * items.price), "items.csv")
    shop.publish(events=later[-20:])

    assert shop.manifest["update"]["lists_carried"] > 500
    outcomes = shop.table("experiment").set_index("user")
    revenue = 2 * (1.0 + later.item.str[1:].astype(int)).groupby(later.user).sum()
    assert outcomes.revenue.to_dict() == revenue.reindex(log.user.unique(), fill_value=0).to_dict()
    report = shop.manifest["health"]["experiment"]
    columns = (outcomes.revenue.values, outcomes.revenue_before.values, (outcomes.arm == "control").values)
    expected = measure_lift(*sums_by_arm(*columns), report["days"])
    assert report["revenue"]["lift"]["interval"] == pytest.approx(expected.interval)
    assert report["verdict"].startswith("The lists have been shown to pay: revenue")
    page = (shop.run / "health.html").read_text()
    assert report["verdict"] in page
    assert page.count("<polygon") == 2

    shop.publish()
    assert shop.manifest["health"]["experiment"] == report
    shop.publish("experiment.name=again")
    assert shop.manifest["health"]["experiment"]["days"] == 0


def test_a_forgotten_user_leaves_every_table(shop):
    shop.settings += [*CONTROL, *LISTS, "ranker.enabled=false", "output.save_model=true"]
    shop.publish(events=wide_log(count=2000))
    shop.let_days_pass(15)

    shop.publish(f"events.forget={shop.write({'user': ['u3']}, 'forget.csv')}", events=night(7))

    for table in (*TABLES, "experiment", "model/events"):
        folders = list(shop.run.parent.glob(f"*/{table}"))
        assert [{"u3", "u4"} & set(pd.read_parquet(folder).user) for folder in folders] == [{"u4"}] * 2


def items_of(table):
    return table["item"].to_pylist()


def test_a_visit_gets_the_lists_that_spark_would_make(spark, shop, model):
    users = pd.DataFrame({"user": [f"u{n}" for n in range(600)], "team": np.arange(600) % 4})
    shop.settings += [f"users.path={shop.write(users, 'users.csv')}", "users.categorical=['team']"]
    shop.settings += ["output.save_model=true", "output.variety=0.2", "items.boost=1 + discount"]
    log = wide_log()
    shop.publish(events=log)
    local = LocalRecommender(shop.run.parents[1])
    on_spark = import_module(f"{model}_spark").load(spark, shop.run.parents[1])

    published = lists_in(shop, "recommendations")
    assert {user: items_of(local.recommend(user)) for user in published} == published
    assert all(items_of(local.recommend(user, market="any")) == published[user] for user in users.user[:30])
    assert items_of(local.recommend("u1", top_n=2)) == published["u1"][:2]
    assert len(local.recommend("u1", top_n=30)) == 30
    assert items_of(local.recommend(recent=["no item"])) == shop.table("fallback").item.tolist()

    recent = ["i31", "no item", "i9", "i1"]
    basket = spark.createDataFrame(
        [("b", item, n) for n, item in enumerate(recent)], "basket string, item string, position int"
    )
    expected = on_spark.basket_recommendations(basket).toPandas().sort_values("rank")
    assert local.recommend("a stranger", recent).to_pandas().score.tolist() == pytest.approx(
        expected.score.tolist(), rel=1e-4
    )
    assert items_of(local.recommend("a stranger", recent)) == expected.item.tolist()

    chosen = published["u2"][0]
    events = pd.concat(
        [log[log.user == "u2"], events_of(["u2"], [chosen], log.time.max() + pd.Timedelta("1us"))]
    )
    expected = on_spark.recommendations(events=spark.createDataFrame(events)).toPandas().sort_values("rank")
    assert items_of(local.recommend("u2", [chosen])) == expected.item.tolist()
    assert chosen not in expected.item.tolist()
    on_spark.close()


def test_threads_are_served_while_the_recommender_moves_to_a_later_run(shop):
    shop.settings += [*CONTROL, "ranker.enabled=false", "output.keep_runs=1"]
    shop.publish(events=wide_log())
    with pytest.raises(InputError, match=r"output\.save_model = true"):
        LocalRecommender(shop.run)
    shop.publish("output.save_model=true")
    local = LocalRecommender(shop.run.parents[1])
    visits = [(f"u{n}", [f"i{n}"]) for n in range(40)]
    old = [local.recommend(*visit) for visit in visits]
    assert not local.refresh()

    shop.publish("output.save_model=true", events=night(7))
    with ThreadPoolExecutor(4) as threads:
        answers = threads.map(lambda visit: local.recommend(*visit), visits * 10)
        assert local.refresh()
    new = [local.recommend(*visit) for visit in visits]

    assert local.run == shop.run.name
    assert new != old
    assert all(answer in (old[n % 40], new[n % 40]) for n, answer in enumerate(answers))
    assert all(items_of(local.recommend(user)) == items for user, items in lists_in(shop, TABLES[0]).items())
    control = shop.table().query("arm == 'control'").user.iloc[0]
    assert local.recommend(control, ["i78"]) == local.recommend(control, ["i79"])


def test_the_web_service_in_the_docs_runs_without_pyspark(shop, model):
    shop.publish("output.save_model=true", "ranker.enabled=false", events=wide_log(count=2000))
    page = (Path(__file__).parents[1] / "docs/visits.md").read_text()
    [code] = [block for block in re.findall(r"(?s)```python\n(.*?)```", page) if "serve_forever" in block]
    without_spark = f"import sys; sys.modules['pyspark'] = None\n{code}"
    [port] = free_ports(1)

    command = [sys.executable, "-u", "-c", without_spark, f"out/{model}", port]
    with serving(shop.folder, command, ready="Serving", stdin=subprocess.DEVNULL):
        answer = json.load(urlopen(f"http://{HOST}:{port}/?user=u1&recent=i3&recent=i5"))

    assert answer == LocalRecommender(shop.run).recommend("u1", ["i3", "i5"]).to_pylist()
    assert len(answer) == 5


def test_a_new_visitor_in_the_control_group_gets_the_fallback_whatever_they_see(shop):
    shop.publish(*CONTROL, "output.save_model=true", "output.exclude_seen=false", events=wide_log())
    local = LocalRecommender(shop.run)
    visitors = pa.array([f"new {number}" for number in range(20)])
    is_control = in_control_group(visitors, ExperimentSettings(control=0.3))

    lists = [items_of(local.recommend(visitor, ["i71", "i73"])) for visitor in visitors.to_pylist()]

    fallback = shop.table("fallback").item.tolist()
    assert [items == fallback for items in lists] == is_control.tolist()
