"""Running every model on every fold, and what comes of it."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.columns import USER
from recs_core.console import Steps, log
from recs_core.errors import InputError
from recs_core.periods import Period
from recs_core.settings import Settings
from recs_core.spark import gateway
from recs_eval import contenders
from recs_eval.comparison import OURS, Comparison, compare
from recs_eval.contenders import PRESENT, Contender
from recs_eval.exam import Exam, prepare
from recs_eval.examples import Example, examples
from recs_eval.folds import Fold
from recs_eval.metrics import averages, list_marks, spread


@dataclass
class Results:
    settings: Settings
    periods: list[tuple[Period, str]] = field(default_factory=list)  # Trained through, and tested on.
    metrics: list[dict[str, Any]] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    # The rest is of the last period.
    counts: dict[str, int] = field(default_factory=dict)
    rejected: dict[str, int] = field(default_factory=dict)
    without: dict[str, float] = field(default_factory=dict)  # FIRE's NDCG, less each of its parts.
    rounds: list[dict[str, float]] = field(default_factory=list)
    examples: list[Example] = field(default_factory=list)
    examples_from: str | None = None
    seconds: dict[str, float] = field(default_factory=dict)

    def value(
        self, model: str, metric: str, segment: str = "all", period: str | None = None, k: int | None = None
    ) -> float | None:
        """Of one period, or else over all of them, weighted by their users."""
        wanted = (model, segment, k or self.settings.evaluation.headline_k)
        rows = [row for row in self.metrics if (row["model"], row["segment"], row["k"]) == wanted]
        rows = [row for row in rows if period in (None, row["period"])]
        users = {row["period"]: row["value"] for row in rows if row["metric"] == "users"}
        values = [(row["value"], users[row["period"]]) for row in rows if row["metric"] == metric]
        return sum(value * count for value, count in values) / sum(users.values()) if values else None

    def users_tested(self, segment: str) -> float:
        """A user counts once for each period."""
        model = self.metrics[0]["model"]
        return sum(self.value(model, "users", segment, period.label) or 0 for period, _ in self.periods)


def model_names(settings: Settings) -> list[str]:
    return [*settings.evaluation.models, *([PRESENT] if settings.evaluation.recommendations else [])]


def run_backtest(folds: Iterable[Fold], settings: Settings, steps: Steps) -> Results:
    results, cases, releases = Results(settings, seconds=steps.seconds), [], []
    names, k = model_names(settings), settings.evaluation.headline_k
    results.examples_from = next((name for name in OURS if name in names), names[0])
    for number, fold in enumerate(folds, 1):
        period = fold.data.period
        log.info(f"Trained through {period.label}, tested on {fold.tested_on}")
        with steps.step("test users"):
            exam = prepare(fold, settings)
        results.periods.append((period, fold.tested_on))
        results.counts, results.rejected = fold.data.counts, fold.data.rejected_counts
        for name in names:
            marks, release = _examine(
                name, exam, results, steps, is_last=number == settings.evaluation.periods
            )
            headline = marks.where((F.col("segment") == "all") & (F.col("k") == k))
            cases.append(
                headline.select(F.lit(name).alias("model"), F.lit(period.label).alias("period"), USER, "ndcg")
            )
            releases.append(release)
        exam.release()
        fold.data.release()
    with steps.step("intervals"):
        results.comparisons = compare(reduce(DataFrame.union, cases))
    for release in releases:
        release()
    return results


def headline_ndcg(contender: Contender, exam: Exam, settings: Settings) -> DataFrame:
    """user, ndcg."""
    marks = contender.marks(exam, settings, [settings.evaluation.headline_k])
    return marks.where(F.col("segment") == "all").select(USER, "ndcg")


def _examine(
    name: str, exam: Exam, results: Results, steps: Steps, is_last: bool
) -> tuple[DataFrame, Callable[[], None]]:
    """Add one model's figures to the results. Returns its pinned marks."""
    settings, ks, period = results.settings, results.settings.evaluation.k, exam.data.period.label
    with steps.step(f"fit {name}"):
        contender = contenders.fit(name, exam, settings, Steps(steps.spark, logging.DEBUG))
    with steps.step(f"test {name}") as step:
        is_rated = settings.evaluation.candidates == "rated"
        lists, release_lists = gateway.pin(contender.lists(), f"lists of {name}")
        marks = contender.marks(exam, settings, ks) if is_rated else list_marks(lists, exam.truth, ks)
        marks, release_marks = gateway.pin(marks, f"marks of {name}")
        rows = averages(marks)
        if not rows:
            raise InputError(
                "No test rating is above zero, so there is no order to judge. Check events.weight."
            )
        rows += [] if is_rated else spread(lists, exam.items, int(exam.data.catalogue.eligible.sum()), ks)
        results.metrics += [{"model": name, "period": period, **row} for row in rows]
        step.summary = (
            f"NDCG@{settings.evaluation.headline_k} {results.value(name, 'ndcg', period=period):.4f}"
        )
    if is_last and name == results.examples_from:
        with steps.step("example users"):
            results.examples = examples(exam, lists)
    if is_last and contender.blended:
        with steps.step("FIRE's parts"):
            for part, less in contenders.without_each_part(settings):
                results.without[part] = (
                    headline_ndcg(contender.blended(less), exam, settings).agg(F.avg("ndcg")).head(1)[0][0]
                )
    results.rounds = contender.rounds or results.rounds
    release_lists()
    contender.release()
    return marks, release_marks
