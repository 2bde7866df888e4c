"""A model's scheduled job: ingest, audit, fit or update, recommend, publish and export, for one period."""

from contextlib import nullcontext

from pyspark.sql import SparkSession

from recs_core.app.serving import erase_forgotten_users, export_latest
from recs_core.app.summary import show_run
from recs_core.config.periods import Period
from recs_core.config.settings import Settings
from recs_core.console import StepTimer
from recs_core.dataset.opening import Inputs, open_inputs
from recs_core.errors import ErrorCollector
from recs_core.history.compaction import compact, report_expiry
from recs_core.history.event_store import open_event_store
from recs_core.inputs.forgetting import forgotten_users
from recs_core.model import Model
from recs_core.night.deciding import decide
from recs_core.night.planning import plan_run
from recs_core.pipeline.ingest import read_tables
from recs_core.rules.rest import RestWindow
from recs_core.runs.auditing import audit_run
from recs_core.runs.publishing import publish
from recs_core.runs.run_store import open_runs
from recs_core.sinks.registry import open_sinks
from recs_core.sinks.sink import Sink
from recs_core.spark.backend import Backend


def run_period(
    model_class: type[Model],
    spark: SparkSession,
    settings: Settings,
    period: Period | None,
    refit: bool = False,
) -> int:
    """Publish one period's tables, and return how many events were new.

    Without a period, it is that of the latest event. Unless `refit`, the latest run is updated if it can be.
    """
    inputs, sinks = _open_and_check(model_class, spark, settings, period)
    timer = StepTimer(spark)
    with (
        open_runs(spark, settings.output, model_class.name, RestWindow.of(settings)) as runs,
        open_event_store(spark, settings, timer) as history,  # None without [history].
        Backend(spark) as backend,
    ):
        with history.setting_aside_if_refused() if history else nullcontext():
            decision = decide(model_class, runs.latest(), settings, period, refit)
            tables = read_tables(
                inputs,
                settings,
                backend,
                timer,
                history=history,
                runs=runs,
                requests=model_class.requests_source(settings),
                earlier=decision.watermark,
            )
            plan = plan_run(model_class, tables, decision, runs)
            data = plan.data
            if history:
                report_expiry(history, data.period)
            audited = audit_run(runs, data, history, is_period_given=period is not None)
            run = publish(runs, audited, data, plan.contents(audited))
        show_run(run, data)

        forgotten = forgotten_users(spark, settings)  # The list may have grown since ingest read it.
        export_latest(runs, sinks, forgotten)
        runs.expire(spare=run)  # Deletes the runs beyond output.keep_runs, but never this one.
        if history:
            compact(history, data.period)
        erase_forgotten_users(spark, settings, runs, forgotten)
    return audited.new_events


def _open_and_check(
    model_class: type[Model], spark: SparkSession, settings: Settings, period: Period | None
) -> tuple[Inputs, list[Sink]]:
    """Open the inputs and the sinks before any work, and raise their errors and the model's together."""
    with ErrorCollector() as errors:
        with errors.collecting():
            model_class.check(settings)
        with errors.collecting():
            sinks = open_sinks(spark, settings, model_class.name)
        inputs = open_inputs(spark, settings, period)
    return inputs, sinks
