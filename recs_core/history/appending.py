"""Appending an input batch to the event store, as one batch with its new events and its backup rows."""

import logging
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.columns import TIME
from recs_core.config.periods import to_datetime
from recs_core.console import log
from recs_core.history import deduplication
from recs_core.history.batches import BACKUPS, EVENTS, Batch, BatchFolder, ids_with_fingerprint
from recs_core.history.input_batch import InputBatch
from recs_core.history.retention import Retention
from recs_core.history.snapshot import Snapshot
from recs_core.inputs.read_failures import as_input_errors


class AppendResult(NamedTuple):
    """What became of an input batch."""

    batch: Batch | None  # The batch that holds it, or None if there was nothing to store.
    too_old_count: int  # Its rows that were not stored, since they are old enough to be deleted.
    undone_drops: set[int]  # The ids of dropped input batches that were identical, and so are stored again.


def append(
    folder: BatchFolder, snapshot: Snapshot, input_batch: InputBatch, deletable_before: int
) -> AppendResult:
    """Store what the snapshot lacks of an input batch, except the events from before `deletable_before`.

    Older events have expired and are past their grace period. Repeated events are not stored again, except as
    backup rows. Commits one new batch, or none if there is nothing to store.
    """
    summary = input_batch.summary
    too_old_count = _report_too_old(input_batch, deletable_before)
    # What the manifest will say of this input batch. The fingerprint is a hash of its rows, so stored input
    # batches with the same fingerprint were identical to it.
    records = {input_batch.id: {"source": input_batch.describe_source(), "fingerprint": summary.fingerprint}}
    identical_ids = ids_with_fingerprint(snapshot.batches, summary.fingerprint)
    # The input batches that a user has taken out with --drop-delivery.
    dropped_ids = set(Retention.read(folder.home).drops)
    new_rows = snapshot.new_rows(input_batch, deletable_before)

    with folder.draft() as draft, as_input_errors("events"):
        # `summary.rows`, the input batch's number of rows, only sets the number of files.
        new_count = draft.write_rows(EVENTS, new_rows, summary.rows, records)

        # The first run on the same input has stored the backup rows that a rerun would.
        is_rerun = new_count == 0 and bool(identical_ids - dropped_ids)
        has_repeats = new_count < summary.rows - too_old_count
        if has_repeats and not is_rerun:
            backups = _backup_rows(snapshot, input_batch, draft, deletable_before)
            if backups is not None:
                draft.write_rows(BACKUPS, backups, summary.rows, records)

        batch = None
        if draft.total_rows > 0:
            # If another job has just stored an identical input batch, this gives that job's batch.
            batch = folder.commit_unless_raced(draft, summary.fingerprint, snapshot.batches)

    # Storing a copy of a dropped input batch brings its events back, which the caller warns of.
    undone_drops = identical_ids & dropped_ids if new_count > 0 else set()
    return AppendResult(batch, too_old_count, undone_drops)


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
