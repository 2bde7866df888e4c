"""A folder of unchanging entries: a model's runs, or the event store's batches.

An entry exists from when its manifest is written until that is deleted. Both are single steps on any store.
An entry's folder without a manifest is swept away once no living job uses it. Other files are left alone.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Observation
from pyspark.sql import functions as F

from recs_core.errors import InputError
from recs_core.spark.gateway import STORE_ERRORS
from recs_core.storage.layout import MANIFEST, entry_name, is_entry
from recs_core.storage.leases import EVERYTHING, Lease
from recs_core.storage.location import Location
from recs_core.storage.records import read_record


@dataclass(frozen=True)
class Entry:
    """A folder of tables, with the manifest that describes them."""

    folder: Location
    manifest: dict[str, Any]

    @property
    def name(self) -> str:
        return self.folder.name

    def frame(self, table: str) -> DataFrame:
        return self.folder.spark.read.parquet((self.folder / table).literal)

    def read(self, table: str) -> pa.Table:
        """Bring a table to the driver."""
        return (self.folder / table).read_table()

    def write(self, name: str, table: DataFrame | pa.Table) -> int:
        """Write a table, and return its number of rows."""
        if isinstance(table, DataFrame):
            return self.write_measured(name, table)["rows"]
        (self.folder / name).write_table(table)
        self.manifest["rows"][name] = len(table)
        return len(table)

    def write_measured(self, name: str, table: DataFrame, **measures: Column) -> dict[str, Any]:
        """Write a table, and check that it reads back whole. Returns its `rows` and these measures."""
        place, counter = self.folder / name, Observation()
        named = [measure.alias(key) for key, measure in measures.items()]
        table.observe(counter, F.count(F.lit(1)).alias("rows"), *named).write.parquet(place.uri)
        found = counter.get
        # A client of Spark Connect may not even see what the server's driver can.
        readable = (
            place.spark.read.schema(table.schema).parquet(place.literal).count() if place.exists() else 0
        )
        if readable != found["rows"]:
            raise InputError(
                f"The executors wrote {found['rows']:,} rows to {place}, and {readable:,} can be read back. "
                "Nothing was kept. Use a path that all machines share, such as one on hdfs:// or s3a://."
            )
        self.manifest["rows"][name] = found["rows"]
        return found

    def commit(self) -> None:
        (self.folder / MANIFEST).replace_json(self.manifest)


@dataclass(frozen=True)
class EntryFolder:
    """The entries of one kind."""

    folder: Location
    version: int  # The format that is written, and the newest that is read.
    keys: tuple[str, ...]  # What a manifest of this kind has.

    def manifests(self) -> dict[str, dict[str, Any]]:
        found = {name: read_manifest(self.folder / name, self.version, *self.keys) for name in self._names()}
        return {name: manifest for name, manifest in found.items() if manifest}

    def draft(self, lease: Lease, prefix: str) -> AbstractContextManager[Entry]:
        lease.use([name := entry_name(prefix)])
        return new_entry(self.folder / name, self.version)

    def retire(self, name: str) -> None:
        (self.folder / name / MANIFEST).delete()

    def sweep(self, lease: Lease) -> None:
        # In this order, since a job claims its folder before making it, and commits before it lets go.
        with lease.turn():
            names, in_use = set(self._names()), lease.used_by_others()
            unused = set() if EVERYTHING in in_use else names - in_use
            unwanted = [name for name in unused if not (self.folder / name / MANIFEST).exists()]
        for name in sorted(unwanted):
            (self.folder / name).delete()

    def _names(self) -> list[str]:
        return sorted(filter(is_entry, self.folder.modification_times()))


@contextmanager
def new_entry(folder: Location, version: int) -> Iterator[Entry]:
    """Begin an entry, of which nothing is left unless the block commits it."""
    created = datetime.now(UTC).isoformat(timespec="microseconds")
    try:
        yield Entry(folder, {"format_version": version, "created": created, "rows": {}})
    finally:
        with suppress(*STORE_ERRORS):  # Then the next sweep does it.
            if not (folder / MANIFEST).exists():
                folder.delete()


def read_manifest(folder: Location, version: int, *keys: str) -> dict[str, Any] | None:
    remedy = "Restore it, or move its folder away."
    return read_record(folder / MANIFEST, ["created", "rows", *keys], remedy, version)
