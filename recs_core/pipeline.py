"""read → encode → fit → candidates → rank → rules → publish → deliver, for every model and every caller."""

from pyspark.sql import SparkSession

from recs_core.config import Config, Period
from recs_core.console import Steps, log
from recs_core.data import Dataset
from recs_core.encoding.tables import encode
from recs_core.engine import Backend
from recs_core.errors import Faults
from recs_core.model import Model
from recs_core.publishing import publish, warm_start_from
from recs_core.ranker.fitting import learn_ranker, with_ranker
from recs_core.ranking.contexts import stored_requests
from recs_core.ranking.top_n import TopN
from recs_core.reading import open_tables
from recs_core.sinks.sink import sinks_of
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
    return TopN(model, with_ranker(fitted, verdict, data), data.settings, data.period, data.ids)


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
        open_runs(spark, settings.output, model.name) as runs,
        open_event_store(spark, settings, steps) as event_store,
        Backend(spark) as backend,
    ):
        data = encode(inputs.with_history(event_store), settings, backend, steps)
        requests = stored_requests(model, data)
        if event_store:
            report_expiry(event_store, data.period)

        is_new_shop = takes_over(runs.latest(), data)
        latest, earlier = (None, None) if is_new_shop else runs.predecessors(data.period)
        guard(data.sizes, latest, settings.guard)
        previous = warm_start_from(earlier, model, settings)
        top_n = fit(model, data, previous)

        run = publish(runs.publishing(data.period, is_new_shop), top_n, data, requests, previous)
        runs.deliver(sinks)
        runs.expire(spare=run)
        show_run(run, data)
        if event_store:
            compact(event_store, data.period)


def roll_back(model: Model, spark: SparkSession, settings: Config, name: str | None) -> None:
    """Point readers to the named run, or to the one before the latest."""
    sinks = sinks_of(spark, settings, model.name)
    with open_runs(spark, settings.output, model.name) as runs:
        run = runs.roll_back(name)
        runs.deliver(sinks)
    log.info(f"The latest run is now {run.folder}. The next job to publish deletes any later ones.")
    if settings.events.forget:
        log.warning("That run holds any user whom events.forget has listed since. A new run drops them.")
