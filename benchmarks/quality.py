"""Prints the quality tables of docs/quality.md: python benchmarks/quality.py [TABLE ...]

The public logs must be in data/, as that page describes.
Each table is a function, whose docstring is its title.
"""

from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from pyspark.sql import SparkSession
from scorers import compare_scorers
from tables import Rows, print_tables

from fire_spark.model import Fire
from recs_core import Settings, load_settings
from recs_core.config.periods import requested_period
from recs_core.console import StepTimer
from recs_core.spark.backend import Backend
from recs_eval.backtest import backtest
from recs_eval.comparison import MAIN_MODELS
from recs_eval.evaluator import evaluator_of
from recs_eval.metrics import averages
from recs_eval.results import Results
from recs_eval.splits import backtest_splits
from recs_eval.titles import TITLES

CONF = Path(__file__).parents[1] / "conf"
# For each log with times, the last period of training.
MONTHLY_LOGS = {"movielens": "2000-11", "online-retail": "2011-10", "movietweetings": "2013-07"}
SEQUENCE_LOGS = dict.fromkeys(("beauty", "sports", "tafeng"), "2024-06-29")
LAST_TRAINED = MONTHLY_LOGS | SEQUENCE_LOGS


class Feed(NamedTuple):
    """A log with short periods, and the last period of training for each of its tests."""

    title: str
    log: str
    last_trained: list[str]
    overrides: tuple[str, ...] = ()


FEEDS = [
    Feed("Globo, next day", "globo", [f"2017-10-{day:02}" for day in range(9, 14)]),
    Feed(
        "Globo, next hour", "globo", [f"2017-10-11T{hour}" for hour in (11, 14, 17)], ("period.length=hour",)
    ),
    Feed("Deskdrop, next day", "deskdrop", [f"2016-07-{day}" for day in (12, 13, 14, 17, 18, 19, 20)]),
    Feed("Taobao, next day's purchases", "taobao", ["2017-12-01"]),
]


def settings_of(log: str, *overrides: str) -> Settings:
    """Load a log's config from conf/, with overrides as --set takes them."""
    return load_settings(CONF / f"{log}.toml", [f"output.path=out/quality/{log}", *overrides])


def backtest_log(spark: SparkSession, log: str, settings: Settings) -> Results:
    return backtest(spark, settings, requested_period(LAST_TRAINED.get(log), settings))


def backtest_lists(spark: SparkSession, log: str, settings: Settings, *models: str) -> Results:
    return backtest_log(spark, log, _for_lists(settings, *models))


def _for_lists(settings: Settings, *models: str) -> Settings:
    """Have a backtest measure only these models' lists for users, without the tasks and the variety curve."""
    changes = {"evaluation.models": list(models), "evaluation.tasks": [], "evaluation.varieties": []}
    return settings.changed(changes)


def timed(spark: SparkSession) -> Rows:
    """NDCG@10 on the next month, with default settings"""
    yield from _ndcg_rows(
        spark, list(MONTHLY_LOGS), ["trending", "covisits", "knn", "ease", "als", "popular"]
    )


def repeats(spark: SparkSession) -> Rows:
    """NDCG@10 on Online Retail's next month, where a list may hold seen items"""
    yield from _ndcg_rows(spark, ["online-retail"], ["repeats", "knn"], "output.exclude_seen=false")


def sequences(spark: SparkSession) -> Rows:
    """NDCG@10 on each user's last step, with default settings"""
    yield from _ndcg_rows(spark, list(SEQUENCE_LOGS), ["knn", "popular"])


def feeds(spark: SparkSession) -> Rows:
    """NDCG@10 on the next day or hour, with default settings: the mean over each log's tests"""
    yield _header(["trending", "covisits", "repeats"])
    for feed in FEEDS:
        settings = settings_of(feed.log, *feed.overrides)
        baselines = (
            ["trending", "covisits", "repeats"] if settings.allows_repeats else ["trending", "covisits"]
        )
        settings = _for_lists(settings, *MAIN_MODELS, *baselines)
        tests = [
            backtest(spark, settings, requested_period(period, settings)) for period in feed.last_trained
        ]
        yield _row(feed.title, tests, ["trending", "covisits", "repeats"])


def _ndcg_rows(spark: SparkSession, logs: list[str], baselines: list[str], *overrides: str) -> Rows:
    """Yield a row for each log: the main models with default settings, with and without the ranker."""
    yield _header(baselines)
    for log in logs:
        settings = settings_of(log, "fire={}", "ranker={}", *overrides)
        yield _row(log, [backtest_lists(spark, log, settings, *MAIN_MODELS, *baselines)], baselines)


def _header(baselines: list[str]) -> list[object]:
    of_main_models = [title for model in MAIN_MODELS for title in (TITLES[model], "Its fixed blend")]
    of_baselines = [TITLES[name] for name in baselines]
    return ["Log", *of_main_models, *of_baselines, "FIRE for new users", "FIRE for new items"]


def _row(title: str, tests: list[Results], baselines: list[str]) -> list[object]:
    """Return the figures under `_header`, each as the mean over the tests that have it."""
    by_test = []
    for results in tests:
        figures = []
        for model in MAIN_MODELS:
            ndcg = results.value(model, "ndcg")
            figures += [ndcg, results.fixed_blend_ndcg(model) or ndcg]
        figures += [results.value(name, "ndcg") for name in baselines]
        figures += [results.value("fire", "ndcg", segment) for segment in ("new_users", "new_items")]
        by_test.append(figures)
    columns = [[figure for figure in column if figure is not None] for column in zip(*by_test, strict=True)]
    return [title, *(fmean(column) if column else "" for column in columns)]


def shop(spark: SparkSession) -> Rows:
    """A shop's other jobs on Online Retail's next month, and Yoochoose's sessions"""
    settings = settings_of(
        "online-retail", "output.audience_size=100", "evaluation.models=['fire', 'dfm', 'als']"
    )
    retail = backtest_log(spark, "online-retail", settings)
    settings = settings_of("yoochoose", "evaluation.models=['fire', 'dfm', 'knn', 'popular']")
    clicks = backtest_log(spark, "yoochoose", settings)

    yield ["Job", "Lists", "NDCG", "Hit rate", "Precision", "Coverage"]
    for point in retail.variety_curve:
        yield ["users' lists", f"FIRE with variety {point.variety:g}", point.ndcg, "", "", point.coverage]
    for segment in ("all", "rest_of_basket", "bought_together", "audiences"):
        yield from _segment_rows(retail, segment)
    yield from _segment_rows(clicks, "next_item", k=20)


def _segment_rows(results: Results, segment: str, k: int | None = None) -> Rows:
    """Yield a row of the table `shop` for each model that was measured in the segment."""
    metrics = ("ndcg", "hit_rate", "precision", "coverage")
    for model in results.models_in(segment):
        values = [results.value(model, metric, segment, k=k) or "" for metric in metrics]
        yield [segment, TITLES[model], *values]


def ablation(spark: SparkSession) -> Rows:
    """MovieLens 1M with FIRE as published"""
    yield ["Filters", "F1@5", "F1@10", "The paper's F1@10", "New users' F1@10"]
    settings = settings_of("movielens", "ranker.enabled=false")
    period = requested_period(LAST_TRAINED["movielens"], settings)
    [split] = backtest_splits(Backend(spark), settings, period, StepTimer(spark))
    evaluator = evaluator_of(split, settings)
    fire = evaluator.fit(Fire, settings)
    keys = ["fire.user_side.weight", "fire.item_side.weight", "fire.history_weight"]
    for filters, weights, paper_f1 in [
        ("user side alone", (1, 0, 0), ".108"),
        ("item side alone", (0, 1, 0), ".014"),
        ("history alone", (0, 0, 1), ".052"),
        ("both sides", (1, 1, 0), ".105"),
        ("all", (1, 1, 1), ".112"),
    ]:
        blend = settings.changed(dict(zip(keys, weights, strict=True)))
        blended = fire.with_blend(blend, evaluator.training)
        rows = averages(evaluator.metrics(blended, [5, 10]))
        f1 = {(row["segment"], row["k"]): row["value"] for row in rows if row["metric"] == "f1"}
        yield [filters, f1["all", 5], f1["all", 10], paper_f1, f1["new_users", 10]]


def gowalla(spark: SparkSession) -> Rows:
    """Gowalla, which has no times"""
    yield ["Model", "Recall@20"]
    overrides_by_title = {
        "FIRE as GF-CF": [],
        "FIRE with its fixed blend": ["fire={}", "ranker.enabled=false"],
        "FIRE with default settings": ["fire={}", "ranker={}"],
    }
    for title, overrides in overrides_by_title.items():
        results = backtest_lists(spark, "gowalla", settings_of("gowalla", *overrides), "fire")
        yield [title, results.value("fire", "recall", k=20)]


def ratings(spark: SparkSession) -> Rows:
    """NDCG over each user's rated test items"""
    yield ["Log", "Model", *(f"@{k}" for k in range(1, 11))]
    runs = [(f"as published, {bits} bits", "dfm", [f"dfm.bits={bits}"]) for bits in (8, 16, 32, 64)]
    runs.append(("our defaults", "dfm", ['dfm={objective="rating"}']))
    runs.append(("biases alone", "bias", []))
    for log in ("yelp", "amazon"):
        for title, model, overrides in runs:
            results = backtest_lists(spark, log, settings_of(log, *overrides), model)
            yield [log, title, *(results.value(model, "ndcg", k=k) for k in range(1, 11))]


def codes(spark: SparkSession) -> Rows:
    """Ranking, with every rating a hit: recall@20"""
    yield ["Log", "Bits", "Codes", "Re-ranked", "Real-valued", "Bytes a feature"]
    for log in ("yelp", "amazon"):
        for bits in (8, 16, 32, 64):
            events = f'events={{path="data/{log}/train.parquet"}}'
            dfm = f"dfm={{bits={bits}, rerank=0}}"
            settings = settings_of(
                log, events, dfm, "ranker.enabled=false", "evaluation.candidates=catalogue"
            )
            code_bytes = bits // 8 + 4  # A code, and its float32 weight.
            real_bytes = 4 * bits + 4
            yield [log, bits, *compare_scorers(spark, settings), f"{code_bytes} against {real_bytes}"]


if __name__ == "__main__":
    print_tables(__doc__, timed, feeds, repeats, sequences, shop, ablation, gowalla, ratings, codes)
