"""Each model's mean NDCG with its 95% interval, and its paired difference from a baseline."""

from dataclasses import dataclass
from math import sqrt

from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F

from recs_core.columns import USER
from recs_models.registry import MODELS

MAIN_MODELS = [name for name, model in MODELS.items() if model.uses_ranker]  # The others are baselines.
_TWO_SIDED_Z = 1.96  # 95% of a normal distribution lies within so many standard deviations of its mean.


@dataclass(frozen=True)
class Estimate:
    """A mean with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Comparison:
    """A model's NDCG, beside that of a baseline."""

    model: str
    ndcg: Estimate
    baseline: str | None  # None if no baseline was measured.
    difference: Estimate | None  # The model's NDCG minus the baseline's. None for the baseline itself.


def compare(ndcgs: DataFrame, baseline: str | None = None) -> list[Comparison]:
    """Compare every model with `baseline`, by default the best one. The best model comes first.

    `ndcgs` has a row for each `model`, `period` and `user`, with its `ndcg`. Each result has a model's mean
    NDCG and its paired difference from the baseline, with 95% intervals.
    """
    means = _mean_by_model(ndcgs)
    best_first = sorted(means, key=lambda model: (-means[model].value, model))
    if baseline is None:
        baseline = next((model for model in best_first if model not in MAIN_MODELS), None)
    differences = _mean_by_model(_differences_from(baseline, ndcgs)) if baseline else {}
    return [Comparison(model, means[model], baseline, differences.get(model)) for model in best_first]


def _differences_from(baseline: str, ndcgs: DataFrame) -> DataFrame:
    """Return the other models' rows, with the baseline's `ndcg` for the same user and period subtracted."""
    is_baseline = F.col("model") == baseline
    of_baseline = ndcgs.where(is_baseline).select("period", USER, F.col("ndcg").alias("baseline_ndcg"))
    paired = ndcgs.where(~is_baseline).join(of_baseline, ["period", USER], "inner")
    return paired.withColumn("ndcg", F.col("ndcg") - F.col("baseline_ndcg"))


def _mean_by_model(ndcgs: DataFrame) -> dict[str, Estimate]:
    """Estimate the mean of each model's `ndcg`, with its 95% interval.

    A user may have a row in each period, and those rows are not independent. So they are summed by user
    first, and the interval comes from the sums of squares and products of the users' totals and row counts.
    """
    by_user = ndcgs.groupBy("model", USER).agg(F.sum("ndcg").alias("total"), F.count("*").alias("rows"))
    total = F.col("total")
    rows = F.col("rows")
    sums = by_user.groupBy("model").agg(
        F.count("*").alias("users"),
        F.sum(rows).alias("rows"),
        F.sum(total).alias("total"),
        F.sum(total * total).alias("total_squared"),
        F.sum(total * rows).alias("total_times_rows"),
        F.sum(rows * rows).alias("rows_squared"),
    )
    return {model_sums.model: _clustered_estimate(model_sums) for model_sums in sums.collect()}


def _clustered_estimate(sums: Row) -> Estimate:
    """Compute a mean and its interval from sums over the users.

    A user's rows are not independent, so errors are summed by user: a user's error is total − mean · rows.
    The sum of their squares is expanded, so that one pass over the data gives both the mean and the interval.
    """
    # A user's `total` is the sum of their NDCGs, and their `rows` is the count. `sums` adds these, their
    # squares and their product over the users.
    mean = sums.total / sums.rows
    if sums.users > 1:
        squared_errors = sums.total_squared - 2 * mean * sums.total_times_rows + mean**2 * sums.rows_squared
        squared_errors = max(squared_errors, 0)  # Rounding can take it below zero.
        margin = _TWO_SIDED_Z * sqrt(squared_errors * sums.users / (sums.users - 1)) / sums.rows
    else:
        margin = 1  # One user says nothing of the spread, so the interval spans every possible NDCG.
    return Estimate(mean, mean - margin, mean + margin)
