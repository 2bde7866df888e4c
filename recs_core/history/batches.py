"""The event store's batches as files. docs/operations.md has their format.

A batch has up to two tables: events, and the backup rows that `deduplication.py` describes. A new batch holds
one input batch, and a compacted batch holds several.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import reduce
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from recs_core.columns import APPENDED, TIME, USER, WEIGHT
from recs_core.errors import InputError
from recs_core.guard.calendar import DailyCounts
from recs_core.history import deduplication
from recs_core.history.retention import Retention
from recs_core.inputs.outlier_times import count_by_day
from recs_core.spark.backend import Backend
from recs_core.storage.entries import Entry, EntryFolder
from recs_core.storage.layout import BATCHES
from recs_core.storage.leases import Lease
from recs_core.storage.location import Location

# The folders of a batch's two tables.
EVENTS = "events"
BACKUPS = "repeated"

_PLAIN_FORMAT = 1
_FORMAT = 2  # Only a batch with cancellations needs it. A reader of format 1 would count those as events.
_SCHEMA_KEYS = {EVENTS: "schema", BACKUPS: "repeated_schema"}  # Where the manifest has each table's schema.
_INPUT_BATCHES_KEY = "deliveries"  # Where the manifest lists the input batches.
_BY_DAY_KEY = "by_day"
_MIN_ROWS_PER_FILE = 1_000_000
_MAX_ROWS_PER_FILE = 2_000_000  # With more rows in a task, finding the distinct ones spills to disk.

# Id of an input batch -> its "source" and "fingerprint" in a manifest. Either may be missing.
InputBatchRecords = dict[int, dict[str, Any]]


class Batch(Entry):
    """A batch of the event store, or the draft of one."""

    def row_count(self, table: str) -> int:
        """Return the number of rows in one of the two tables: `EVENTS`, or `BACKUPS` for the backup rows."""
        return self.manifest["rows"].get(table, 0)

    @property
    def total_rows(self) -> int:
        """The number of events and backup rows together."""
        return self.row_count(EVENTS) + self.row_count(BACKUPS)

    @property
    def earliest_time(self) -> int:
        """The time of the batch's earliest row, by which a compaction sees whether it has rows to delete.

        If a compaction wrote the batch, this is at least the time before which that compaction deleted
        events.
        """
        return self.manifest["earliest"]

    @property
    def by_day(self) -> DailyCounts | None:
        """The number of rows of `EVENTS` on each day. The format does not oblige a manifest to have them."""
        counts = self.manifest.get(_BY_DAY_KEY)
        return None if counts is None else DailyCounts.from_json(counts)

    def write_rows(self, table: str, rows: DataFrame, max_rows: int, records: InputBatchRecords) -> int:
        """Write `rows` without duplicates as a table of this draft, and return how many were written.

        `table` is `EVENTS`, or `BACKUPS` for backup rows. `max_rows` is an upper bound of the number of rows,
        and sets the number of files. `records` maps the id of an input batch to its source and the hash of
        its rows.

        The manifest gets the table's schema, the earliest time, the events by day, and the records of the
        input batches that occur in the rows. Later jobs then know those without reading the rows.
        """
        rows = rows.repartition(self._file_count(max_rows), USER)
        if table == BACKUPS:
            # An event's backup rows are stored as one row, which lists all input batches that had the event.
            rows = deduplication.group_backups(rows)
            input_batch_ids = deduplication.grouped_input_batch_ids()  # An array for each row.
        else:
            rows = rows.distinct()
            input_batch_ids = F.array(APPENDED)  # This column has the id of the row's one input batch.
        distinct_ids = F.array_distinct(F.flatten(F.collect_set(input_batch_ids)))
        # The ids go as JSON, since Spark 3.5 hands an observed array over as a Java object.
        aggregates = self.write_measured(
            table,
            rows,
            earliest=F.min(TIME),
            ids=F.to_json(distinct_ids),
            cancellations=F.count_if(F.col(WEIGHT).isNull()),
        )
        if aggregates["cancellations"] > 0:
            self.manifest["format_version"] = _FORMAT

        self.manifest[_SCHEMA_KEYS[table]] = rows.schema.jsonValue()
        # The draft's other table may have set an earliest time. A table without rows has None.
        times = [time for time in (self.manifest["earliest"], aggregates["earliest"]) if time is not None]
        self.manifest["earliest"] = min(times, default=None)
        if table == EVENTS and aggregates["rows"] > 0:
            self.manifest[_BY_DAY_KEY] = count_by_day(self.frame(EVENTS)).as_json()
        self._list_input_batches(json.loads(aggregates["ids"]), records)
        return aggregates["rows"]

    def _file_count(self, row_count: int) -> int:
        """Return a number of files that keeps all cores busy, unless the files would then be small."""
        # The smallest multiple of the cores at which no file has more than the maximum of rows.
        for_all_cores = Backend(self.folder.spark).block_count(row_count, _MAX_ROWS_PER_FILE)
        return min(for_all_cores, 1 + row_count // _MIN_ROWS_PER_FILE)

    def _list_input_batches(self, ids: list[int], records: InputBatchRecords) -> None:
        """Add the input batches with these ids to the manifest's list, which is in the order of the ids.

        Each is listed as its id under the key `appended`, with its source and its rows' hash from `records`.
        """
        listed = input_batch_records([self])
        for input_batch_id in ids:
            listed[input_batch_id] = {APPENDED: input_batch_id} | records.get(input_batch_id, {})
        self.manifest[_INPUT_BATCHES_KEY] = [listed[input_batch_id] for input_batch_id in sorted(listed)]


@dataclass(frozen=True)
class BatchFolder:
    """The batches of one store. They can be written only with a lease."""

    home: Location
    column_settings: dict[str, Any]  # The settings that say what the stored columns mean, by key.
    lease: Lease | None

    def list_batches(self) -> list[Batch]:
        """List the batches by name. With a lease, no other job deletes their files until this job ends."""
        if self.lease:
            with self.lease.turn():
                batches = self._committed_batches()
                self.lease.use(batch.name for batch in batches)
        else:
            batches = self._list_until_stable()
        for batch in batches:
            # This raises if a setting such as `events.user` has changed since the batch was stored.
            self._require_same_column_settings(batch)
        return batches

    def read(self, batches: list[Batch], table: str) -> DataFrame | None:
        """Read one table of these batches as one frame, or return None if it has no rows.

        `table` is `EVENTS`, or `BACKUPS` for the backup rows.
        """
        # Batches may differ in schema, such as in the width of integer ids. Each schema gets one scan.
        paths_by_schema: dict[StructType, list[str]] = defaultdict(list)
        for batch in batches:
            if batch.row_count(table) > 0:
                schema = StructType.fromJson(batch.manifest[_SCHEMA_KEYS[table]])
                paths_by_schema[schema].append((batch.folder / table).escaped_uri)
        if not paths_by_schema:
            return None
        spark = self.home.spark
        scans = [spark.read.schema(schema).parquet(*paths) for schema, paths in paths_by_schema.items()]
        rows = reduce(DataFrame.unionByName, scans)
        # A stored backup row lists several input batches. Callers get a row for each of those.
        return deduplication.ungroup_backups(rows) if table == BACKUPS else rows

    def read_without(self, batches: list[Batch], dropped_ids: Iterable[int]) -> DataFrame | None:
        """Read the batches' events, with backup rows in place of the rows of the dropped input batches.

        `dropped_ids` are the input batches that a user has taken out. With `events.id`, the result has both a
        corrected event and its corrections. Returns None if the batches have no events.
        """
        events = self.read(batches, EVENTS)
        if events is None:
            return None
        backups = self.read(batches, BACKUPS)
        return deduplication.without_input_batches(events, backups, ids_present_in(batches, dropped_ids))

    @contextmanager
    def draft(self) -> Iterator[Batch]:
        """Begin a batch, of which nothing is left unless the block commits it."""
        assert self.lease is not None
        with self._entries.draft(self.lease, "batch") as entry:
            # "settings" are those that say what the stored columns mean. Writing rows fills in the other two:
            # the earliest event's time, and the list of input batches.
            entry.manifest.update(
                {"settings": self.column_settings, "earliest": None, _INPUT_BATCHES_KEY: []}
            )
            entry.manifest["format_version"] = _PLAIN_FORMAT
            yield Batch(entry.folder, entry.manifest)

    def commit(self, draft: Batch) -> None:
        """Make a draft part of the store."""
        assert self.lease is not None
        with self.lease.turn():
            draft.commit()

    def commit_unless_raced(self, draft: Batch, fingerprint: str, batches_before: list[Batch]) -> Batch:
        """Commit the draft of an input batch, and return the draft.

        If another job has stored an identical input batch since `batches_before` were listed, return that
        job's batch instead, and commit nothing. `fingerprint` is the hash of the input batch's rows, by which
        identical ones are found.
        """
        assert self.lease is not None
        ids_before = ids_with_fingerprint(batches_before, fingerprint)
        with self.lease.turn():
            for batch in self._committed_batches():
                if ids_with_fingerprint([batch], fingerprint) - ids_before:
                    self.lease.use([batch.name])
                    return batch
            draft.commit()
        return draft

    @contextmanager
    def editing_retention(self) -> Iterator[Retention]:
        """Yield the retention record, and save the block's changes to it. Other jobs wait meanwhile.

        The record lists the dropped input batches and the cutoffs of expiry, each with the end of its grace
        period.
        """
        assert self.lease is not None
        with self.lease.turn():
            original = Retention.read(self.home)
            edited = deepcopy(original)
            yield edited
            if edited != original:
                edited.write(self.home)

    def retire(self, batches: list[Batch]) -> None:
        """Take batches out of the store, oldest first. Their files stay until `sweep`."""
        assert self.lease is not None
        with self.lease.turn():
            for batch in sorted(batches, key=lambda batch: batch.manifest["created"]):
                self._entries.retire(batch.name)

    def sweep(self) -> None:
        """Delete the files of the retired batches and abandoned drafts that no other job is using."""
        assert self.lease is not None
        self._entries.sweep(self.lease)

    @property
    def _entries(self) -> EntryFolder:
        """The batches as plain entries, with the format's version and the keys that their manifests need."""
        return EntryFolder(self.home / BATCHES, _FORMAT, ("earliest", "settings"))

    def _committed_batches(self) -> list[Batch]:
        """List the batches that have a manifest at this moment, without holding them."""
        manifests = self._entries.manifests()
        return [Batch(self.home / BATCHES / name, manifest) for name, manifest in manifests.items()]

    def _list_until_stable(self) -> list[Batch]:
        """List the batches until two listings agree.

        Without a lease, a compaction could pass between listing the folder and reading the manifests.
        """
        previous = self._committed_batches()
        while True:
            current = self._committed_batches()
            if _manifests_by_name(current) == _manifests_by_name(previous):
                return current
            previous = current

    def _require_same_column_settings(self, batch: Batch) -> None:
        """Refuse a batch that was stored under other `column_settings`, such as another `events.user`.

        Those settings say what the stored columns mean, so its rows could not be mixed with new ones.
        """
        for key, value in self.column_settings.items():
            stored_value = batch.manifest["settings"].get(key)
            if stored_value != value:
                raise InputError(
                    f"The history in {self.home} was stored with {key} {_shown(stored_value)}, "
                    f"and it is now {_shown(value)}. "
                    "Set it back, or set history.path to a new folder and deliver the whole log."
                )


def input_batch_records(batches: list[Batch]) -> InputBatchRecords:
    """Map the id of each input batch in `batches` to what a manifest says of it.

    Such a record has the id under the key `appended`, and perhaps a "source" and a "fingerprint", which is a
    hash of the input batch's rows.
    """
    return {
        record[APPENDED]: record for batch in batches for record in batch.manifest.get(_INPUT_BATCHES_KEY, [])
    }


def ids_with_fingerprint(batches: list[Batch], fingerprint: str) -> set[int]:
    """Return the ids of the input batches in `batches` whose rows had this hash, and so were identical."""
    return {
        input_batch_id
        for input_batch_id, record in input_batch_records(batches).items()
        if record.get("fingerprint") == fingerprint
    }


def ids_present_in(batches: list[Batch], input_batch_ids: Iterable[int]) -> set[int]:
    """Keep the ids of the input batches that may have rows in `batches`."""
    # The format does not oblige a manifest to list its input batches, and such a batch may hold any.
    all_are_listed = all(_INPUT_BATCHES_KEY in batch.manifest for batch in batches)
    if not all_are_listed:
        return set(input_batch_ids)
    return set(input_batch_ids) & input_batch_records(batches).keys()


def _manifests_by_name(batches: list[Batch]) -> dict[str, dict[str, Any]]:
    """Turn a listing of batches into plain data, so that two listings can be compared."""
    return {batch.name: batch.manifest for batch in batches}


def _shown(setting_value: Any) -> str:
    """Format a setting's value for an error message."""
    return repr(setting_value) if setting_value else "unset"
