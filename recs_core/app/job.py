"""A model's scheduled job: ingest, audit, fit, recommend, publish and export, for one period."""

from contextlib import nullcontext

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from recs_core.app.serving import erase_forgotten_users, export_latest
from recs_core.app.summary import show_run
from recs_core.config.periods import Period
from recs_core.config.settings import Settings
from recs_core.console import StepTimer
from recs_core.dataset.dataset import Dataset
from recs_core.dataset.opening import Inputs, open_inputs
from recs_core.errors import ErrorCollector
from recs_core.history.compaction import compact, report_expiry
from recs_core.history.event_store import open_event_store
from recs_core.inputs.forgetting import forgotten_users
from recs_core.model import Model
from recs_core.pipeline.fit import fit, fit_basket_ranker, fit_bought_together
from recs_core.pipeline.fitted import FittedModel
from recs_core.pipeline.ingest import ingest
from recs_core.pipeline.recommend import fallback, recommend, recommend_in_contexts, similar_items
from recs_core.pipeline.storing import model_manifest, model_tables
from recs_core.rules.rest import RestWindow
from recs_core.runs.auditing import AuditedRun, audit_run
from recs_core.runs.publishing import publish
from recs_core.runs.run_store import RunStore, open_runs
from recs_core.sinks.registry import open_sinks
from recs_core.sinks.sink import Sink
from recs_core.spark.backend import Backend
from recs_core.storage.entries import Entry
from recs_core.tables.audiences import audiences


def run_period(
    model_class: type[Model], spark: SparkSession, settings: Settings, period: Period | None
) -> int:
    """Publish one period's tables, and return how many events were new.

    Without a period, it is that of the latest event.
    """
    inputs, sinks = _open_and_check(model_class, spark, settings, period)
    timer = StepTimer(spark)
    with (
        open_runs(spark, settings.output, model_class.name, RestWindow.of(settings)) as runs,
        open_event_store(spark, settings, timer) as history,  # None without [history].
        Backend(spark) as backend,
    ):
        with history.setting_aside_if_refused() if history else nullcontext():
            data = ingest(
                inputs,
                settings,
                backend,
                timer,
                block_rows=model_class.block_rows(settings),
                history=history,
                runs=runs,
                requests=model_class.requests_source(settings),
            )
            if history:
                report_expiry(history, data.period)
            audited = audit_run(runs, data, history, is_period_given=period is not None)
            run = _fit_and_publish(model_class, runs, audited, data)
        show_run(run, data)

        forgotten = forgotten_users(spark, settings)  # The list may have grown since ingest read it.
        export_latest(runs, sinks, forgotten)
        runs.expire(spare=run)  # Deletes the runs beyond output.keep_runs, but never this one.
        if history:
            compact(history, data.period)
        erase_forgotten_users(spark, settings, runs, forgotten)
    return audited.new_events


def _fit_and_publish(model_class: type[Model], runs: RunStore, audited: AuditedRun, data: Dataset) -> Entry:
    """Fit the model, make its tables, and publish them as a run."""
    save_model = data.settings.output.save_model
    fitted = fit(model_class, data, audited.warm_start)
    fitted = fit_bought_together(fitted, data)
    if save_model:  # Only a program that loads the model can ask for baskets.
        fitted = fit_basket_ranker(fitted, data)

    tables = _recommend_all(fitted, data) | model_tables(fitted, loadable=save_model)
    warm_start = audited.warm_start.run.name if audited.warm_start and fitted.model.started_warm else None
    return publish(runs, audited, data, tables, model_manifest(fitted) | {"warm_start": warm_start})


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


def _recommend_all(fitted: FittedModel, data: Dataset) -> dict[str, DataFrame | pa.Table]:
    """Return the tables of lists that a run publishes, by name."""
    lists = recommend(fitted) if data.requests is None else recommend_in_contexts(fitted, data.requests)
    tables = {"recommendations": lists, "similar_items": similar_items(fitted), "fallback": fallback(fitted)}
    if size := fitted.settings.output.audience_size:
        tables["audiences"] = audiences(fitted.model, fitted.scorer, fitted.ids, size)
    return tables
