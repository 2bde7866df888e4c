"""Running every model on every split, and what comes of it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.columns import USER
from recs_core.config import Period
from recs_core.console import Steps, log
from recs_core.engine import Backend
from recs_core.errors import InputError
from recs_core.ranker.fitting import in_words
from recs_core.ranker.stored import unranked
from recs_core.ranking.top_n import TopN
from recs_eval.comparison import OURS, Comparison, compare
from recs_eval.evaluator import Evaluator, evaluator_of
from recs_eval.examples import Example, examples
from recs_eval.metrics import averages, spread
from recs_eval.picking import picked
from recs_eval.present import PRESENT, PresentLists, read_present
from recs_eval.splits import Split
from recs_models.settings import MODELS, Settings


@dataclass
class Results:
    """All that a backtest has found."""

    settings: Settings
    periods: list[tuple[Period, str]] = field(default_factory=list)  # Trained through, and tested on.
    metrics: list[dict[str, Any]] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    fixed_blends: dict[str, list[float]] = field(default_factory=dict)  # A model's NDCG in each period.
    # The rest is of the last period.
    counts: dict[str, int] = field(default_factory=dict)
    rejected: dict[str, int] = field(default_factory=dict)
    without: dict[str, dict[str, float]] = field(default_factory=dict)  # A model's NDCG, less each part.
    rankers: dict[str, dict[str, Any]] = field(default_factory=dict)  # A model's verdict, as in a manifest.
    variants: dict[str, str] = field(default_factory=dict)  # What was picked for a baseline.
    objectives: dict[str, list[float]] = field(default_factory=dict)  # A model's, after each round.
    examples: list[Example] = field(default_factory=list)
    examples_from: str | None = None
    seconds: dict[str, float] = field(default_factory=dict)

    def value(
        self, model: str, metric: str, segment: str = "all", period: str | None = None, k: int | None = None
    ) -> float | None:
        """Look up a metric of one period, or else its mean over all of them, weighted by their users."""
        wanted = (model, segment, k or self.settings.evaluation.headline_k)
        rows = [row for row in self.metrics if (row["model"], row["segment"], row["k"]) == wanted]
        rows = [row for row in rows if period in (None, row["period"])]
        users = {row["period"]: row["value"] for row in rows if row["metric"] == "users"}
        values = [(row["value"], users[row["period"]]) for row in rows if row["metric"] == metric]
        return sum(value * count for value, count in values) / sum(users.values()) if values else None

    def fixed_ndcg(self, model: str) -> float | None:
        """Return a model's NDCG with its fixed blend, unless that is what it served in every period."""
        labels = [period.label for period, _ in self.periods]
        found = self.fixed_blends.get(model)
        if found in (None, [self.value(model, "ndcg", period=label) for label in labels]):
            return None
        return float(np.average(found, weights=[self.value(model, "users", period=x) or 0 for x in labels]))  # type: ignore[arg-type]

    def users_tested(self, segment: str) -> float:
        """Count the users of a segment, once for each period."""
        model = self.metrics[0]["model"]
        return sum(self.value(model, "users", segment, period.label) or 0 for period, _ in self.periods)


def run_backtest(splits: Iterable[Split], settings: Settings, backend: Backend, steps: Steps) -> Results:
    """Measure every model on every split.

    A fit is uncached once it is measured. Its broadcasts stay until the intervals are known, since Spark may
    have to compute the metrics again.
    """
    results, cases, evaluation = Results(settings, seconds=steps.seconds), [], settings.evaluation
    names = [*evaluation.models, *([PRESENT] if evaluation.recommendations else [])]
    results.examples_from = next((name for name in OURS if name in names), names[0])
    for split in splits:
        period = split.data.period
        log.info(f"Trained through {period.label}, tested on {split.tested_on}")
        with steps.step("test users"):
            evaluator = evaluator_of(split, settings)
        results.periods.append((period, split.tested_on))
        results.counts, results.rejected = split.data.counts, split.data.rejected_counts
        for name in names:
            metrics = _evaluate(name, evaluator, results, backend, steps)
            headline = metrics.where((F.col("segment") == "all") & (F.col("k") == evaluation.headline_k))
            cases.append(
                headline.select(F.lit(name).alias("model"), F.lit(period.label).alias("period"), USER, "ndcg")
            )
        split.data.backend.uncache()
    with steps.step("intervals"):
        results.comparisons = compare(reduce(DataFrame.union, cases))
    return results


def _evaluate(name: str, evaluator: Evaluator, results: Results, backend: Backend, steps: Steps) -> DataFrame:
    """Add one model's figures to the results. Returns its metrics, which are cached on `backend`."""
    data, evaluation, period = evaluator.data, evaluator.evaluation, evaluator.data.period.label
    is_last, is_rated = len(results.periods) == evaluation.periods, evaluation.candidates == "rated"
    with steps.step(f"fit {name}") as step:
        model = _fit(name, evaluator, results)
        step.summary = results.variants.get(name, "")
    with steps.step(f"test {name}") as step:
        lists, uncache_lists = backend.cache(model.for_everyone(), f"lists of {name}")
        metrics = evaluator.metrics(model if is_rated else PresentLists(lists), evaluation.k)
        metrics, _ = backend.cache(metrics, f"metrics of {name}")
        if not (rows := averages(metrics)):
            raise InputError(
                "No test rating is above zero, so there is no order to judge. Check events.weight."
            )
        if not is_rated:
            rows += spread(lists, evaluator.items, int(data.catalogue.eligible.sum()), evaluation.k)
        results.metrics += [{"model": name, "period": period, **row} for row in rows]
        step.summary = f"NDCG@{evaluation.headline_k} {results.value(name, 'ndcg', period=period):.4f}"
    if is_last and name == results.examples_from:
        with steps.step("example users"):
            results.examples = examples(evaluator, lists)
    uncache_lists()
    if isinstance(model, TopN):
        if verdict := model.fitted.manifest.get("ranker"):
            results.rankers[name] = verdict
            log.info(f"  {in_words(verdict)}")
            ndcg = results.value(name, "ndcg", period=period) or 0
            if fixed := unranked(model.fitted):
                with steps.step("its fixed blend") as step:
                    ndcg = evaluator.mean_ndcg(replace(model, fitted=fixed))
                    step.summary = f"NDCG@{evaluation.headline_k} {ndcg:.4f}"
            results.fixed_blends.setdefault(name, []).append(ndcg)
        if is_last and model.fitted.with_blend:
            with steps.step(f"{model.model.title}'s parts"):
                results.without[name] = dict(_without_each_part(model, evaluator))
        if rounds := model.fitted.manifest.get("rounds"):
            results.objectives[name] = [report["objective"] for report in rounds]
        model.backend.uncache()
    return metrics


def _fit(name: str, evaluator: Evaluator, results: Results) -> TopN | PresentLists:
    if name == PRESENT and (source := evaluator.evaluation.recommendations):
        return read_present(source, evaluator.data, evaluator.users)
    model, variant = picked(MODELS[name], evaluator.data)
    results.variants |= {name: variant} if variant else {}
    return evaluator.fit(model, results.settings)


def _without_each_part(top_n: TopN, evaluator: Evaluator) -> Iterator[tuple[str, float]]:
    """Yield each part of the score that is in use, and the NDCG without it."""
    for part, changes in top_n.model.parts(top_n.settings).items():
        if (less := top_n.settings.changed(changes)) != top_n.settings:
            yield part, evaluator.mean_ndcg(top_n.with_blend(less))
