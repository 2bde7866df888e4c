"""Means with 95% intervals, and paired differences from the best baseline."""

from dataclasses import dataclass
from math import sqrt

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.columns import USER
from recs_models.registry import MODELS

MAIN_MODELS = [name for name, model in MODELS.items() if model.uses_ranker]  # The others are baselines.
_Z = 1.96


@dataclass(frozen=True)
class Estimate:
    """A mean with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Comparison:
    """A model's NDCG, beside that of the best baseline."""

    model: str
    ndcg: Estimate
    baseline: str | None
    difference: Estimate | None  # From the baseline, user by user.


def compare(cases: DataFrame, rival: str | None = None) -> list[Comparison]:
    """Compare the models, best first, with `rival` or the best baseline. A case has period, user and ndcg."""
    means = _estimates(cases)
    ranked = sorted(means, key=lambda model: (-means[model].value, model))
    baseline, differences = rival or next((model for model in ranked if model not in MAIN_MODELS), None), {}
    if baseline:
        theirs = cases.where(F.col("model") == baseline).select("period", USER, F.col("ndcg").alias("theirs"))
        paired = cases.where(F.col("model") != baseline).join(theirs, ["period", USER], "inner")
        differences = _estimates(paired.withColumn("ndcg", F.col("ndcg") - F.col("theirs")))
    return [Comparison(model, means[model], baseline, differences.get(model)) for model in ranked]


def _estimates(cases: DataFrame) -> dict[str, Estimate]:
    """Estimate each model's mean. A user's cases are not independent, so errors are summed by user."""
    by_user = cases.groupBy("model", USER).agg(F.sum("ndcg").alias("x"), F.count("*").alias("n"))
    x, n = F.col("x"), F.col("n")
    sums = by_user.groupBy("model").agg(F.count("*"), *map(F.sum, (n, x, x * x, x * n, n * n)))
    estimates = {}
    for model, users, count, total, xx, xn, nn in sums.collect():
        mean = total / count
        squares = max(xx - 2 * mean * xn + mean**2 * nn, 0)
        margin = _Z * sqrt(squares * users / (users - 1)) / count if users > 1 else 1
        estimates[model] = Estimate(mean, mean - margin, mean + margin)
    return estimates
