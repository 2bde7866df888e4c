"""The backtest job: fit on the past, test on what came next, and report."""

from collections.abc import Sequence
from dataclasses import asdict

from pyspark.sql import SparkSession

from recs_core.cli import run_job
from recs_core.console import Steps, log
from recs_core.periods import Period
from recs_core.settings import Settings
from recs_core.spark.session import reading_options
from recs_core.stores.publishing import publisher
from recs_eval import contenders
from recs_eval.folds import backtest_folds
from recs_eval.report import render, verdict
from recs_eval.results import Results, model_names, run_backtest


def backtest(spark: SparkSession, settings: Settings, period: Period | None) -> Results:
    contenders.check(model_names(settings), settings)
    steps = Steps(spark)
    with publisher(spark, settings.output, "backtest") as runs:
        with reading_options(spark, settings.period.timezone):
            results = run_backtest(backtest_folds(spark, settings, period, steps), settings, steps)
        with runs.run(results.periods[-1][0]) as draft:
            (draft.folder / "metrics.json").replace_json(results.metrics)
            (draft.folder / "comparisons.json").replace_json([asdict(found) for found in results.comparisons])
            (draft.folder / "report.html").write_text(render(results))
            draft.manifest.update(
                input=results.counts,
                rejected=results.rejected,
                seconds=steps.seconds,
                settings=settings.as_json(),
            )
    log.info(f"\n{verdict(results)}\nThe report is {draft.folder / 'report.html'}")
    return results


def main(arguments: Sequence[str] | None = None) -> None:
    description = (
        "Train the models in evaluation.models through a period, test them on the next, and write a report. "
        "Here the default period is the last that has a whole next one."
    )
    run_job("recs-backtest", description, backtest, arguments)
