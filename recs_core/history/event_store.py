"""The store of events: unchanging batches, of which a run appends one with the events that the others lack.

An event in two batches is still one event, so jobs may append and compact at the same time.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from urllib.parse import unquote

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import IntegralType

from recs_core.columns import APPENDED, DELIVERED, ITEM, TIME, USER
from recs_core.config.periods import DAY, Period, period_at, period_before, to_datetime
from recs_core.config.runs import HistorySettings
from recs_core.config.settings import Settings
from recs_core.console import StepTimer, log
from recs_core.history import deduplication
from recs_core.history.batches import EVENTS, REPEATED, Batches, BatchFolder, held_in, notes_in, rows_in
from recs_core.history.retention import NEVER, Retention, now
from recs_core.inputs.event_log import EventLog, InputSummary
from recs_core.inputs.forgetting import ForgottenUsers
from recs_core.inputs.id_tables import with_ids
from recs_core.inputs.outlier_times import latest_regular_time
from recs_core.inputs.read_failures import as_input_errors
from recs_core.inputs.table import Table
from recs_core.storage.leases import Lease
from recs_core.storage.location import Location

# The settings that say what a stored column means. The others describe one delivery.
_MEANING = [f"events.{key}" for key in ("user", "item", "time", "weight", "id", "seen", "context", "basket")]
_MEANING += ["period.timezone", "ranker.where"]
_FILES_NAMED = 3


@dataclass(frozen=True)
class EventStore:
    """The events of all deliveries so far. It is read-only without a lease."""

    spark: SparkSession
    settings: Settings
    steps: StepTimer
    lease: Lease | None = None

    @property
    def history(self) -> HistorySettings:
        assert self.settings.history is not None
        return self.settings.history

    @cached_property
    def folder(self) -> BatchFolder:
        home = Location.of(self.spark, self.history.path, "history.path")
        return BatchFolder(home, {key: self.settings.value(key) for key in _MEANING}, self.lease)

    @cached_property
    def forgotten(self) -> ForgottenUsers:
        return ForgottenUsers.open(self.spark, self.settings)

    def joined(self, delivery: EventLog) -> EventLog:
        """Return the stored events and the delivery's, less the expired, the dropped and the forgotten."""
        batches, retention = self.folder.list(), Retention.read(self.folder.home)
        stored = self.live(batches, set(retention.dropped))
        with self.steps.step("append to history" if self.lease else "read history") as step:
            summary = delivery.validate(self.settings.events.max_rejected)
            arrived = _in_types_of(stored, delivery.usable.withColumn(APPENDED, F.lit(appended := now())))
            stored = stored or arrived.limit(0)
            period = delivery.period or self._default_period(stored.unionByName(arrived))
            final = retention.final_horizon(horizon := self.horizon(period))
            rows, row_counts = (
                deduplication.lacking(arrived, stored, summary.first, final),
                summary.row_counts,
            )
            if self.lease and summary.rows:
                too_old = _count_too_old(arrived, summary, final)
                added = self._append(
                    _Delivery(appended, self._source(delivery), arrived, rows, summary, too_old),
                    batches,
                    stored,
                    final,
                )
                rows, new = self.folder.read(added) or rows.limit(0), rows_in(added, EVENTS)
                row_counts = replace(row_counts, kept=row_counts.kept - too_old, events=new)
                step.summary = f"{summary.rows:,} delivered rows, {new:,} new events"
                step.summary += "".join(f", as the delivery {delivery_name(x)}" for x in notes_in(added))
        rows = deduplication.current(stored.unionByName(rows)).where(F.col(TIME) >= horizon)
        return delivery.replaced_by(
            self.forgotten.remove_from(rows).drop(DELIVERED, APPENDED), period, row_counts
        )

    def live(self, batches: Batches, dropped: set[int]) -> DataFrame | None:
        """Read the rows of these batches, less these deliveries."""
        events, repeats = self.folder.read(batches), self.folder.read(batches, REPEATED)
        return events and deduplication.without_deliveries(events, repeats, held_in(batches, dropped))

    def horizon(self, period: Period | None) -> int:
        """Return the time before which events have expired."""
        keep = self.history.keep_periods
        return period_before(period, keep - 1, self.settings.period).start if keep and period else NEVER

    def end_of_grace(self) -> int:
        return now() + int(self.history.grace_days * DAY)

    def retain(self, change: Callable[[Retention, int], Retention]) -> Retention:
        """Change what is to leave the store, given the end of a grace that begins now. Returns what stood."""
        assert self.lease is not None
        with self.lease.turn():
            before = Retention.read(self.folder.home)
            if (after := change(before, self.end_of_grace())) != before:
                after.write(self.folder.home)
        return before

    def _source(self, delivery: EventLog) -> str | None:
        """Name where a delivery came from. A folder or a glob holds other files every night."""
        source, files = self.settings.events, (delivery.unfiltered or delivery.rows).inputFiles()
        names = sorted(unquote(file.rpartition("/")[2]) for file in files)
        if not (source.path and names) or source.path.endswith(f"/{names[0]}"):
            return source.path or source.table
        period_before = f"{len(names) - _FILES_NAMED:,} files, and " * (len(names) > _FILES_NAMED)
        return f"{source.path}: {period_before}{', '.join(names[-_FILES_NAMED:])}"

    def _append(self, delivery: "_Delivery", batches: Batches, stored: DataFrame, final: int) -> Batches:
        assert self.lease is not None
        summary, folder = delivery.summary, self.folder
        notes = {delivery.appended: {"source": delivery.source, "fingerprint": summary.fingerprint}}
        dropped = Retention.read(folder.home).dropped

        def twins_in(some: Batches) -> set[int]:
            return {x for x, note in notes_in(some).items() if note.get("fingerprint") == summary.fingerprint}

        with folder.draft() as batch, as_input_errors("events"):
            new = folder.write(batch, EVENTS, delivery.fresh, summary.rows, notes)
            for twin in twins_in(batches) & dropped.keys() if new else ():
                log.warning(f"This delivery is the dropped {delivery_name(twin)}, and is now stored again.")
            is_a_rerun = not new and twins_in(batches) - dropped.keys()
            has_repeats = batches and new < summary.rows - delivery.too_old
            if has_repeats and not is_a_rerun and deduplication.may_overlap(stored, summary.first):
                known = deduplication.current(stored.unionByName(batch.frame(EVENTS)))
                known, arrived = (x.where(F.col(TIME) >= final) for x in (known, delivery.rows))
                if repeats := deduplication.repeated(
                    arrived, self.forgotten.remove_from(known), summary.first
                ):
                    folder.write(batch, REPEATED, repeats, summary.rows, notes)
            if not rows_in({batch.name: batch.manifest}):
                return {}
            with self.lease.turn():
                for name, other in folder.entries.manifests().items():
                    if twins_in({name: other}) - twins_in(batches):  # Another job has just stored the same.
                        self.lease.use([name])
                        return {name: other}
                batch.commit()
        return {batch.name: batch.manifest}

    def _default_period(self, rows: DataFrame) -> Period | None:
        latest = latest_regular_time(rows) if self.history.keep_periods else None
        return None if latest is None else period_at(latest, self.settings.period)


@dataclass(frozen=True)
class _Delivery:
    """A delivery on its way into the store."""

    appended: int
    source: str | None
    rows: DataFrame
    fresh: DataFrame  # Those that the store lacks.
    summary: InputSummary
    too_old: int


@contextmanager
def open_event_store(
    spark: SparkSession, settings: Settings, steps: StepTimer
) -> Iterator[EventStore | None]:
    """Open the store for writing, if the settings have one."""
    store = EventStore(spark, settings, steps)
    with Lease(store.folder.home).held("history.path") if settings.history else nullcontext() as lease:
        yield replace(store, lease=lease) if lease else None


def delivery_name(appended: int) -> str:
    return f"{to_datetime(appended):%Y%m%dT%H%M%S.%f}"


def _count_too_old(arrived: DataFrame, summary: InputSummary, final: int) -> int:
    count = arrived.where(F.col(TIME) < final).count() if summary.first < final else 0
    if count:
        log.log(
            logging.WARNING if count == summary.rows else logging.INFO,
            f"{count:,} of the {summary.rows:,} delivered events are not stored: by history.keep_periods, "
            f"those before {to_datetime(final):%Y-%m-%d %H:%M} UTC have expired.",
        )
    return count


def _in_types_of(stored: DataFrame | None, arrived: DataFrame) -> DataFrame:
    for name in () if stored is None else (USER, ITEM):
        kinds = [frame.schema[name].dataType for frame in (stored, arrived) if frame is not None]
        if not all(isinstance(kind, IntegralType) for kind in kinds):  # A union widens those.
            arrived = with_ids(Table("events", arrived), name, name, kinds[0]).frame
    return arrived
