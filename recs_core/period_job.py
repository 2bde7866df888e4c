"""What a model's job does around its model: open the stores, read, guard, publish and tidy up."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql import SparkSession

from recs_core.columns import REASON, ROW, TABLE
from recs_core.console import Steps, log
from recs_core.inputs.dataset import Dataset, load_dataset
from recs_core.inputs.frames import open_frames
from recs_core.inputs.history import writable_history
from recs_core.periods import Period
from recs_core.settings import Settings
from recs_core.stores.guard import guard
from recs_core.stores.publishing import Publisher, publisher
from recs_core.stores.runs import Run
from recs_core.stores.saved import Tables
from recs_core.stores.view import check_view, point_view
from recs_core.summary import show_run

_NO_REJECTS = pa.schema([(name, pa.string()) for name in (TABLE, REASON, ROW)]).empty_table()


@dataclass(frozen=True)
class PeriodJob:
    data: Dataset
    steps: Steps
    earlier: Run | None  # What a warm start may begin from.
    _publisher: Publisher

    def publish(self, tables: Tables, summary: dict[str, Any]) -> None:
        data = self.data
        with self._publisher.run(data.period) as draft:
            for name, table in tables.items():
                with self.steps.step(
                    "model" if name.startswith("model/") else name, quiet="/" in name
                ) as step:
                    step.sizes(rows=draft.write(name, table))
            draft.write("rejected", _NO_REJECTS if data.rejected is None else data.rejected)
            draft.manifest.update(
                summary,
                input=data.counts,
                rejected=data.rejected_counts,
                guard=data.sizes,
                seconds=self.steps.seconds,
            )
        if summary["warm_start"]:
            log.info(f"\nStarted warm from the run {summary['warm_start']}")
        show_run(Run(draft.folder, draft.manifest), data)


@contextmanager
def period_job(
    spark: SparkSession, model: str, settings: Settings, period: Period | None
) -> Iterator[PeriodJob]:
    steps = Steps(spark)
    with ExitStack() as held:
        runs = held.enter_context(_publisher(spark, model, settings))
        history = held.enter_context(writable_history(spark, settings, steps)) if settings.history else None
        data = load_dataset(open_frames(spark, settings, period, history), settings, steps)
        held.callback(data.release)
        previous, earlier = runs.predecessors(data.period)
        guard(data.sizes, previous, settings.guard)
        yield PeriodJob(data, steps, earlier if getattr(settings, model).warm_start else None, runs)
        if history:
            history.tidy(data.period)


def roll_back(spark: SparkSession, model: str, settings: Settings, name: str | None) -> None:
    with _publisher(spark, model, settings) as runs:
        run = runs.roll_back(name)
    log.info(f"The latest run is now {run.path}. The next job to publish deletes any later ones.")
    if settings.events.forget:
        log.warning("That run holds any user whom events.forget has listed since. A new run drops them.")


def _publisher(spark: SparkSession, model: str, settings: Settings) -> AbstractContextManager[Publisher]:
    check_view(spark, settings.output, model)
    return publisher(spark, settings.output, model, partial(point_view, spark, settings.output, model))
