"""Compaction: rewriting the event store's batches, to merge small ones and to delete rows for good.

The new batch is committed before the batches that it replaces are retired, so a crash loses nothing.
"""

import logging
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.columns import APPENDED, ID, TIME, USER
from recs_core.config.periods import Period, to_datetime
from recs_core.console import log
from recs_core.history import deduplication
from recs_core.history.batches import BACKUPS, EVENTS, Batch, ids_present_in, input_batch_records
from recs_core.history.event_store import EventStore
from recs_core.history.retention import BEFORE_ALL_EVENTS, Retention
from recs_core.inputs.id_sets import IdSet

_MAX_BATCHES = 8  # A store with more gets its small batches merged.


class _Deletions(NamedTuple):
    """The rows that a compaction deletes."""

    events_before: int
    input_batch_ids: set[int]
    forgotten_users: bool


def compact(store: EventStore, period: Period) -> None:
    """After a run of `period`, merge small batches, and delete forgotten users and rows past their grace.

    Forgotten users are those that `events.forget` lists. The rows with a grace period are expired events, and
    those of input batches that a user has dropped.
    """
    expired_before = store.expired_before(period)
    # The retention record says when the grace period of each expiry and each drop ends.
    with store.folder.editing_retention() as retention:
        # Only earlier runs decide what is deletable, so that one run with a wrong setting deletes nothing.
        deletable_before = retention.deletable_before(expired_before)
        drops_past_grace = retention.drops_past_grace()
        retention.record_expiry(expired_before, store.end_of_grace())

    batches = store.folder.list_batches()
    dropped_ids = ids_present_in(batches, drops_past_grace)
    names_to_clean = {batch.name for batch in batches if batch.earliest_time < deletable_before}
    names_to_clean |= _names_with_forgotten_users(store, batches)
    # With no batch to clean, no events are deleted by their time, and no forgotten users are looked for.
    deletions = _Deletions(
        events_before=deletable_before if names_to_clean else BEFORE_ALL_EVENTS,
        input_batch_ids=dropped_ids,
        forgotten_users=bool(names_to_clean),
    )

    # With `events.id`, a correction is stored as a further version of its event. The other versions of a
    # deleted event, and the backup of a dropped row, may be in any batch.
    deletes_versions = bool(names_to_clean and store.settings.events.id)
    if dropped_ids or deletes_versions:
        to_rewrite = batches
    else:
        names = names_to_clean | _names_of_small_batches(batches)
        to_rewrite = [batch for batch in batches if batch.name in names]

    if to_rewrite:
        _replace_batches(store, to_rewrite, deletions)
    store.folder.sweep()


def erase_forgotten_events(store: EventStore) -> None:
    """Delete the events of the users that `events.forget` lists, and nothing else."""
    batches = store.folder.list_batches()
    names = _names_with_forgotten_users(store, batches)
    if not names:
        return
    # With `events.id`, the other versions of a deleted event may be in any batch.
    to_rewrite = [batch for batch in batches if batch.name in names or store.settings.events.id]
    deletions = _Deletions(events_before=BEFORE_ALL_EVENTS, input_batch_ids=set(), forgotten_users=True)
    _replace_batches(store, to_rewrite, deletions)
    store.folder.sweep()


def report_expiry(store: EventStore, period: Period) -> None:
    """Log how many stored events have expired for a run of `period`, and until when they can come back."""
    expired_before = store.expired_before(period)
    # Without `history.keep_periods`, nothing expires.
    if expired_before == BEFORE_ALL_EVENTS:
        return
    snapshot = store.snapshot()
    has_expired_rows = any(batch.earliest_time < expired_before for batch in snapshot.batches)
    if snapshot.rows is None or not has_expired_rows:
        return

    # Events before this time are past their grace period and cannot come back, so they are not counted. A
    # corrected event counts once, in its latest version.
    deletable_before = snapshot.retention.deletable_before(expired_before)
    events = deduplication.current_versions(snapshot.rows).where(F.col(TIME) >= deletable_before)
    is_expired = F.col(TIME) < expired_before
    [(event_count, expired_count)] = events.agg(F.count("*"), F.count(F.when(is_expired, 1))).collect()
    if expired_count == 0:
        return

    # Each earlier run's cutoff time -> the end of the grace period of the events before that cutoff.
    expiries = snapshot.retention.expiries
    pending_grace_ends = [grace_end for cutoff, grace_end in expiries.items() if cutoff > deletable_before]
    first_deletion = min([store.end_of_grace(), *pending_grace_ends])
    most_have_expired = 2 * expired_count > event_count
    log.log(
        logging.WARNING if most_have_expired else logging.INFO,
        f"{expired_count:,} of the {event_count:,} stored events have expired, being from before "
        f"{to_datetime(expired_before):%Y-%m-%d %H:%M} UTC. "
        f"Runs from {to_datetime(first_deletion):%Y-%m-%d} on delete them. "
        "Until then, a run with a larger history.keep_periods brings them back.",
    )


def _names_of_small_batches(batches: list[Batch]) -> set[str]:
    """Return the names of the batches to merge, if the store has too many.

    Those are the smallest few, and then each batch that is no larger than the ones before it together.
    Merging only batches of like size means that an event is rewritten only a few times.
    """
    if len(batches) <= _MAX_BATCHES:
        return set()
    names: set[str] = set()
    merged_rows = 0
    for batch in sorted(batches, key=lambda batch: batch.total_rows):
        if len(names) < _MAX_BATCHES // 2 or batch.total_rows <= merged_rows:
            names.add(batch.name)
            merged_rows += batch.total_rows
    return names


def _names_with_forgotten_users(store: EventStore, batches: list[Batch]) -> set[str]:
    """Return the names of the batches that have an event or a backup row of a user in `events.forget`."""
    if not store.forgotten:
        return set()
    batch_name = F.element_at(F.split(F.input_file_name(), "/"), -3)  # A path ends in <batch>/<table>/<file>.
    names: set[str] = set()
    for table in (EVENTS, BACKUPS):
        rows = store.folder.read(batches, table)
        if rows is not None:
            forgotten_rows = store.forgotten.rows_in(rows.select(USER, batch_name.alias("batch")))
            names |= {row["batch"] for row in forgotten_rows.select("batch").distinct().collect()}
    return names


def _replace_batches(store: EventStore, batches: list[Batch], deletions: _Deletions) -> None:
    """Replace `batches` by one batch with their remaining rows, or by none if no row remains.

    `deletions` say which rows go: events before a time, dropped input batches, and users in `events.forget`.
    The new batch is committed before the old ones are retired, so a crash loses nothing.
    """
    max_rows = sum(batch.total_rows for batch in batches)
    # The manifests' notes on each input batch, such as its source, pass to the new batch.
    records = input_batch_records(batches)
    with store.timer.step("compact history") as step:
        tables = _remaining_rows(store, batches, deletions)
        with store.folder.draft() as draft:
            for table, rows in tables.items():
                draft.write_rows(table, rows, max_rows, records)
            if draft.total_rows > 0:
                # A row from before the cutoff stays if a correction moved its event after the cutoff. With
                # that row's time as "earliest", every later run would rewrite the batch to delete the row.
                draft.manifest["earliest"] = max(draft.earliest_time, deletions.events_before)
                store.folder.commit(draft)
        store.folder.retire(batches)

        events_read = sum(batch.row_count(EVENTS) for batch in batches)
        events_kept = draft.row_count(EVENTS)
        step.sizes(batches=len(batches), events_kept=events_kept, deleted=max(events_read - events_kept, 0))


def _remaining_rows(store: EventStore, batches: list[Batch], deletions: _Deletions) -> dict[str, DataFrame]:
    """Return the rows that survive the `deletions`, for each table that the batches have rows in.

    The tables are `EVENTS` and `BACKUPS`. What goes is the dropped input batches, whose backup rows from
    other input batches become events; the users in `events.forget`; and the events before a time.
    """
    tables = {}
    events = store.folder.read_without(batches, deletions.input_batch_ids)
    if events is not None:
        tables[EVENTS] = events
    backups = store.folder.read(batches, BACKUPS)
    if backups is not None:
        tables[BACKUPS] = backups.where(~F.col(APPENDED).isin(list(deletions.input_batch_ids)))

    if deletions.forgotten_users:
        # A correction is a new version of an event, and the latest version says whose event it is. No
        # dropped input batch has a say in that, even while its grace period keeps its rows on disk.
        versions = store.folder.read_without(batches, Retention.read(store.folder.home).drops)
        tables = {
            table: _without_forgotten_users(rows, versions, store.forgotten) for table, rows in tables.items()
        }
    return {
        table: deduplication.without_events_before(rows, deletions.events_before)
        for table, rows in tables.items()
    }


def _without_forgotten_users(rows: DataFrame, versions: DataFrame | None, forgotten: IdSet) -> DataFrame:
    """Remove the rows of the users in `events.forget`, and all versions of those users' events.

    With `events.id`, a correction is a new version of an event, and may change its user. If only a forgotten
    user's correction were removed, the version before would come back. `versions` are the stored rows that
    decide which version is current. If that is None, `rows` decide.
    """
    if forgotten and ID in rows.columns:
        current_events = deduplication.current_versions(rows if versions is None else versions)
        rows = deduplication.without_any_version_of(rows, forgotten.rows_in(current_events))
    return forgotten.remove_from(rows)
