"""The event store: immutable batches, to which each run appends one with the events that the others lack.

An event in two batches is still one event, so jobs may append and compact at the same time.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recs_core.columns import DELIVERED, TIME
from recs_core.config.periods import DAY, Period, period_at, period_before, to_datetime
from recs_core.config.runs import HistorySettings
from recs_core.config.settings import Settings
from recs_core.console import Step, StepTimer
from recs_core.errors import InputError, SuspectEvents
from recs_core.guard.alarms import refusal
from recs_core.guard.calendar import DailyCounts
from recs_core.history.appending import append
from recs_core.history.batches import EVENTS, BatchFolder, input_batch_records
from recs_core.history.input_batch import InputBatch, input_batch_name, rejecting_ids_of_other_types
from recs_core.history.retention import BEFORE_ALL_EVENTS, Retention, now
from recs_core.history.snapshot import Snapshot
from recs_core.inputs.conventions import Conventions, Recall
from recs_core.inputs.event_log import EventLog
from recs_core.inputs.forgetting import forgotten_users
from recs_core.inputs.id_sets import IdSet
from recs_core.inputs.outlier_times import first_outlier_time
from recs_core.inputs.row_counts import RowCounts
from recs_core.storage.leases import Lease
from recs_core.storage.location import Location

# The settings that say what a stored column means. The other settings of [events] describe one input batch.
_COLUMN_SETTINGS = [
    "events.user",
    "events.item",
    "events.time",
    "events.weight",
    "events.id",
    "events.kind",
    "events.seen",
    "events.context",
    "events.basket",
    "period.timezone",
    "ranker.where",
]


@dataclass(frozen=True)
class EventStore:
    """The events of all input batches so far. The store is read-only without a lease."""

    spark: SparkSession
    settings: Settings
    timer: StepTimer
    lease: Lease | None = None
    # The ids of the input batches that this job has added to the history.
    appended_ids: list[int] = field(default_factory=list)

    @cached_property
    def folder(self) -> BatchFolder:
        """The store's batches in `history.path`.

        The folder gets the settings that say what the stored columns mean, such as `events.user`, and refuses
        batches that were stored under others.
        """
        home = Location.of(self.spark, self._history_settings.path, "history.path")
        column_settings = {key: self.settings.value(key) for key in _COLUMN_SETTINGS}
        return BatchFolder(home, column_settings, self.lease)

    @cached_property
    def forgotten(self) -> IdSet:
        """The users that `events.forget` lists, whose events are left out. Falsy without that setting."""
        return forgotten_users(self.spark, self.settings)

    def joined(self, input_log: EventLog) -> EventLog:
        """Return the stored events together with those of `input_log`. A writable store appends the new ones.

        A store is writable if it has a lease. It raises if the guard refuses the new events, which are then
        set aside. The result leaves out expired events, dropped input batches, and the users in
        `events.forget`.
        """
        snapshot = self.snapshot()
        with self.timer.step("append to history" if self.lease else "read history") as step:
            input_batch = self._checked_input_batch(input_log, snapshot)
            input_log = input_batch.event_log
            # Expiry counts back from the period that was asked for, or else from that of the latest event.
            period = input_log.period or self._period_for_expiry(snapshot, input_batch)
            expired_before = self.expired_before(period)
            deletable_before = snapshot.retention.deletable_before(expired_before)
            if self.lease and not input_batch.is_empty:
                new_rows, row_counts = self._store_input_batch(input_batch, snapshot, deletable_before, step)
            else:
                new_rows = snapshot.new_rows(input_batch, deletable_before)
                row_counts = input_batch.summary.row_counts

        events = snapshot.read_events(new_rows, since=expired_before)
        # `DELIVERED`, the time of a row's file, served only to order an event's versions.
        return input_log.with_usable_rows(events.drop(DELIVERED), period, row_counts)

    def snapshot(self) -> Snapshot:
        """List the batches, and open their events without those of the input batches that a user dropped."""
        batches = self.folder.list_batches()
        retention = Retention.read(self.folder.home)  # The record of what is dropped or has expired.
        rows = self.folder.read_without(batches, retention.drops)
        return Snapshot(batches, retention, rows, self.forgotten)

    def conventions(self) -> Conventions:
        """Return how the latest input batches that count were written, for one that shows too little."""
        records = input_batch_records(self.folder.list_batches())
        dropped_ids = Retention.read(self.folder.home).drops
        known: dict[str, Any] = {}
        for input_batch_id in sorted(records.keys() - dropped_ids.keys()):
            known |= records[input_batch_id].get("conventions", {})
        return Conventions(known.get("time_format"), known.get("json_schema"))

    def expired_before(self, period: Period | None) -> int:
        """Return the time before which `history.keep_periods` expires events, for a run of `period`.

        Without that setting or without a period, the time is so early that nothing expires.
        """
        keep_periods = self._history_settings.keep_periods
        if keep_periods is None or period is None:
            return BEFORE_ALL_EVENTS
        earliest_kept_period = period_before(period, keep_periods - 1, self.settings.period)
        return earliest_kept_period.start

    def end_of_grace(self) -> int:
        """Return the time at which a grace period that begins at this moment ends.

        Until then, the events that expire or are dropped at this moment stay on disk, and can be restored.
        """
        return now() + int(self._history_settings.grace_days * DAY)

    @contextmanager
    def setting_aside_if_refused(self) -> Iterator[None]:
        """Take this job's input batch out of the history again, if the block suspects it of a fault.

        A failure with another cause, such as an items table that was cut short, leaves the new events stored.
        """
        try:
            yield
        except SuspectEvents as error:
            if not self.appended_ids:
                raise
            with self.folder.editing_retention() as retention:
                for input_batch_id in self.appended_ids:
                    retention.put_aside(input_batch_id, self.end_of_grace(), is_faulty=False)
            raise self._with_note_of_setting_aside(error, self.appended_ids[-1]) from None

    @property
    def _history_settings(self) -> HistorySettings:
        """The config's `[history]`. A store is made only if the config has that section."""
        assert self.settings.history is not None
        return self.settings.history

    def _checked_input_batch(self, input_log: EventLog, snapshot: Snapshot) -> InputBatch:
        """Check the source's rows, and reject those that lie far after all other events, stored or new."""
        events = self.settings.events
        if snapshot.rows is not None:
            input_log = rejecting_ids_of_other_types(input_log, snapshot.rows)
        summary = input_log.validate(events.max_rejected)
        if summary.rows > 0:
            outliers_from = first_outlier_time(DailyCounts(snapshot.by_day + summary.by_day))
            period = input_log.period
            # A user who asks for the outliers' period says that their times are right.
            if outliers_from is not None and (period is None or period.end <= outliers_from):
                input_log = input_log.rejecting_outliers(outliers_from)
                summary = input_log.validate(events.max_rejected)
        input_log.check_event_ids(events)
        return InputBatch.of(input_log, summary, events, snapshot.rows)

    def _with_note_of_setting_aside(self, error: InputError, input_batch_id: int) -> InputError:
        """Add to a refusal what has become of the night's events. Its last line stays the advice."""
        name = input_batch_name(input_batch_id)
        note = (
            f"The new events are set aside as the delivery {name}, and no run uses them. A run that passes "
            f"with the same source takes them in, and so does --restore-delivery {name} until "
            f"{to_datetime(self.end_of_grace()):%Y-%m-%d}."
        )
        *findings, advice = str(error).splitlines()
        lines = [*findings, note, advice] if findings else [advice, note]
        return InputError("\n".join(lines), error.remedies)

    def _store_input_batch(
        self, input_batch: InputBatch, snapshot: Snapshot, deletable_before: int, step: Step
    ) -> tuple[DataFrame, RowCounts]:
        """Append an input batch, and describe the result in the console's `step`. Raises if its audit fails.

        Events from before `deletable_before` have expired for good, and are not stored. Returns the new
        rows, read back from disk, and the counts of what became of the source's rows.
        """
        result = append(
            self.folder, snapshot, input_batch, deletable_before, self.settings.guard, self.end_of_grace()
        )
        is_own_batch = result.batch is not None and input_batch.id in input_batch_records([result.batch])
        if result.alarms:
            error = refusal(result.alarms)
            raise self._with_note_of_setting_aside(error, input_batch.id) if is_own_batch else error
        if is_own_batch:
            self.appended_ids.append(input_batch.id)

        # There is no batch if nothing had to be stored.
        new_batches = [result.batch] if result.batch else []
        new_count = sum(batch.row_count(EVENTS) for batch in new_batches) - input_batch.cancellation_count
        step.summary = f"{input_batch.summary.rows:,} delivered rows, {new_count:,} new events"
        if input_batch.cancellation_count > 0:
            step.summary += f", {input_batch.cancellation_count:,} cancelled"
        for input_batch_id in input_batch_records(new_batches):
            step.summary += f", as the delivery {input_batch_name(input_batch_id)}"

        new_rows = self.folder.read(new_batches, EVENTS)
        if new_rows is None:
            new_rows = input_batch.rows.limit(0)
        row_counts = input_batch.summary.row_counts
        # `kept` counts the rows that were neither rejected nor filtered out. Too old rows count as filtered.
        return new_rows, replace(row_counts, kept=row_counts.kept - result.too_old_count, events=new_count)

    def _period_for_expiry(self, snapshot: Snapshot, input_batch: InputBatch) -> Period | None:
        """Return the period of the latest stored or new event, from which `history.keep_periods` counts back.

        Without that setting, return None and save the pass over the rows.
        """
        if self._history_settings.keep_periods is None:
            return None
        rows = snapshot.rows_with(input_batch.rows)
        # A history may hold outliers, which could make all other events expire.
        outliers_from = first_outlier_time(DailyCounts(snapshot.by_day + input_batch.summary.by_day))
        if outliers_from is not None:
            rows = rows.where(F.col(TIME) < outliers_from)
        [(latest_time,)] = rows.agg(F.max(TIME)).collect()
        return None if latest_time is None else period_at(latest_time, self.settings.period)


def recall_from_history(spark: SparkSession, settings: Settings) -> Recall:
    """Return the call that says how the events of earlier nights were written, if there is a history."""
    return EventStore(spark, settings, StepTimer(spark)).conventions if settings.history else Conventions


@contextmanager
def open_event_store(
    spark: SparkSession, settings: Settings, timer: StepTimer
) -> Iterator[EventStore | None]:
    """Yield the store with a lease for writing, or None if the settings have no `[history]`."""
    if not settings.history:
        yield None
        return
    home = Location.of(spark, settings.history.path, "history.path")
    with Lease(home).held("history.path") as lease:
        yield EventStore(spark, settings, timer, lease)
