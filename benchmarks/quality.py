"""Prints the quality tables of docs/quality.md: python benchmarks/quality.py [TABLE ...]

The public logs must be in data/, as that page describes.
"""

from pathlib import Path

from pyspark.sql import SparkSession
from scorers import compare_scorers
from tables import Rows, print_tables

from fire_spark.model import Fire
from recs_core import Settings, load_settings
from recs_core.config.periods import requested_period
from recs_core.console import StepTimer
from recs_core.spark.backend import Backend
from recs_eval.backtest import backtest
from recs_eval.charts import TITLES
from recs_eval.comparison import MAIN_MODELS
from recs_eval.evaluator import evaluator_of
from recs_eval.metrics import averages
from recs_eval.results import Results
from recs_eval.splits import backtest_splits

CONF = Path(__file__).parents[1] / "conf"
LAST_TRAINED = {"movielens": "2000-11", "online-retail": "2011-10", "movietweetings": "2013-07"}
SEQUENCES = dict.fromkeys(("beauty", "sports", "tafeng"), "2024-06-29")


def settings_of(log: str, *overrides: str) -> Settings:
    return load_settings(CONF / f"{log}.toml", [f"output.path=out/quality/{log}", *overrides])


def tested(spark: SparkSession, log: str, settings: Settings, *models: str) -> Results:
    settings = settings.changed(
        {"evaluation.models": list(models), "evaluation.tasks": [], "evaluation.varieties": []}
    )
    return backtest(spark, settings, requested_period((LAST_TRAINED | SEQUENCES).get(log), settings))


def timed(spark: SparkSession) -> Rows:
    """NDCG@10 on the next month, with default settings"""
    yield from _beside(spark, list(LAST_TRAINED), ["trending", "knn", "ease", "als", "popular"])


def repeats(spark: SparkSession) -> Rows:
    """NDCG@10 on Online Retail's next month, where a list may hold seen items"""
    yield from _beside(spark, ["online-retail"], ["repeats", "knn"], "output.exclude_seen=false")


def sequences(spark: SparkSession) -> Rows:
    """NDCG@10 on each user's last step, with default settings"""
    yield from _beside(spark, list(SEQUENCES), ["knn", "popular"])


def _beside(spark: SparkSession, logs: list[str], rivals: list[str], *overrides: str) -> Rows:
    yield ["Log", "Fire", "Its fixed blend", "DFM", "Its fixed blend", *(TITLES[model] for model in rivals)]
    for log in logs:
        results = tested(
            spark, log, settings_of(log, "fire={}", "ranker={}", *overrides), *MAIN_MODELS, *rivals
        )
        ours = [
            x
            for model in MAIN_MODELS
            for x in (results.value(model, "ndcg"), results.fixed_ndcg(model) or "kept")
        ]
        yield [log, *ours, *(results.value(model, "ndcg") for model in rivals)]


def shop(spark: SparkSession) -> Rows:
    """A shop's other jobs on Online Retail's next month, and Yoochoose's sessions"""
    settings = settings_of(
        "online-retail", "output.audience_size=100", "evaluation.models=['fire', 'dfm', 'als']"
    )
    retail = backtest(spark, settings, requested_period(LAST_TRAINED["online-retail"], settings))
    clicks = backtest(
        spark, settings_of("yoochoose", "evaluation.models=['fire', 'dfm', 'knn', 'popular']"), None
    )
    yield ["Job", "Lists", "NDCG", "Hit rate", "Precision", "Coverage"]
    for point in retail.varieties:
        yield ["users' lists", f"FIRE with variety {point.variety:g}", point.ndcg, "", "", point.coverage]
    for results, segment, k in [
        *((retail, task, None) for task in ("all", "rest_of_basket", "bought_together", "audiences")),
        (clicks, "next_item", 20),
    ]:
        for model in results.models_in(segment):
            metrics = ("ndcg", "hit_rate", "precision", "coverage")
            yield [segment, TITLES[model], *(results.value(model, x, segment, k=k) or "" for x in metrics)]


def ablation(spark: SparkSession) -> Rows:
    """MovieLens 1M with FIRE as published"""
    yield ["Filters", "F1@5", "F1@10", "The paper's F1@10", "New users' F1@10"]
    settings, steps = settings_of("movielens"), StepTimer(spark)
    [split] = backtest_splits(
        Backend(spark), settings, requested_period(LAST_TRAINED["movielens"], settings), steps
    )
    evaluator = evaluator_of(split, settings)
    fire = evaluator.fit(Fire, settings)
    keys = ["fire.user_side.weight", "fire.item_side.weight", "fire.history_weight"]
    for filters, weights, paper in [
        ("user side alone", (1, 0, 0), ".108"),
        ("item side alone", (0, 1, 0), ".014"),
        ("history alone", (0, 0, 1), ".052"),
        ("both sides", (1, 1, 0), ".105"),
        ("all", (1, 1, 1), ".112"),
    ]:
        blend = settings.changed(dict(zip(keys, weights, strict=True)))
        rows = averages(evaluator.metrics(fire.with_blend(blend, evaluator.data), [5, 10]))
        f1 = {(row["segment"], row["k"]): row["value"] for row in rows if row["metric"] == "f1"}
        yield [filters, f1["all", 5], f1["all", 10], paper, f1["new_users", 10]]


def gowalla(spark: SparkSession) -> Rows:
    """Gowalla, which has no times"""
    yield ["Model", "Recall@20"]
    for title, overrides in {
        "FIRE as GF-CF": [],
        "FIRE with its fixed blend": ["fire={}", "ranker.enabled=false"],
        "FIRE with default settings": ["fire={}", "ranker={}"],
    }.items():
        results = tested(spark, "gowalla", settings_of("gowalla", *overrides), "fire")
        yield [title, results.value("fire", "recall", k=20)]


def ratings(spark: SparkSession) -> Rows:
    """NDCG over each user's rated test items"""
    yield ["Log", "Model", *(f"@{k}" for k in range(1, 11))]
    for log in ("yelp", "amazon"):
        runs = [(f"as published, {bits} bits", "dfm", f"dfm.bits={bits}") for bits in (8, 16, 32, 64)]
        runs += [("our defaults", "dfm", 'dfm={objective="rating"}'), ("biases alone", "bias", "seed=0")]
        for title, model, override in runs:
            results = tested(spark, log, settings_of(log, override), model)
            yield [log, title, *(results.value(model, "ndcg", k=k) for k in range(1, 11))]


def codes(spark: SparkSession) -> Rows:
    """Ranking, with every rating a hit: recall@20"""
    yield ["Log", "Bits", "Codes", "Re-ranked", "Real-valued", "Bytes a feature"]
    for log in ("yelp", "amazon"):
        for bits in (8, 16, 32, 64):
            events = f'events={{path="data/{log}/train.parquet"}}'
            dfm = f"dfm={{bits={bits}, rerank=0}}"
            settings = settings_of(log, events, dfm, "evaluation.candidates=catalogue")
            yield [log, bits, *compare_scorers(spark, settings), f"{bits // 8 + 4} against {4 * bits + 4}"]


if __name__ == "__main__":
    print_tables(__doc__, timed, repeats, sequences, shop, ablation, gowalla, ratings, codes)
