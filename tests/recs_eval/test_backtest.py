import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from recs_core import InputError, Settings, open_latest
from recs_core.config.periods import parse_period
from recs_eval.backtest import backtest
from tests.support.logs import saved, two_tastes

MARCH, APRIL = pd.Timestamp("2024-03-01", tz="UTC"), pd.Timestamp("2024-04-01", tz="UTC")
LABEL = '<b>&"'


@pytest.fixture(scope="module")
def log():
    newcomers = pd.DataFrame({"user": [500, 501], "item": [3, 77], "time": MARCH})
    return pd.concat([two_tastes(), newcomers], ignore_index=True)


@pytest.fixture(scope="module")
def hits(log):
    """March's pairs that are not repeats."""
    before, march = log[log.time < MARCH], log[log.time.between(MARCH, APRIL, "left")]
    merged = march.merge(before[["user", "item"]].drop_duplicates(), how="left", indicator=True)
    return merged[merged["_merge"] == "left_only"].drop_duplicates(["user", "item"])


@pytest.fixture(scope="module")
def run(spark, tmp_path_factory, log, hits):
    folder = tmp_path_factory.mktemp("backtest")
    oracle = hits[hits.user % 2 == 0]  # Perfect lists for half of the users, with text ids and ranks from 0.
    oracle.assign(rank=oracle.groupby("user").cumcount()).to_csv(folder / "ours.csv")
    settings = Settings(
        events=saved(log, folder / "log.parquet") | {"time": "time"},
        items=saved(pd.DataFrame({"item": range(40), "title": LABEL}), folder / "items.parquet")
        | {"label": "title"},
        output={"path": str(folder)},
        fire={"rank": 2},
        evaluation={
            "models": ["fire", "popular", "als", "present"],
            "varieties": [],
            "k": [5, 10],
            "als": {"rank": 2, "maxIter": 3},
        }
        | {"recommendations": {"path": f"{folder}/ours.csv"}},
    )
    backtest(spark, settings, None)
    return Path(open_latest(spark, folder / "backtest").path)


@pytest.fixture(scope="module")
def metrics(run):
    rows = pd.DataFrame(json.loads((run / "metrics.json").read_text()))
    assert set(rows.period) == {"2024-02"}  # April is not whole, so March is the test.
    return rows[rows.k == 10].set_index(["model", "segment", "metric"]).value


def test_popular_equals_a_count_in_pandas(metrics, log, hits):
    before = log[log.time < MARCH]
    order = before.groupby("item").user.nunique().sort_values(ascending=False, kind="stable").index
    recalls = [
        wanted.isin(order[~order.isin(before.item[before.user == user])][:10]).mean()
        for user, wanted in hits.groupby("user").item
    ]
    assert metrics["popular", "all", "recall"] == pytest.approx(np.mean(recalls))
    new_users = len(set(hits.user) - set(before.user))
    users = {
        "all": len(recalls),
        "known_users": len(recalls) - new_users,
        "new_users": new_users,
        "new_items": 1,
    }
    assert metrics["popular", :, "users"].to_dict() == users


def test_personal_models_beat_popular_and_als_serves_new_users_the_popular_items(metrics):
    for model in ("fire", "als"):
        assert metrics[model, "all", "recall"] > 1.5 * metrics["popular", "all", "recall"]
    assert metrics["als", "new_users", "ndcg"] == metrics["popular", "new_users", "ndcg"]


def test_users_without_a_list_score_zero(metrics, hits):
    assert metrics["present", "all", "ndcg"] == pytest.approx(np.mean(hits.user.unique() % 2 == 0))


def test_the_report_stands_alone_and_labels_stay_text(run):
    page = (run / "report.html").read_text()
    assert "&lt;b&gt;&amp;&#34;" in page
    assert LABEL not in page
    assert {address[:5] for address in re.findall(r'(?:src|href)="([^"]*)', page)} == {"data:"}
    assert page.count("<article ") == 12
    assert re.search(r"<h1>FIRE .*your present system", page)
    assert page.count("<b>Your present system</b>") == page.count("<b>FIRE</b>") == 12


@pytest.mark.slow
def test_where_and_min_weight_narrow_the_hits(spark, tmp_path):
    test = pd.DataFrame({"user": [1, 2, 3], "item": 7, "stars": [5, 5, 2], "kind": ["buy", "view", "buy"]})
    settings = Settings(
        events=saved(test.assign(user=9), tmp_path / "train.parquet") | {"weight": "stars"},
        output={"path": str(tmp_path)},
        evaluation={
            "models": ["popular"],
            "min_weight": 4,
            "where": "kind = 'buy'",
            "test": saved(test, tmp_path / "t.pq"),
        },
    )
    assert backtest(spark, settings, None).value("popular", "users") == 1


@pytest.mark.slow
def test_ratings_are_ordered_on_a_fixed_table(spark, tmp_path):
    pairs = pd.MultiIndex.from_product([range(30), range(12)], names=["user", "item"]).to_frame(index=False)
    ratings = pairs.assign(stars=1 + pairs.item // 4 + pairs.user % 3)
    is_test = (pairs.user + pairs.item) % 4 == 0
    settings = Settings(
        events=saved(ratings[~is_test], tmp_path / "train.parquet") | {"weight": "stars"},
        output={"path": str(tmp_path)},
        dfm={"objective": "rating", "bits": 8, "rounds": 1},
        evaluation={"models": ["dfm", "bias", "popular"], "candidates": "rated", "k": [3]}
        | {"test": saved(ratings[is_test], tmp_path / "test.parquet")},
    )
    results = backtest(spark, settings, None)
    assert [results.value(model, "ndcg") for model in ("dfm", "bias")] == pytest.approx([1, 1])
    assert results.value("popular", "ndcg") < 0.95


@pytest.mark.slow
def test_repeats_are_hits_when_seen_items_may_be_listed(spark, tmp_path):
    log = pd.DataFrame(
        {"user": 1, "item": 7, "time": pd.to_datetime(["2024-01-05", "2024-02-05", "2024-03-31"], utc=True)}
    )
    events = saved(log, tmp_path / "log.parquet") | {"time": "time"}
    sections = {"events": events, "evaluation": {"models": ["trending"], "periods": 2}}
    results = backtest(
        spark, Settings(**sections, output={"path": str(tmp_path), "exclude_seen": False}), None
    )
    assert [tested for _, tested in results.periods] == ["2024-02", "2024-03"]
    assert results.value("trending", "ndcg") == 1
    assert results.variants == {"trending": ["a 7-day half-life"] * 2}  # The log is too small for a pick.
    with pytest.raises(InputError, match="No event of 2024-02 is a hit"):
        backtest(spark, Settings(**sections, output={"path": str(tmp_path)}), None)


@pytest.mark.slow
def test_the_report_says_when_an_item_is_listed_as_a_repeat(spark, tmp_path, log):
    settings = Settings(
        events=saved(log, tmp_path / "log.parquet") | {"time": "time"},
        output={"path": str(tmp_path), "exclude_seen": False},
        fire={"rank": 2, "repeat_weight": 100},
        ranker={"enabled": False},
        evaluation={"models": ["fire"]},
    )
    backtest(spark, settings, None)
    assert (
        "<small>had before" in Path(open_latest(spark, tmp_path / "backtest").path, "report.html").read_text()
    )


@pytest.mark.parametrize(
    ("events", "evaluation", "period", "message"),
    [
        ({}, {}, None, "needs events.time, or else a fixed test table"),
        ({"time": "time"}, {}, "2024-04", "test on 2024-05. Period 2024-05 has no events"),
        ({"time": "time"}, {"models": ["als"], "als": {"rnak": 3}}, None, "Did you mean 'rank'"),
        ({"time": "time"}, {"models": ["als"], "als": {"rank": 0}}, None, "Bad setting in evaluation.als"),
        ({"time": "time"}, {"models": ["bias"]}, None, "needs events.weight"),
    ],
)
def test_a_backtest_that_cannot_run_says_why(spark, tmp_path, log, events, evaluation, period, message):
    events = saved(log, tmp_path / "log.parquet") | events
    settings = Settings(events=events, evaluation=evaluation, output={"path": str(tmp_path)})
    with pytest.raises(InputError, match=message):
        backtest(spark, settings, period and parse_period(period, settings.period))
