"""read → encode → fit → candidates → rank → rules → publish → deliver, for every model and every caller."""

from dataclasses import replace
from functools import cache, partial

from pyspark.sql import SparkSession

from recs_core.config import Config, Period
from recs_core.console import Steps, log
from recs_core.data import Dataset
from recs_core.encoding.tables import encode
from recs_core.engine import Backend
from recs_core.errors import Faults, InputError
from recs_core.health import TrackRecord, track_record
from recs_core.model import Model
from recs_core.publishing import publish, warm_start_from
from recs_core.ranker.baskets import with_basket_ranker
from recs_core.ranker.fitting import learn_ranker, with_ranker
from recs_core.ranking.contexts import stored_requests
from recs_core.ranking.together import bought_together
from recs_core.ranking.top_n import TopN
from recs_core.reading import open_tables
from recs_core.rules.rule import resting_since
from recs_core.sinks.sink import deliver, sinks_of
from recs_core.store.compaction import compact, report_expiry
from recs_core.store.event_store import open_event_store
from recs_core.store.guard import guard
from recs_core.store.ownership import takes_over
from recs_core.store.run_store import open_runs
from recs_core.store.warm_start import PreviousRun
from recs_core.summary import show_run


def fit(model: Model, data: Dataset, previous: PreviousRun | None = None) -> TopN:
    """Fit a model, and put it under the ranker and the rules. Every caller comes through here."""
    verdict = learn_ranker(model, data)
    fitted = model.fit(data, model.settings_in(data.settings), previous)
    fitted = with_basket_ranker(model, with_ranker(fitted, verdict, data), data)
    together = cache(partial(bought_together, data)) if data.settings.events.basket else None
    return TopN(model, fitted, data.settings, data.period, data.ids, together)


def run_period(model: Model, spark: SparkSession, settings: Config, period: Period | None) -> None:
    """Publish one period's tables."""
    with Faults() as faults:
        with faults.noted():
            model.check(settings)
        with faults.noted():
            sinks = sinks_of(spark, settings, model.name)
        inputs = open_tables(spark, settings, period, faults)
    steps = Steps(spark)
    with (
        open_runs(spark, settings.output, model.name, resting_since(settings)) as runs,
        open_event_store(spark, settings, steps) as event_store,
        Backend(spark) as backend,
    ):
        inputs = replace(inputs.with_history(event_store), earlier_lists=runs.resting_lists)
        data = encode(inputs, settings, backend, steps)
        requests = stored_requests(model, data)
        if event_store:
            report_expiry(event_store, data.period)

        is_new_shop = takes_over(runs.latest(), data)
        latest, earlier = (None, None) if is_new_shop else runs.predecessors(data.period)
        guard(data.sizes, latest, settings.guard, is_stored=bool(event_store))
        previous = warm_start_from(earlier, model, settings)
        top_n = fit(model, data, previous)

        record = TrackRecord() if is_new_shop else track_record(runs, latest, data)
        run = publish(runs.publishing(data.period, is_new_shop), top_n, data, requests, previous, record)
        show_run(run, data)
        runs.deliver(partial(deliver, sinks))
        runs.expire(spare=run)
        if event_store:
            compact(event_store, data.period)


def deliver_again(model: Model, spark: SparkSession, settings: Config) -> None:
    if not (sinks := sinks_of(spark, settings, model.name)):
        raise InputError("--deliver needs a destination: a table under [deliver], or output.table.")
    with open_runs(spark, settings.output, model.name) as runs:
        if runs.latest() is None:
            raise InputError(f"{runs.home} has no run to deliver. Run the job without --deliver.")
        runs.deliver(partial(deliver, sinks))


def roll_back(model: Model, spark: SparkSession, settings: Config, name: str | None) -> None:
    """Point readers to the named run, or to the one before the latest."""
    sinks = sinks_of(spark, settings, model.name)
    with open_runs(spark, settings.output, model.name) as runs:
        run = runs.roll_back(name)
        runs.deliver(partial(deliver, sinks))
    log.info(f"The latest run is now {run.folder}. The next job to publish deletes any later ones.")
    if settings.events.forget:
        log.warning("That run holds any user whom events.forget has listed since. A new run drops them.")
