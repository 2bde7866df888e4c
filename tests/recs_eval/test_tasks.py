"""The backtest of a shop's other jobs, on generated logs with a known answer."""

from pathlib import Path

import pandas as pd
import pytest

from recs_core import InputError, Settings, open_latest
from recs_eval.backtest import backtest
from recs_eval.verdict import verdict
from tests.support.logs import by_device, orders, saved, walks

pytestmark = pytest.mark.slow


def results_of(spark, folder, log, events=None, evaluation=None, **sections):
    settings = Settings(
        events=saved(log, folder / "log.parquet") | {"time": "time"} | (events or {}),
        evaluation={"models": ["fire", "popular"], "k": [5], "varieties": []} | (evaluation or {}),
        **sections | {"output": {"path": str(folder)} | sections.get("output", {})},
    )
    return backtest(spark, settings, None)


def test_a_log_of_sessions_is_judged_by_the_next_item_or_gets_no_verdict(spark, tmp_path):
    log = walks(users=600).assign(time=lambda x: x.time.min() + pd.to_timedelta(x.index, unit="min"))
    test = {"test": saved(log[log.user >= 500], tmp_path / "test.parquet")}
    results = results_of(spark, tmp_path, log[log.user < 500], evaluation=test)
    assert (results.judged_by, results.users_tested("next_item")) == ("next_item", 100)
    assert (
        results.value("fire", "hit_rate", "next_item")
        > 0.5
        > 0.1
        > results.value("popular", "hit_rate", "next_item")
    )
    assert verdict(results)[0].startswith("FIRE beats")
    without = results_of(
        spark, tmp_path, log[log.user < 500], evaluation=test | {"tasks": [], "models": ["popular"]}
    )
    assert verdict(without)[0].startswith("There is no verdict")


def test_baskets_audiences_money_and_variety_are_measured_and_shown(spark, tmp_path):
    items = saved(pd.DataFrame({"item": range(40), "cost": 2.5}), tmp_path / "items.parquet") | {
        "price": "cost"
    }
    sections = {"items": items, "output": {"audience_size": 10}, "fire": {"rank": 2}}
    results = results_of(spark, tmp_path, orders(), {"basket": "order"}, {"varieties": [0, 1]}, **sections)

    def precision(model, segment):
        return results.value(model, "precision", segment)

    assert precision("fire", "rest_of_basket") > 2 * precision("popular", "rest_of_basket")
    assert precision("fire", "audiences") > 1.1 * precision("most_active", "audiences")
    for table in ("bought_together", "copurchase_count"):
        assert results.value(table, "hit_rate", "bought_together") > 0.75
    assert results.value("fire", "revenue") == pytest.approx(2.5 * 5 * precision("fire", "all"))
    assert results.variety_curve[0].ndcg == results.value("fire", "ndcg") > results.variety_curve[1].ndcg
    page = Path(open_latest(spark, tmp_path / "backtest").path, "report.html").read_text()
    assert all(x in page for x in ("Value of the hits", "Accuracy against variety", "The most active users"))


@pytest.mark.parametrize("is_ranked", [True, False])
def test_a_real_effect_of_the_context_is_found(spark, tmp_path, is_ranked):
    events, sections = {"context": ["device"]}, {"dfm": {"bits": 16}, "ranker": {"enabled": is_ranked}}
    results = results_of(spark, tmp_path, by_device(), events, {"models": ["dfm"]}, **sections)
    within, ignored = (results.value(x, "ndcg", "in_context") for x in ("dfm", "dfm_without_context"))
    assert within > 1.5 * ignored


def test_a_task_that_lacks_its_column_is_refused(spark, tmp_path):
    with pytest.raises(InputError, match=r"'rest_of_basket' in evaluation\.tasks needs events\.basket"):
        results_of(spark, tmp_path, orders(), evaluation={"tasks": ["rest_of_basket"]})
