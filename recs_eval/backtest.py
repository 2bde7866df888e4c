"""The backtest job: fit on the past, test on what came next, and report."""

from collections.abc import Sequence
from dataclasses import asdict

from pyspark.sql import SparkSession

from recs_core.app.cli import run_job
from recs_core.config.evaluation import PRESENT
from recs_core.config.periods import Period
from recs_core.config.settings import Settings
from recs_core.console import StepTimer, log
from recs_core.runs.run_store import open_runs
from recs_core.spark.backend import Backend
from recs_core.spark.session import reading_options
from recs_core.storage.read_leases import holding_input
from recs_eval.evaluator import check_models
from recs_eval.measuring import run_backtest
from recs_eval.report import render, verdict
from recs_eval.results import Results
from recs_eval.splits import backtest_splits


def backtest(spark: SparkSession, settings: Settings, period: Period | None) -> Results:
    check_models([name for name in settings.evaluation.models if name != PRESENT], settings)
    if settings.output.rest_periods:
        log.info("A backtest has no earlier runs, so it measures the lists without output.rest_periods.")
    steps = StepTimer(spark)
    with open_runs(spark, settings.output, "backtest") as runs, holding_input(spark, settings):
        with reading_options(spark, settings.period.timezone), Backend(spark) as backend:
            results = run_backtest(
                backtest_splits(backend, settings, period, steps), settings, backend, steps
            )
        with runs.publishing(results.periods[-1][0]) as draft:
            (draft.folder / "metrics.json").replace_json(results.metrics)
            (draft.folder / "comparisons.json").replace_json([asdict(found) for found in results.comparisons])
            (draft.folder / "report.html").write_text(render(results))
            draft.manifest.update(
                input=results.counts,
                rejected=results.rejected,
                rankers=results.rankers,
                fixed_blend_ndcg={name: results.fixed_ndcg(name) for name in results.rankers},
                baselines=results.variants,
                judged_by=results.judged_by,
                variety=[point._asdict() for point in results.varieties],
                seconds=steps.seconds,
                settings=settings.as_json(),
            )
        runs.expire(spare=draft)
    log.info(f"\n{' '.join(verdict(results))}\nThe report is {draft.folder / 'report.html'}")
    return results


def main(arguments: Sequence[str] | None = None) -> None:
    description = (
        "Train the models in evaluation.models through a period, test them on the next, and write a report. "
        "Here the default period is the last that has a whole next one."
    )
    run_job("recs-backtest", description, backtest, arguments)
