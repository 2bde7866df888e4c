"""Publishing a job's tables as a run: the checks before the fit, and the writing after it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame

from recs_core.columns import REASON, ROW, TABLE
from recs_core.console import StepTimer
from recs_core.dataset.dataset import Dataset
from recs_core.errors import InputError
from recs_core.runs.guard import refuse_large_falls
from recs_core.runs.health import add_health, find_earlier_health
from recs_core.runs.ownership import replaces_another_shop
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
    """Refuse a dataset that looks broken beside the published runs, and find the runs to build on.

    It looks broken if its recent events or its users to serve have fallen far. If the folder has another
    shop's runs, this either raises or lets the new run replace them, with nothing to build on.
    """
    if replaces_another_shop(runs.latest(), data):
        return EarlierRuns(is_another_shop=True, latest=None, warm_start=None)
    # The last run of this period or an earlier one, and the last run of a strictly earlier period.
    latest, of_earlier_period = runs.predecessors(data.period)
    refuse_large_falls(
        data.guard_counts, latest, data.settings.guard, has_history=bool(data.settings.history)
    )
    warm_start = PreviousRun(of_earlier_period, data.settings) if of_earlier_period else None
    return EarlierRuns(is_another_shop=False, latest=latest, warm_start=warm_start)


def publish(
    runs: RunStore,
    earlier: EarlierRuns,
    data: Dataset,
    tables: Mapping[str, DataFrame | pa.Table],
    model_manifest: Mapping[str, Any],
) -> Entry:
    """Write the tables, the rejected rows, the health figures and the manifest, and then move the pointer.

    The health figures are the previous lists' hit rate, and the new lists' coverage and churn. `earlier` has
    the run whose figures they continue, and says whether the folder's runs are another shop's, and so are all
    replaced. `model_manifest` has the model's own keys for the manifest. Returns the new run.
    """
    earlier_health = find_earlier_health(runs, earlier.latest, data)
    with runs.publishing(data.period, replaces_all=earlier.is_another_shop) as run:
        _write_tables(run, tables, data.timer)
        # `guard.users = 0` turns off the checks on users, and so allows a run without any list.
        if data.settings.guard.users > 0:
            _require_a_list(run)
        run.write("rejected", _NO_REJECTED_ROWS if data.rejected is None else data.rejected)
        add_health(run, data, earlier_health)
        run.manifest.update(
            model_manifest,
            input=data.counts,
            event_rows=data.row_counts.as_json(),
            rejected=data.rejected_counts,
            guard=data.guard_counts,  # The next run is refused if its counts fall far below these.
            seconds=data.timer.seconds,
        )
    return run


def _write_tables(run: Entry, tables: Mapping[str, DataFrame | pa.Table], timer: StepTimer) -> None:
    """Write each table into the draft run, as a timed step of the console.

    A table in a subfolder, such as "model/items", is timed under "model" and prints no line of its own.
    """
    for name, table in tables.items():
        top_folder, _, subfolder = name.partition("/")
        with timer.step(top_folder, quiet=bool(subfolder)) as step:
            step.sizes(rows=run.write(name, table))


def _require_a_list(run: Entry) -> None:
    """Refuse a draft run in which no user has a list."""
    if run.manifest["rows"]["recommendations"] == 0:
        raise InputError(
            "Nothing was published, since no user has a list: the rules leave no item, or no user. Check "
            "output.exclude_seen, exclude and active_days. To publish it all the same, run again with "
            "--set guard.users=0"
        )
