"""The audit of an input batch, between the writing of its batch and the commit."""

from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.columns import APPENDED, ID
from recs_core.config.runs import GuardSettings
from recs_core.guard import input_batch_checks as checks
from recs_core.guard.alarms import Alarm
from recs_core.guard.calendar import DailyCounts
from recs_core.history import deduplication
from recs_core.history.batches import EVENTS, Batch, BatchFolder, ids_present_in
from recs_core.history.input_batch import InputBatch, input_batch_name
from recs_core.history.overlap import bound_overlap, measure_overlap, measure_usual_ids
from recs_core.history.snapshot import Snapshot
from recs_core.inputs.outlier_times import count_by_day
from recs_core.inputs.versions import is_another_event, merges_other_events


class Audit(NamedTuple):
    """What the guard found. The input batch passes if there are no alarms."""

    alarms: list[Alarm]
    # Whether its own rows failed a check. Any later input batch that holds them all is then refused too.
    is_faulty: bool = False


def audit(
    folder: BatchFolder,
    snapshot: Snapshot,
    input_batch: InputBatch,
    draft: Batch,
    limits: GuardSettings,
) -> Audit:
    """Check that an input batch belongs to the history. The `draft` has its rows that are not stored yet."""
    new_rows = draft.frame(EVENTS)
    repeats = _check_repeated_faults(folder, snapshot, input_batch, new_rows, limits)
    if repeats:
        return Audit(repeats)
    if snapshot.rows is None or not snapshot.by_day or not limits.same_shop:
        return Audit(alarms=[])

    alarms = []
    new_events = new_rows
    by_day = draft.by_day
    if ID in new_rows.columns:
        alarms = _check_event_ids(new_rows, snapshot.rows)
        new_events = new_rows.join(snapshot.rows, ID, "left_anti")  # The others are corrections.
        by_day = count_by_day(new_events)
    assert by_day is not None
    alarms = alarms or _check_new_events(new_events, by_day, snapshot)
    return Audit(alarms, is_faulty=bool(alarms))


def _check_new_events(new_events: DataFrame, by_day: DailyCounts, snapshot: Snapshot) -> list[Alarm]:
    """Check that the new events' ids and days fit those of the history."""
    if by_day.total() < checks.MIN_IDS:
        return []
    alarms = _check_users_and_items(new_events, by_day, snapshot)
    return alarms or checks.check_backdating(by_day, snapshot.by_day)


def _check_users_and_items(new_events: DataFrame, by_day: DailyCounts, snapshot: Snapshot) -> list[Alarm]:
    """Check that the new events' ids are as familiar as usual, by the cheapest measure that can tell."""
    assert snapshot.rows is not None
    if not checks.needs_the_past(bound_overlap(new_events, snapshot.rows)):
        return []
    overlap = measure_overlap(new_events, snapshot.rows)
    if not checks.needs_the_past(overlap):
        return []
    return checks.check_ids(overlap, measure_usual_ids(snapshot.rows, snapshot.by_day, by_day))


def _check_event_ids(new_rows: DataFrame, stored_rows: DataFrame) -> list[Alarm]:
    """Refuse rows that would replace unrelated stored events, as when each file numbers its rows from 1."""
    pairs = new_rows.alias("new").join(deduplication.current_versions(stored_rows).alias("old"), ID, "left")
    [(row_count, replaced_count)] = pairs.agg(F.count("*"), F.count_if(is_another_event())).collect()
    if not merges_other_events(replaced_count, row_count):
        return []
    finding = (
        f"{replaced_count:,} of the delivery's {row_count:,} new rows have the events.id of a stored event "
        "with another user, item and time, which they would replace. Check that no id is ever used again."
    )
    return [Alarm(finding, checks.OVERRIDE)]


def _check_repeated_faults(
    folder: BatchFolder,
    snapshot: Snapshot,
    input_batch: InputBatch,
    new_rows: DataFrame,
    limits: GuardSettings,
) -> list[Alarm]:
    """Refuse an input batch that would bring back all of one that a user dropped, or whose rows were faulty.

    In a growing folder, a bad file would otherwise pass as soon as enough good ones stand beside it.
    """
    retention = snapshot.retention
    barred_ids = retention.dropped_by_a_user() | (retention.faulty_ids() if limits.same_shop else set())
    barred_ids = ids_present_in(snapshot.batches, barred_ids)
    stored_rows = folder.read(snapshot.batches, EVENTS) if barred_ids else None
    if stored_rows is None:
        return []
    barred_rows = deduplication.without_cancellations(stored_rows).where(F.col(APPENDED).isin(*barred_ids))
    alarms = []
    for input_batch_id in sorted(deduplication.brought_back(barred_rows, input_batch.rows, new_rows)):
        name = input_batch_name(input_batch_id)
        was_refused = input_batch_id in retention.set_aside
        finding = (
            f"The source still has all the events of the delivery {name}, which was "
            f"{'refused' if was_refused else 'dropped'}. Take them out of the source, or if they are right, "
            f"run --restore-delivery {name} first."
        )
        alarms.append(Alarm(finding, checks.OVERRIDE if was_refused else ()))
    return alarms
