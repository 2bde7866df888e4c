"""A feed whose items come and go within hours: `items.published`, `run_time()` and hourly periods."""

from pathlib import Path

import pandas as pd
import pytest

from recs_core import InputError, Settings, open_latest
from recs_core.app.job import run_period
from recs_core.config.periods import requested_period
from recs_core.ranker.kernels import contest
from recs_core.ranker.kernels.learning import Learned
from recs_core.ranker.kernels.measures import Quality
from recs_eval.backtest import backtest
from recs_eval.picking import pick_variant
from recs_eval.verdict import verdict
from recs_models.counts import Trending
from recs_models.registry import MODELS
from tests.support.frames import dataset, rows
from tests.support.logs import feed, saved
from tests.support.models import calls_of

CLICKS = pd.DataFrame(
    {"user": [1, 1, 2], "item": [1, 2, 1], "time": ["2024-03-01", "2024-03-09", "2024-03-20"]}
)
ARTICLES = "item,created\n1,2024-02-01\n2,2024-03-08 10:00\n3,2024-03-19T23:00:00Z\n4,2024-03-20 00:01\n5,\n"


def eligible_items(spark, tmp_path, through=None, articles=ARTICLES, **items):
    (tmp_path / "articles.csv").write_text(articles)
    data = dataset(
        spark,
        through,
        events=saved(CLICKS, tmp_path / "clicks.parquet") | {"time": "time"},
        items={"path": str(tmp_path / "articles.csv"), **items},
        period={"length": "day"},
    )
    with data.backend:
        return data.catalogue.ids.filter(data.catalogue.eligible).to_pylist()


@pytest.mark.parametrize(("through", "expected"), [(None, [1, 2, 3, 5]), ("2024-03-09", [1, 2, 5])])
def test_no_item_is_eligible_before_it_is_published(spark, tmp_path, through, expected):
    assert eligible_items(spark, tmp_path, through, published="created") == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    "times",
    [
        ("01/02/2024", "19/03/2024 23:00", "04/03/2099"),
        ("2/1/2024 9:00 AM", "3/19/2024 11:00 PM", "4/1/2024"),
        ("1706745600000", "1710889200000", "1711929600000"),
        ("2024020100", "2024031923", "2024040100"),
        ("45323", "45370.96", "45383"),
    ],
    ids=["day first", "month first", "milliseconds", "digits", "spreadsheet"],
)
def test_the_format_of_publishing_times_is_found(spark, tmp_path, times):
    articles = "item,created\n1,{}\n2,{}\n3,{}\n4,NA\n".format(*times)
    assert eligible_items(spark, tmp_path, articles=articles, published="created") == [1, 2, 4]


@pytest.mark.parametrize(("through", "expected"), [(None, [3]), ("2024-03-09", [2])])
def test_run_time_is_the_latest_event_of_the_run(spark, tmp_path, through, expected):
    eligible = "created > RUN_TIME() - INTERVAL 7 DAYS AND 'run_time()' = 'run_' || 'time()'"
    assert eligible_items(spark, tmp_path, through, published="created", eligible=eligible) == expected


@pytest.mark.parametrize(
    ("articles", "items", "message"),
    [
        ("item,created\n1,2024-02-01\n2,20240308\n", {"published": "created"}, "unreadable time in items"),
        ("item,created\n1,1/2/2024\n2,3/2/2099\n", {"published": "created"}, r'\(created, "d/M/yyyy.* or '),
        (ARTICLES, {"published": "1"}, "items.published = '1' must be a time"),
        ("item,created\n1,2030-01-01\n2,2030-01-01\n", {"published": "created"}, "no item is out"),
        (ARTICLES, {"where": "created < run_time()"}, r"run_time\(\) is for the columns of \[items\]"),
    ],
    ids=["unreadable", "ambiguous", "a number", "all later", "in where"],
)
def test_times_that_cannot_be_used_are_refused(spark, tmp_path, articles, items, message):
    with pytest.raises(InputError, match=message):
        eligible_items(spark, tmp_path, articles=articles, **items)


@pytest.fixture
def settings(tmp_path):
    clicks, articles = feed()
    return Settings(
        events=saved(clicks, tmp_path / "clicks.parquet") | {"time": "time"},
        items=saved(articles, tmp_path / "articles.parquet") | {"published": "created"},
        period={"length": "hour"},
        output={"path": str(tmp_path), "top_n": 10},
        fire={"rank": 8},
        dfm={"bits": 16, "rounds": 1, "scale": 0.05, "confidence": 5, "penalty": 0},
        evaluation={"models": ["fire", "als", "trending"], "varieties": [], "als": {"rank": 2, "maxIter": 2}},
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fire", "dfm"])
def test_an_hours_lists_hold_articles_that_are_out_and_fresh(spark, settings, tmp_path, name):
    run_period(MODELS[name], spark, settings, requested_period("2024-01-01T10", settings))
    run = open_latest(spark, tmp_path / name)
    listed = rows(run.table("recommendations")).item
    assert listed.max() < 110  # That one appears at 11:00.
    assert (listed >= 90).mean() > 0.8

    report = run.manifest["ranker"]
    assert report["splits"] >= 4
    assert max(report["ndcg"], report["rule_ndcg"]) > 2 * report["fixed_ndcg"]
    assert "minutes" in report["rule"]
    assert run.manifest["health"]["choice"] == report["choice"] != "fixed blend"
    page = Path(run.path, "health.html").read_text()
    assert f"{report['rule']}</td><td>{report['rule_hit_rate']:.1%}" in page


@pytest.mark.slow
def test_a_rule_that_serves_is_saved_and_updated_as_the_ranker_is(spark, settings, tmp_path, monkeypatch):
    monkeypatch.setattr(
        contest, "learn", lambda *_, **__: Learned(None, Quality(ndcg=0, hit_rate=0), worth={})
    )
    changes = {"history": {"path": f"{tmp_path}/history"}, "output.save_model": True, "ranker.baskets": False}
    settings = settings.changed(changes)
    for hour, kind in [(10, "refit"), (11, "update")]:
        run_period(MODELS["fire"], spark, settings, requested_period(f"2024-01-01T{hour}", settings))
        run = open_latest(spark, tmp_path / "fire")
        report = run.manifest["ranker"]
        assert (run.manifest["update"]["kind"], report["choice"], report["used"]) == (kind, "rule", False)
        published = rows(run.table("recommendations"))
        assert (published.item >= 10 * hour - 10).mean() > 0.7

    model = calls_of("fire").load(spark, tmp_path / "fire")
    pd.testing.assert_frame_equal(rows(model.recommendations()), published, atol=1e-5)
    model.close()


@pytest.mark.slow
def test_the_verdict_leads_with_the_strongest_rival(spark, settings):
    results = backtest(spark, settings, requested_period("2024-01-01T10", settings))
    headline, second = verdict(results)
    assert "trending items" in headline
    assert "ALS" in second
    assert results.value("fire", "ndcg") > 0.97 * results.value("trending", "ndcg")


def test_the_trending_rival_gets_a_half_life_of_minutes(spark, settings):
    data = dataset(spark, **settings.model_dump())
    with data.backend:
        description, _ = pick_variant(Trending, data)
    assert "minute" in description
