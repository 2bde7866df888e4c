"""A ranked model against baselines whose settings are picked on the last period of training."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from recs_core import Settings, open_latest
from recs_eval.backtest import backtest
from recs_eval.picking import pick_variant
from recs_eval.tune import tune
from recs_models.counts import Trending
from tests.support.frames import dataset, frame, rows
from tests.support.logs import saved, two_tastes, walks
from tests.support.models import calls_of


@pytest.mark.slow
def test_the_report_shows_the_ranker_beside_its_fixed_blend(spark, tmp_path):
    settings = Settings(
        events=saved(walks(), tmp_path / "log.parquet") | {"time": "time"},
        output={"path": str(tmp_path)},
        fire={"rank": 8},
        evaluation={"models": ["fire"], "k": [10]},
    )
    results = backtest(spark, settings, None)
    page = Path(open_latest(spark, tmp_path / "backtest").path, "report.html").read_text()
    plain = backtest(spark, settings.changed({"ranker.enabled": False}), None)

    assert (
        results.value("fire", "ndcg")
        > results.fixed_blend_ndcg("fire")
        == pytest.approx(plain.value("fire", "ndcg"))
    )
    assert plain.fixed_blend_ndcg("fire") is None
    assert "with its fixed blend" in page
    assert "What the signals are worth to FIRE" in page
    assert f"The candidates contained {results.ranker_reports['fire']['candidate_recall']:.1%}" in page


@pytest.mark.slow
def test_tuning_leaves_the_blend_to_the_ranker(spark, tmp_path, caplog):
    caplog.set_level("INFO")
    settings = Settings(
        events=saved(walks(), tmp_path / "log.parquet") | {"time": "time"},
        output={"path": str(tmp_path)},
        evaluation={"trials": 2},
    )
    assert tune(spark, settings, None).ranker.enabled
    tried = pd.read_json(Path(open_latest(spark, tmp_path / "tune").path, "trials.json")).changes[1]
    assert set(tried) == {"fire.half_life_days", "fire.rank", "ranker.horizon_days"}
    assert "The ranker learns the blend" in caplog.text


def test_trending_gets_the_half_life_that_suited_the_last_period(spark, tmp_path):
    """Old favourites sell steadily until three days before March. The items that replace them sell on."""
    days = np.random.default_rng(0).uniform(0, 91, 6000)
    times = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(days, unit="D").round("s")
    log = pd.DataFrame({"user": range(6000), "item": np.arange(6000) % 10 + 10 * (days > 58), "time": times})
    data = dataset(spark, events=saved(log, tmp_path / "log.parquet") | {"time": "time"})
    with data.backend:
        assert pick_variant(Trending, data) == ("a 1-day half-life", {"days": 1})


@pytest.mark.parametrize("name", ["knn", "ease"])
def test_item_to_item_scores_equal_their_formulas(spark, name):
    log = two_tastes(30)[["user", "item"]]
    weights = np.log1p(pd.crosstab(log.user, log.item)).to_numpy()
    if name == "knn":
        columns = np.sqrt(weights / weights.sum(axis=0))
        expected = weights @ columns.T @ columns
    else:
        inverse = np.linalg.inv(weights.T @ weights + 500 * np.eye(40))
        expected = weights @ (np.eye(40) - inverse / np.diag(inverse))
    model = calls_of(name).fit(frame(spark, log))
    scores = rows(model.score(frame(spark, pd.merge(log[["user"]], log[["item"]], how="cross"))))
    np.testing.assert_allclose(scores.pivot(index="user", columns="item"), expected, atol=1e-5)
    model.close()
