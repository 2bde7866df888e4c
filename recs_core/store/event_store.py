"""The store of events: unchanging batches, of which a run appends one with the events that the others lack.

An event in two batches is still one event, so jobs may append and compact at the same time. Whatever
replaces a batch is committed before that batch goes.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import reduce
from math import ceil
from typing import Any

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import IntegralType, StructType

from recs_core.columns import APPENDED, DELIVERED, ID, ITEM, TIME, USER
from recs_core.config import Config, Period, period_at
from recs_core.config.periods import earlier, microseconds
from recs_core.console import Steps
from recs_core.data import EventLog, Table, blaming_input, forgotten_users, with_ids, without
from recs_core.data.log import latest_versions
from recs_core.data.strays import latest_regular_time
from recs_core.engine import Backend, Location
from recs_core.errors import InputError
from recs_core.store.entries import EntryFolder
from recs_core.store.leases import Lease

_FORMAT = 1
_EVENTS = "events"
_MOST_BATCHES = 8
_ROWS_PER_FILE = 10_000_000
_NEVER = -(2**63)

Batches = dict[str, dict[str, Any]]  # Each one's manifest, by its name.


@dataclass(frozen=True)
class EventStore:
    """The events of all deliveries so far. It is read-only without a lease."""

    spark: SparkSession
    settings: Config
    steps: Steps
    lease: Lease | None = None

    def joined(self, delivery: EventLog) -> EventLog:
        """Return the stored events and the delivery's, less the expired and the forgotten."""
        batches = self._batches()
        stored = self._read(batches)
        with self.steps.step("append to history" if self.lease else "read history") as step:
            count, first, has_rejects = delivery.vet(self.settings.events.max_rejected)
            arrived = _in_types_of(stored, delivery.usable.withColumn(APPENDED, _now()))
            period = delivery.period or self._default_period(_union(stored, arrived))
            horizon = self._horizon(period)
            fresh = self._lacking(arrived, stored, max(first, horizon), horizon)
            if self.lease:
                added = self._append(fresh, count) if count else {}
                step.sizes(delivered_rows=count, new_events=_rows(added), stored_before=_rows(batches))
                rows = self._read(batches | added)
            else:
                rows = _union(stored, fresh)
        rows = self._current(arrived.limit(0) if rows is None else rows, horizon)
        return delivery.replaced_by(rows.drop(DELIVERED, APPENDED), period, has_rejects)

    def compact(self, period: Period) -> None:
        """Rewrite the batches that are small, or that hold expired or forgotten events."""
        assert self.lease is not None
        batches, horizon = self._batches(), self._horizon(period)
        stale = {name for name, batch in batches.items() if batch["earliest"] < horizon}
        stale |= self._with_forgotten_users(batches)
        if stale and self.settings.events.id:  # Dropping a correction alone would bring its original back.
            chosen = batches
        else:
            chosen = {name: batches[name] for name in sorted(stale | _small(batches))}
        if (rows := self._read(chosen)) is not None:
            with self.steps.step("compact history") as step:
                # Apart, a correction and its original must both stay.
                current = self._current(rows, horizon) if stale else self._distinct(rows)
                merged = self._append(self._distinct(current) if stale else current, _rows(chosen))
                with self.lease.turn():
                    for name in sorted(chosen, key=lambda name: chosen[name]["created"]):
                        self._entries.retire(name)
                step.sizes(batches=len(chosen), events_kept=_rows(merged))
        self._entries.sweep(self.lease)

    @property
    def _entries(self) -> EntryFolder:
        return EntryFolder(_home(self.spark, self.settings) / "batches", _FORMAT)

    def _batches(self) -> Batches:
        with self.lease.turn() if self.lease else nullcontext():
            batches = self._entries.manifests()
            if self.lease:
                self.lease.use(batches)
            # Without a turn, a compaction could pass between the listing and the reading.
            while not self.lease and batches != (again := self._entries.manifests()):
                batches = again
        for batch in batches.values():
            self._require_same_meaning(batch["settings"])
        return batches

    def _require_same_meaning(self, stored: dict[str, Any]) -> None:
        for key, now in _meaning(self.settings).items():
            if stored.get(key) != now:
                was, given = ("unset" if not x else repr(x) for x in (stored.get(key), now))
                raise InputError(
                    f"The history in {_home(self.spark, self.settings)} was stored with {key} {was}, and "
                    f"it is now {given}. Set it back, or set history.path to a new folder and deliver the "
                    "whole log."
                )

    def _read(self, batches: Batches) -> DataFrame | None:
        schemas: dict[StructType, list[str]] = {}
        for name, batch in batches.items():
            folder = (self._entries.folder / name / _EVENTS).uri
            schemas.setdefault(StructType.fromJson(batch["schema"]), []).append(folder)
        frames = [self.spark.read.schema(schema).parquet(*folders) for schema, folders in schemas.items()]
        return reduce(DataFrame.unionByName, frames) if frames else None

    def _append(self, rows: DataFrame, most_rows: int) -> Batches:
        assert self.lease is not None
        files = max(
            ceil(most_rows / _ROWS_PER_FILE), min(ceil(most_rows / 1e6), Backend(self.spark).parallelism)
        )
        with self._entries.draft(self.lease, "batch") as draft, blaming_input("events"):
            if not draft.write(_EVENTS, rows.repartition(files, USER), earliest=F.min(TIME)):
                return {}
            draft.manifest.update(settings=_meaning(self.settings), schema=rows.schema.jsonValue())
            with self.lease.turn():
                draft.commit()
        return {draft.folder.name: draft.manifest}

    def _lacking(self, arrived: DataFrame, stored: DataFrame | None, first: int, horizon: int) -> DataFrame:
        is_live = F.col(TIME) >= horizon
        if stored is None:
            return arrived.where(is_live)
        content = [name for name in arrived.columns if name not in (DELIVERED, APPENDED)]
        is_same = reduce(Column.__and__, [F.col(f"new.{x}").eqNullSafe(F.col(f"old.{x}")) for x in content])
        if not self.settings.events.id:
            recent = stored.where(F.col(TIME) >= first)
            return arrived.where(is_live).alias("new").join(recent.alias("old"), is_same, "left_anti")
        current = latest_versions(stored, DELIVERED, APPENDED).alias("old")
        both = arrived.alias("new").join(current, F.col(f"new.{ID}") == F.col(f"old.{ID}"), "left")
        is_new = F.col(f"old.{ID}").isNull() & (F.col(f"new.{TIME}") >= horizon)
        corrects = ~is_same & (F.col(f"new.{DELIVERED}") >= F.col(f"old.{DELIVERED}"))
        return both.where(is_new | corrects).select("new.*")

    def _current(self, rows: DataFrame, horizon: int) -> DataFrame:
        rows = latest_versions(rows, DELIVERED, APPENDED) if self.settings.events.id else rows
        return without(rows.where(F.col(TIME) >= horizon), USER, forgotten_users(self.spark, self.settings))

    def _distinct(self, rows: DataFrame) -> DataFrame:
        if self.settings.events.id:
            return latest_versions(rows, DELIVERED, APPENDED)
        return rows.dropDuplicates([name for name in rows.columns if name != APPENDED])

    def _with_forgotten_users(self, batches: Batches) -> set[str]:
        forgotten, rows = forgotten_users(self.spark, self.settings), self._read(batches)
        if forgotten is None or rows is None:
            return set()
        placed = rows.select(USER, F.element_at(F.split(F.input_file_name(), "/"), -3).alias("batch"))
        found = without(placed, USER, forgotten, join="left_semi").select("batch").distinct()
        return {row["batch"] for row in found.collect()}

    def _default_period(self, rows: DataFrame) -> Period | None:
        assert self.settings.history is not None
        latest = latest_regular_time(rows) if self.settings.history.keep_periods else None
        return None if latest is None else period_at(latest, self.settings.period)

    def _horizon(self, period: Period | None) -> int:
        """Return the time before which events have expired."""
        assert self.settings.history is not None
        keep = self.settings.history.keep_periods
        return earlier(period, keep - 1, self.settings.period).start if keep and period else _NEVER


@contextmanager
def open_event_store(spark: SparkSession, settings: Config, steps: Steps) -> Iterator[EventStore | None]:
    """Open the store for writing, if the settings have one."""
    with Lease(_home(spark, settings)).held("history.path") if settings.history else nullcontext() as lease:
        yield EventStore(spark, settings, steps, lease) if lease else None


def _home(spark: SparkSession, settings: Config) -> Location:
    assert settings.history is not None
    return Location.of(spark, settings.history.path, "history.path")


def _meaning(settings: Config) -> dict[str, Any]:
    """Return the settings that say what a stored column means. The others describe one delivery."""
    of_events = [f"events.{key}" for key in ("user", "item", "time", "weight", "id", "seen", "context")]
    return {key: settings.value(key) for key in (*of_events, "period.timezone", "ranker.where")}


def _in_types_of(stored: DataFrame | None, arrived: DataFrame) -> DataFrame:
    for name in () if stored is None else (USER, ITEM):
        kinds = [frame.schema[name].dataType for frame in (stored, arrived) if frame is not None]
        if not all(isinstance(kind, IntegralType) for kind in kinds):  # A union widens those.
            arrived = with_ids(Table("events", arrived), name, name, kinds[0]).frame
    return arrived


def _small(batches: Batches) -> set[str]:
    """Pick the batches to merge. They are of like size, so that an event is rewritten only a few times."""
    chosen: Batches = {}
    if len(batches) > _MOST_BATCHES:
        for name, batch in sorted(batches.items(), key=lambda entry: entry[1]["rows"][_EVENTS]):
            if len(chosen) < _MOST_BATCHES // 2 or batch["rows"][_EVENTS] <= _rows(chosen):
                chosen[name] = batch
    return set(chosen)


def _rows(batches: Batches) -> int:
    return sum(batch["rows"][_EVENTS] for batch in batches.values())


def _union(stored: DataFrame | None, others: DataFrame) -> DataFrame:
    return others if stored is None else stored.unionByName(others)


def _now() -> Column:
    return F.lit(microseconds(datetime.now(UTC)))
