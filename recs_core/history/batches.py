"""The event store's batches as files. docs/operations.md has their format."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import reduce
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from recs_core.columns import APPENDED, TIME, USER
from recs_core.errors import InputError
from recs_core.history import deduplication
from recs_core.spark.backend import Backend
from recs_core.storage.entries import Entry, EntryFolder
from recs_core.storage.layout import BATCHES
from recs_core.storage.leases import Lease
from recs_core.storage.location import Location

EVENTS, REPEATED = "events", "repeated"
_FORMAT = 1
_SCHEMAS = {EVENTS: "schema", REPEATED: "repeated_schema"}
_MOST_BATCHES = 8
_FEWEST_ROWS, _ROWS_PER_FILE = 1_000_000, 2_000_000  # With more, finding the distinct ones spills to disk.

Batches = dict[str, dict[str, Any]]  # Each one's manifest, by its name.
Notes = dict[int, dict[str, Any]]  # The source and the fingerprint of each delivery.


@dataclass(frozen=True)
class BatchFolder:
    """The batches of one store. They can be written only with a lease."""

    home: Location
    meaning: dict[str, Any]  # The settings that say what the stored columns mean.
    lease: Lease | None

    @property
    def entries(self) -> EntryFolder:
        return EntryFolder(self.home / BATCHES, _FORMAT, ("earliest", "settings"))

    def list(self) -> Batches:
        """List the batches, which we then hold."""
        with self.lease.turn() if self.lease else nullcontext():
            batches = self.entries.manifests()
            if self.lease:
                self.lease.use(batches)
            # Without a turn, a compaction could pass between the listing and the reading.
            while not self.lease and batches != (again := self.entries.manifests()):
                batches = again
        for batch in batches.values():
            self._require_same_meaning(batch["settings"])
        return batches

    def read(self, batches: Batches, table: str = EVENTS) -> DataFrame | None:
        schemas: dict[StructType, tuple[str, ...]] = {}
        for name, batch in batches.items():
            if batch["rows"].get(table):
                schema, folder = (
                    StructType.fromJson(batch[_SCHEMAS[table]]),
                    self.entries.folder / name / table,
                )
                schemas[schema] = (*schemas.get(schema, ()), folder.literal)
        frames = [self.home.spark.read.schema(schema).parquet(*paths) for schema, paths in schemas.items()]
        rows = reduce(DataFrame.unionByName, frames) if frames else None
        return deduplication.unfolded(rows) if rows and table == REPEATED else rows

    @contextmanager
    def draft(self) -> Iterator[Entry]:
        assert self.lease is not None
        with self.entries.draft(self.lease, "batch") as batch:
            batch.manifest.update(settings=self.meaning, earliest=None, deliveries=[])
            yield batch

    def write(self, batch: Entry, table: str, rows: DataFrame, most_rows: int, notes: Notes) -> int:
        """Write a table of a draft, and note which deliveries are in it. Returns its number of rows."""
        in_waves = Backend(self.home.spark).block_count(most_rows, _ROWS_PER_FILE)
        rows = rows.repartition(min(in_waves, 1 + most_rows // _FEWEST_ROWS), USER)
        rows = deduplication.folded(rows) if table == REPEATED else rows.distinct()
        held = deduplication.holders_of_folded() if table == REPEATED else F.array(APPENDED)
        # As JSON, since Spark 3.5 hands an observed array over as a Java object.
        deliveries = F.to_json(F.array_distinct(F.flatten(F.collect_set(held))))
        found, manifest = (
            batch.write_measured(table, rows, earliest=F.min(TIME), held=deliveries),
            batch.manifest,
        )
        times = [time for time in (manifest["earliest"], found["earliest"]) if time is not None]
        known = notes_in({batch.name: manifest}) | {x: notes.get(x, {}) for x in json.loads(found["held"])}
        manifest |= {_SCHEMAS[table]: rows.schema.jsonValue(), "earliest": min(times, default=None)}
        manifest["deliveries"] = [{APPENDED: delivery} | note for delivery, note in sorted(known.items())]
        return found["rows"]

    def _require_same_meaning(self, stored: dict[str, Any]) -> None:
        for key, now in self.meaning.items():
            if stored.get(key) != now:
                was, given = ("unset" if not x else repr(x) for x in (stored.get(key), now))
                raise InputError(
                    f"The history in {self.home} was stored with {key} {was}, and it is now {given}. "
                    "Set it back, or set history.path to a new folder and deliver the whole log."
                )


def notes_in(batches: Batches) -> Notes:
    return {note[APPENDED]: note for batch in batches.values() for note in batch.get("deliveries", [])}


def held_in(batches: Batches, deliveries: set[int]) -> set[int]:
    """Keep the deliveries that these batches may hold. A batch need not say which it has."""
    says = all("deliveries" in batch for batch in batches.values())
    return deliveries & notes_in(batches).keys() if says else deliveries


def small_ones(batches: Batches) -> set[str]:
    """Pick the batches to merge. They are of like size, so that an event is rewritten only a few times."""
    chosen: Batches = {}
    if len(batches) > _MOST_BATCHES:
        for name in sorted(batches, key=lambda name: rows_in({name: batches[name]})):
            if len(chosen) < _MOST_BATCHES // 2 or rows_in({name: batches[name]}) <= rows_in(chosen):
                chosen[name] = batches[name]
    return set(chosen)


def rows_in(batches: Batches, *tables: str) -> int:
    return sum(batch["rows"].get(table, 0) for batch in batches.values() for table in tables or _SCHEMAS)
