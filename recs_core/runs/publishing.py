"""Publishing a job's tables as a run: the checks before the fit, and the writing after it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame

from recs_core.columns import REASON, ROW, TABLE
from recs_core.dataset.dataset import Dataset
from recs_core.errors import InputError
from recs_core.runs.guard import guard
from recs_core.runs.health import RunMetrics, add_health, earlier_metrics
from recs_core.runs.ownership import takes_over
from recs_core.runs.run_store import RunStore
from recs_core.runs.warm_start import PreviousRun
from recs_core.storage.entries import Entry

_NO_REJECTED_ROWS = pa.schema([(name, pa.string()) for name in (TABLE, REASON, ROW)]).empty_table()


class EarlierRuns(NamedTuple):
    """What a new run builds on."""

    is_another_shop: bool  # The runs in the folder are another shop's, so the new run replaces them all.
    latest: Entry | None  # The latest run of this period or an earlier one.
    warm_start: PreviousRun | None  # The latest run of an earlier period.


def check_against_earlier_runs(runs: RunStore, data: Dataset) -> EarlierRuns:
    """Refuse a dataset that looks broken beside the published runs, and find the runs to build on."""
    if takes_over(runs.latest(), data):
        return EarlierRuns(is_another_shop=True, latest=None, warm_start=None)
    latest, of_earlier_period = runs.predecessors(data.period)
    guard(data.guard_counts, latest, data.settings.guard, is_stored=bool(data.settings.history))
    warm_start = PreviousRun(of_earlier_period, data.settings) if of_earlier_period else None
    return EarlierRuns(is_another_shop=False, latest=latest, warm_start=warm_start)


def publish(
    runs: RunStore,
    earlier: EarlierRuns,
    data: Dataset,
    tables: Mapping[str, DataFrame | pa.Table],
    model_manifest: Mapping[str, Any],
) -> Entry:
    """Write the tables, the rejected rows, the health figures and the manifest, and then move the pointer."""
    metrics = RunMetrics() if earlier.is_another_shop else earlier_metrics(runs, earlier.latest, data)
    with runs.publishing(data.period, earlier.is_another_shop) as run:
        for name, table in tables.items():
            folder, _, subfolder = name.partition("/")
            with data.timer.step(folder, quiet=bool(subfolder)) as step:
                step.sizes(rows=run.write(name, table))
        if not run.manifest["rows"]["recommendations"] and data.settings.guard.users:
            raise InputError(
                "Nothing was published, since no user has a list: the rules leave no item, or no user. Check "
                "output.exclude_seen, exclude and active_days. To publish it all the same, run again with "
                "--set guard.users=0"
            )
        run.write("rejected", _NO_REJECTED_ROWS if data.rejected is None else data.rejected)
        add_health(run, data, metrics)
        run.manifest.update(
            model_manifest,
            input=data.counts,
            event_rows=data.row_counts.as_json(),
            rejected=data.rejected_counts,
            guard=data.guard_counts,
            seconds=data.timer.seconds,
        )
    return run
