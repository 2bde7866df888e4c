"""A folder of unchanging entries: a model's runs, or the event store's batches.

An entry exists from when its manifest is written until that is deleted. Both are single steps on any store.
A folder without a manifest is swept away once no living job uses it.
"""

import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Observation
from pyspark.sql import functions as F

from recs_core.engine import JvmError, Location
from recs_core.errors import InputError
from recs_core.store.leases import Lease

MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Entry:
    """A folder of tables, with the manifest that describes them."""

    folder: Location
    manifest: dict[str, Any]

    @property
    def name(self) -> str:
        return self.folder.name

    def frame(self, table: str) -> DataFrame:
        return self.folder.spark.read.parquet((self.folder / table).uri)

    def read(self, table: str) -> pa.Table:
        """Bring a table to the driver."""
        return (self.folder / table).read_table()

    def write(self, name: str, table: DataFrame | pa.Table, **measures: Column) -> int:
        """Write a table, and return its number of rows. The `measures` of its rows go into the manifest."""
        if isinstance(table, pa.Table):
            (self.folder / name).write_table(table)
            rows = len(table)
        else:
            counter, named = Observation(), [measure.alias(key) for key, measure in measures.items()]
            observed = table.observe(counter, F.count(F.lit(1)).alias("rows"), *named)
            observed.write.parquet((self.folder / name).uri)
            rows = counter.get["rows"]
            self.manifest.update({key: counter.get[key] for key in measures})
        self.manifest["rows"][name] = rows
        return rows

    def commit(self) -> None:
        (self.folder / MANIFEST).replace_json(self.manifest)


@dataclass(frozen=True)
class EntryFolder:
    """The entries of one kind."""

    folder: Location
    version: int  # The format that is written, and the newest that is read.

    def manifests(self) -> dict[str, dict[str, Any]]:
        found = {name: read_manifest(self.folder / name, self.version) for name in self._names()}
        return {name: manifest for name, manifest in found.items() if manifest}

    def draft(self, lease: Lease, prefix: str) -> AbstractContextManager[Entry]:
        folder = self.folder / f"{prefix}-{datetime.now(UTC):%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:6]}"
        lease.use([folder.name])
        return new_entry(folder, self.version)

    def retire(self, name: str) -> None:
        (self.folder / name / MANIFEST).delete()

    def sweep(self, lease: Lease) -> None:
        # In this order, since a job claims its folder before making it, and commits before it lets go.
        with lease.turn():
            names = set(self._names())
            names -= lease.used_by_others()
            unwanted = [name for name in names if not (self.folder / name / MANIFEST).exists()]
        for name in unwanted:
            (self.folder / name).delete()

    def _names(self) -> list[str]:
        return sorted(self.folder.modification_times())


@contextmanager
def new_entry(folder: Location, version: int) -> Iterator[Entry]:
    """Begin an entry, of which nothing is left unless the block commits it."""
    created = datetime.now(UTC).isoformat(timespec="microseconds")
    try:
        yield Entry(folder, {"format_version": version, "created": created, "rows": {}})
    finally:
        with suppress(JvmError, OSError):  # Then the next sweep does it.
            if not (folder / MANIFEST).exists():
                folder.delete()


def read_manifest(folder: Location, version: int) -> dict[str, Any] | None:
    manifest = (folder / MANIFEST).read_json()
    if manifest and manifest["format_version"] > version:
        raise InputError(
            f"{folder} has format version {manifest['format_version']}, and this release reads up to "
            f"{version}. Upgrade fire-spark."
        )
    return manifest
