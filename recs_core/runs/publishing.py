"""Publishing a job's tables as a run: writing them, checking the lists, and moving the pointer."""

from dataclasses import replace
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.columns import FILE, RANK, REASON, ROW, ROW_NUMBER, TABLE, USER
from recs_core.console import StepTimer, log
from recs_core.dataset.dataset import Dataset
from recs_core.experiment.outcomes import experiment_report, start_of_experiment
from recs_core.guard.alarms import raise_if_any
from recs_core.guard.run_checks import check_lists
from recs_core.guard.summaries import ListCounts
from recs_core.runs.auditing import AuditedRun
from recs_core.runs.changed import add_changed_users
from recs_core.runs.contents import RunContents, Tables
from recs_core.runs.health import add_health, find_earlier_health
from recs_core.runs.run_store import RunStore
from recs_core.runs.user_tables import LISTS, OUTCOMES
from recs_core.storage.entries import Entry

NO_REJECTED_ROWS = pa.schema(
    {
        TABLE: pa.string(),
        REASON: pa.string(),
        ROW: pa.string(),
        FILE: pa.string(),
        ROW_NUMBER: pa.int64(),
        USER: pa.string(),
    }
).empty_table()


def publish(runs: RunStore, audited: AuditedRun, data: Dataset, contents: RunContents) -> Entry:
    """Write the tables, the rejected rows, the health figures and the manifest, and then move the pointer.

    Raises if the guard finds the lists too few or too short. The health figures are the previous lists' hit
    rate, and the new lists' coverage and churn. Returns the new run.
    """
    earlier_health = find_earlier_health(runs, audited.previous, data)
    other_tables = dict(contents.tables)
    lists = other_tables.pop(LISTS)
    assert not isinstance(lists, pa.Table | Entry)
    with runs.publishing(data.period, audited.replaced, audited.replaces_all) as run:
        list_counts = _write_lists(run, lists, data.timer)
        raise_if_any(check_lists(list_counts, audited.comparison, data.settings.guard))
        _write_tables(run, other_tables, data.timer)
        if data.settings.history:
            add_changed_users(run, audited.previous, data, contents.remade)
        run.write("rejected", NO_REJECTED_ROWS if data.rejected is None else data.rejected)
        experiment = _measure_experiment(run, audited.previous, data)
        add_health(run, data, earlier_health, contents.manifest.get("ranker"), experiment)
        run.manifest.update(
            contents.manifest,
            update=_update_report(contents, list_counts.lists),
            input=data.counts,
            new_events=audited.new_events,
            event_rows=data.row_counts.as_json(),
            rejected=data.rejected_counts,
            guard=replace(audited.summary, list_counts=list_counts).as_json(),
            seconds=data.timer.seconds,
        )
    return run


def _measure_experiment(run: Entry, previous: Entry | None, data: Dataset) -> dict[str, Any] | None:
    """Compare the arms of the draft run's experiment, if it has one, and say the verdict on the console."""
    if not data.settings.experiment:
        return None
    with data.timer.step(OUTCOMES, quiet=True):
        report = experiment_report(run.frame(OUTCOMES), data, start_of_experiment(previous, data))
    log.info(f"  {report['verdict']}")
    return report


def _update_report(contents: RunContents, list_count: int) -> dict[str, object]:
    """Return the manifest's "update": which kind of run this is, why, and how many lists it made anew."""
    remade = contents.remade
    lists_made = remade.list_count if remade else list_count
    report: dict[str, object] = {
        "kind": contents.kind,
        "reason": contents.reason,
        "lists_made": lists_made,
        "lists_carried": list_count - lists_made,
    }
    if remade and remade.measured_loss is not None:
        report["measured_loss"] = remade.measured_loss
    return report


def _write_lists(run: Entry, lists: DataFrame, timer: StepTimer) -> ListCounts:
    """Write the users' lists into the draft run as a timed step, and count them on the way."""
    with timer.step(LISTS) as step:
        counts = run.write_measured(LISTS, lists, lists=F.count_if(F.col(RANK) == 1))
        step.sizes(rows=counts["rows"])
    return ListCounts(counts["lists"], filled_places=counts["rows"])


def _write_tables(run: Entry, tables: Tables, timer: StepTimer) -> None:
    """Write each table into the draft run, as a timed step of the console.

    A table in a subfolder, such as "model/items", is timed under "model" and prints no line of its own.
    """
    for name, table in tables.items():
        top_folder, _, subfolder = name.partition("/")
        with timer.step(top_folder, quiet=bool(subfolder)) as step:
            step.sizes(rows=run.write(name, table))
