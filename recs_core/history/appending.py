"""Appending an input batch to the event store, as one batch with its new events and its backup rows."""

import logging
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.columns import TIME
from recs_core.config.periods import to_datetime
from recs_core.config.runs import GuardSettings
from recs_core.console import log
from recs_core.guard.alarms import Alarm
from recs_core.history import deduplication
from recs_core.history.auditing import Audit, audit
from recs_core.history.batches import BACKUPS, EVENTS, Batch, BatchFolder, ids_with_fingerprint
from recs_core.history.input_batch import InputBatch
from recs_core.history.snapshot import Snapshot
from recs_core.inputs.read_failures import as_input_errors


class AppendResult(NamedTuple):
    """What became of an input batch."""

    batch: Batch | None  # The batch that holds it, or None if there was nothing to store.
    too_old_count: int  # Its rows that were not stored, since they are old enough to be deleted.
    alarms: list[Alarm]  # Why the guard has set it aside. Empty if it has joined the history.


def append(
    folder: BatchFolder,
    snapshot: Snapshot,
    input_batch: InputBatch,
    deletable_before: int,
    limits: GuardSettings,
    grace_end: int,
) -> AppendResult:
    """Write what the snapshot lacks of an input batch, audit that, and commit it as one new batch.

    Events from before `deletable_before` have expired and are past their grace period, so they are not
    stored. Repeated events are not stored again, except as backup rows. If the audit fails, the batch is
    committed as dropped, and can be restored until `grace_end`.
    """
    summary = input_batch.summary
    too_old_count = _report_too_old(input_batch, deletable_before)
    with folder.draft() as draft, as_input_errors("events"):
        _write_new_rows(draft, snapshot, input_batch, deletable_before, too_old_count)
        if input_batch.event_log.table.files:
            input_batch.event_log.table.files.require_unchanged()
        if draft.total_rows == 0:
            return AppendResult(None, too_old_count, alarms=[])

        findings = Audit(alarms=[])
        if draft.row_count(EVENTS) > 0:
            findings = audit(folder, snapshot, input_batch, draft, limits)
        if findings.alarms:
            is_aside_already = (
                ids_with_fingerprint(snapshot.batches, summary.fingerprint) & snapshot.retention.drops.keys()
            )
            if is_aside_already:
                return AppendResult(None, too_old_count, findings.alarms)
            # The record comes before the commit, so that no run ever counts these rows.
            with folder.editing_retention() as retention:
                retention.put_aside(input_batch.id, grace_end, findings.is_faulty)
        # If another job has just stored an identical input batch, this gives that job's batch.
        batch = folder.commit_unless_raced(draft, summary.fingerprint, snapshot.batches)
    return AppendResult(batch, too_old_count, findings.alarms)


def _write_new_rows(
    draft: Batch, snapshot: Snapshot, input_batch: InputBatch, deletable_before: int, too_old_count: int
) -> None:
    """Write the input batch's new rows into the draft, and its backup rows if it needs any."""
    summary = input_batch.summary
    # What the manifest will say of this input batch. The fingerprint is a hash of its rows, so stored input
    # batches with the same fingerprint were identical to it.
    record: dict[str, object] = {"source": input_batch.describe_source(), "fingerprint": summary.fingerprint}
    if conventions := input_batch.event_log.conventions.as_json():
        record["conventions"] = conventions
    records = {input_batch.id: record}
    # `summary.rows`, the input batch's number of rows, only sets the number of files.
    written = draft.write_rows(
        EVENTS, snapshot.new_rows(input_batch, deletable_before), summary.rows, records
    )
    new_count = written - input_batch.cancellation_count

    identical_ids = ids_with_fingerprint(snapshot.batches, summary.fingerprint)
    # The first run on the same input has stored the backup rows that a rerun would.
    is_rerun = new_count == 0 and bool(identical_ids - snapshot.retention.drops.keys())
    has_repeats = new_count < summary.rows - too_old_count
    if has_repeats and not is_rerun:
        backups = _backup_rows(snapshot, input_batch, draft, deletable_before)
        if backups is not None:
            draft.write_rows(BACKUPS, backups, summary.rows, records)


def _backup_rows(
    snapshot: Snapshot, input_batch: InputBatch, draft: Batch, deletable_before: int
) -> DataFrame | None:
    """Return the input batch's rows to keep as backups, or None if it needs none.

    They replace an earlier input batch's events if that one is dropped. `draft` is the batch being written,
    which has the new events already. Rows from before `deletable_before` have expired for good, and get no
    backup.
    """
    earliest_time = input_batch.summary.first
    if snapshot.rows is None or not deduplication.may_overlap(snapshot.rows, earliest_time):
        return None
    stored_events = snapshot.read_events(draft.frame(EVENTS), since=deletable_before)
    incoming = input_batch.rows.where(F.col(TIME) >= deletable_before)
    return deduplication.backup_rows(incoming, stored_events, earliest_time)


def _report_too_old(input_batch: InputBatch, deletable_before: int) -> int:
    """Return how many of the input batch's rows are from before `deletable_before`, and log any.

    Those rows have expired and are past their grace period, so the history does not store them.
    """
    summary = input_batch.summary
    # `first` is the earliest time in the input batch.
    if summary.first >= deletable_before:
        return 0
    count = input_batch.rows.where(F.col(TIME) < deletable_before).count()
    if count > 0:
        log.log(
            logging.WARNING if count == summary.rows else logging.INFO,
            f"{count:,} of the {summary.rows:,} delivered events are not stored: by history.keep_periods, "
            f"those before {to_datetime(deletable_before):%Y-%m-%d %H:%M} UTC have expired.",
        )
    return count
