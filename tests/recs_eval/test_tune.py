import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from recs_core import Settings, load_settings, open_latest
from recs_core.config.periods import parse_period
from recs_eval.search import is_beyond_noise
from recs_eval.search_spaces import Range, search_spaces
from recs_eval.tune import tune
from tests.support.logs import saved, two_tastes


def tuned(spark, folder, log, period=None, **sections):
    folder.mkdir()
    events = saved(log, folder / "log.parquet") | ({"time": "time"} if period else {})
    settings = Settings(events=events, output={"path": str(folder)}, **sections)
    tune(spark, settings, period and parse_period(period, settings.period))
    run = Path(open_latest(spark, folder / "tune").path)
    return settings, load_settings(run / "best.toml"), json.loads((run / "trials.json").read_text())


@pytest.mark.slow
def test_poor_settings_are_replaced_whatever_happens_after_the_period(spark, tmp_path):
    log, sections = two_tastes(), {"fire": {"rank": 2, "trend_weight": 1000}, "evaluation": {"trials": 3}}
    given, best, trials = tuned(spark, tmp_path / "a", log, "2024-03", **sections)
    assert trials[0]["changes"] == {}
    assert best.fire.trend_weight < 10
    assert given.ranker.enabled
    assert not best.ranker.enabled  # The tuned blend is what a job must then serve.
    assert [trial["changes"]["ranker.enabled"] for trial in trials[1:]] == [False, False]
    assert best.events == given.events

    log.loc[log.time >= pd.Timestamp("2024-04-01", tz="UTC"), "item"] = 99
    _, again, same_trials = tuned(spark, tmp_path / "b", log, "2024-03", **sections)
    assert (again.fire, same_trials) == (best.fire, trials)


@pytest.mark.slow
def test_without_time_the_test_table_is_not_read_and_settings_stay_unless_beaten(spark, tmp_path):
    evaluation = {"trials": 2, "test": {"path": "nowhere"}}
    given, best, _ = tuned(
        spark, tmp_path / "a", two_tastes(), fire={"rank": 2, "low_pass": 3}, evaluation=evaluation
    )
    assert best == given


@pytest.mark.slow
def test_dfm_is_fitted_anew_for_each_trial_and_a_poor_setting_is_replaced(spark, tmp_path):
    dfm = {"bits": 8, "rounds": 1, "rerank": 0, "scale": 1e-6, "confidence": 1, "penalty": 0}
    sections = {"dfm": dfm, "ranker": {"enabled": False}, "evaluation": {"trials": 2, "models": ["dfm"]}}
    _, best, trials = tuned(spark, tmp_path / "a", two_tastes(), **sections)
    assert trials[1]["changes"] == {"dfm.scale": best.dfm.scale, "dfm.confidence": best.dfm.confidence}
    assert trials[1]["ndcg"] > trials[0]["ndcg"]


def test_noise_is_seldom_taken_for_a_gain():
    gains = np.random.default_rng(0).normal(size=(400, 300))
    assert np.mean([is_beyond_noise(row) for row in gains]) < 0.08
    assert np.mean([is_beyond_noise(row + 0.25) for row in gains]) > 0.95


def test_every_corner_of_the_search_is_a_valid_setting():
    for model, objective in (("fire", "ranking"), ("dfm", "ranking"), ("dfm", "rating")):
        features = {"categorical": ["x"]}
        settings = Settings(
            events={"time": "t"}, users=features, items=features, dfm={"objective": objective}
        )
        needs_fit, blend = search_spaces(model, settings)
        for key, span in (needs_fit | blend).items():
            low, high = (span.low, span.high) if isinstance(span, Range) else (span[0], span[-1])
            assert settings.changed({key: low}) != settings.changed({key: high})
