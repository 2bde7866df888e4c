"""The backtest job: fit each model on earlier events, test it on later ones, and publish a report."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from pyspark.sql import SparkSession

from recs_core.app.cli import run_job
from recs_core.config.evaluation import PRESENT, EvaluationSettings
from recs_core.config.periods import Period
from recs_core.config.settings import Settings
from recs_core.console import StepTimer, log
from recs_core.runs.erasing_reports import REPORT
from recs_core.runs.run_store import open_runs
from recs_core.spark.backend import Backend
from recs_core.spark.session import reading_options
from recs_core.storage.read_leases import leasing_input
from recs_eval.evaluator import check_models
from recs_eval.measuring import measure_models
from recs_eval.report import render_report
from recs_eval.results import Results
from recs_eval.splits import backtest_splits
from recs_eval.verdict import verdict
from recs_models.counts import Repeats


def backtest(spark: SparkSession, settings: Settings, period: Period | None) -> Results:
    """Measure the models of `evaluation.models`, and publish the results. `period` is the last trained on."""
    settings = _with_own_repeats(settings)
    # `PRESENT` names the lists of the team's present system, which is not a model to fit.
    check_models([name for name in settings.evaluation.models if name != PRESENT], settings)
    if settings.output.rest_periods:
        log.info("A backtest has no earlier runs, so it measures the lists without output.rest_periods.")
    timer = StepTimer(spark)
    # The lease on the input keeps other jobs from deleting the history's files while they are read.
    with open_runs(spark, settings.output, "backtest") as runs, leasing_input(spark, settings):
        with reading_options(spark, settings.period.timezone), Backend(spark) as backend:
            splits = backtest_splits(backend, settings, period, timer)
            results = measure_models(splits, settings, backend, timer)

        # Only a backtest of an earlier --period leaves the pointer where it is.
        replaced = runs.latest() if period is None else None
        with runs.publishing(results.last_period.trained_through, replaced) as draft:
            comparisons = [asdict(comparison) for comparison in results.comparisons]
            (draft.folder / "metrics.json").replace_json(results.metrics)
            (draft.folder / "comparisons.json").replace_json(comparisons)
            (draft.folder / REPORT).write_text(render_report(results))
            draft.manifest.update(_manifest_entries(results))
        runs.expire(spare=draft)  # Deletes older reports, but never this one.
    log.info(f"\n{' '.join(verdict(results))}\nThe report is {draft.folder / REPORT}")
    return results


def _with_own_repeats(settings: Settings) -> Settings:
    """Add the baseline of users' own items to the default models, if lists may hold those."""
    models = settings.evaluation.models
    if settings.allows_repeats and models == EvaluationSettings().models:
        return settings.changed({"evaluation.models": [*models, Repeats.name]})
    return settings


def _manifest_entries(results: Results) -> dict[str, Any]:
    """Return what a backtest adds to its run's manifest, for programs that do not read the report."""
    return {
        "input": results.input_counts,
        "rejected": results.rejected_counts,
        "rankers": results.ranker_reports,
        "fixed_blend_ndcg": {name: results.fixed_blend_ndcg(name) for name in results.ranker_reports},
        "ranked_periods": {name: results.periods_with(name, "ranker") for name in results.ranker_reports},
        "rule_periods": {name: results.periods_with(name, "rule") for name in results.ranker_reports},
        "baselines": {name: results.describe_variants(name) for name in results.variants},
        "judged_by": results.judged_by,  # The segment that the models are compared on.
        # NDCG and coverage at each value of output.variety.
        "variety": [point._asdict() for point in results.variety_curve],
        "seconds": results.seconds,
        "settings": results.settings.as_json(),
    }


def main(arguments: Sequence[str] | None = None) -> None:
    description = (
        "Train the models in evaluation.models through a period, test them on the next, and write a report. "
        "Here the default period is the last that has a whole next one."
    )
    run_job("recs-backtest", description, backtest, arguments)
