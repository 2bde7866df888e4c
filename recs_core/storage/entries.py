"""A folder of unchanging entries: a model's runs, or the history's batches.

An entry exists from when its manifest is written until the manifest is deleted. Both are single steps on any
store. An entry's folder without a manifest is deleted once no living job uses it. Other files are left alone.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Observation
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from recs_core.errors import InputError
from recs_core.spark.gateway import STORE_ERRORS
from recs_core.storage.layout import MANIFEST, is_entry, new_entry_name
from recs_core.storage.leases import EVERYTHING, Lease
from recs_core.storage.location import Location
from recs_core.storage.records import read_record


@dataclass(frozen=True)
class Entry:
    """A folder of Parquet tables, with the manifest that describes them."""

    folder: Location
    manifest: dict[str, Any]

    @property
    def name(self) -> str:
        return self.folder.name

    def frame(self, table: str) -> DataFrame:
        """Open the table of this name as a DataFrame."""
        return self.folder.spark.read.parquet((self.folder / table).escaped_uri)

    def read(self, table: str) -> pa.Table:
        """Bring the table of this name to the driver."""
        return (self.folder / table).read_table()

    def write(self, name: str, table: "DataFrame | pa.Table | Entry") -> int:
        """Write a table, note its number of rows in the manifest, and return that number.

        Another entry stands for its own table of this name, whose files are copied.
        """
        if isinstance(table, Entry):
            (table.folder / name).copy_table_to(self.folder / name)
            self.manifest["rows"][name] = table.manifest["rows"][name]
        elif isinstance(table, pa.Table):
            (self.folder / name).write_table(table)
            self.manifest["rows"][name] = len(table)
        else:
            self.write_measured(name, table)
        return self.manifest["rows"][name]

    def write_measured(self, name: str, table: DataFrame, **measures: Column) -> dict[str, Any]:
        """Write a table, check that all its rows can be read back, and note their number in the manifest.

        `measures` are aggregates to compute during the write. Returns their values by name, and "rows".
        """
        table_folder = self.folder / name
        observation = Observation()
        row_count = F.count(F.lit(1)).alias("rows")
        aggregates = [measure.alias(key) for key, measure in measures.items()]
        table.observe(observation, row_count, *aggregates).write.parquet(table_folder.uri)
        aggregate_values = observation.get

        written_rows = aggregate_values["rows"]
        # Fewer rows are found if the executors wrote to disks of their own, which the others cannot see.
        readable_rows = _count_rows(table_folder, table.schema)
        if readable_rows != written_rows:
            raise InputError(
                f"The executors wrote {written_rows:,} rows to {table_folder}, "
                f"and {readable_rows:,} can be read back. Nothing was kept. "
                "Use a path that all machines share, such as one on hdfs:// or s3a://."
            )
        self.manifest["rows"][name] = written_rows
        return aggregate_values

    def commit(self) -> None:
        """Write the manifest, which makes the entry exist."""
        (self.folder / MANIFEST).replace_json(self.manifest)


@dataclass(frozen=True)
class EntryFolder:
    """A folder that holds entries of one kind: runs, or batches."""

    folder: Location
    version: int  # The format that is written, and the newest that is read.
    keys: tuple[str, ...]  # The keys that a manifest of this kind must have.

    def manifests(self) -> dict[str, dict[str, Any]]:
        """Return the manifest of each committed entry, by the entry's name, in the order of the names."""
        manifests = {}
        for name in self._entry_names():
            # This raises if the format is newer than `version`, or if one of the required `keys` is missing.
            manifest = read_manifest(self.folder / name, self.version, *self.keys)
            if manifest is not None:
                manifests[name] = manifest
        return manifests

    def draft(self, lease: Lease, prefix: str) -> AbstractContextManager[Entry]:
        """Begin an entry whose name starts with `prefix`. The lease keeps other jobs from deleting it.

        The result is for a `with` block. The entry's folder is deleted unless that block commits the entry.
        """
        name = new_entry_name(prefix)
        lease.use([name])
        return new_entry(self.folder / name, self.version)

    def retire(self, name: str) -> None:
        """Delete an entry's manifest. Its tables stay for the jobs that are reading them, until a `sweep`."""
        (self.folder / name / MANIFEST).delete()

    def sweep(self, lease: Lease) -> None:
        """Delete the entries' folders that have no manifest, and that no other living job uses."""
        with lease.turn():
            # The order matters: list the folders, then read the claims, then look for manifests. A job claims
            # a folder before making it and commits before its claim ends, so its new entry is never missed.
            names = self._entry_names()
            names_in_use = lease.used_by_others()
            # A job that only reads claims this special name, since it may open any entry.
            if EVERYTHING in names_in_use:
                return
            unused = [self.folder / name for name in names if name not in names_in_use]
            abandoned = [folder for folder in unused if not (folder / MANIFEST).exists()]
        for folder in abandoned:
            folder.delete()

    def _entry_names(self) -> list[str]:
        """Return the sorted names of the entries' folders, with or without a manifest."""
        return sorted(name for name in self.folder.modification_times() if is_entry(name))


@contextmanager
def new_entry(folder: Location, version: int) -> Iterator[Entry]:
    """Begin an entry in format `version`. Its folder is deleted unless the `with` block commits the entry."""
    created = datetime.now(UTC).isoformat(timespec="microseconds")
    try:
        # The manifest's "rows" will map each written table to its number of rows.
        yield Entry(folder, {"format_version": version, "created": created, "rows": {}})
    finally:
        with suppress(*STORE_ERRORS):  # If the store fails here, the next sweep deletes the folder.
            if not (folder / MANIFEST).exists():
                folder.delete()


def read_manifest(folder: Location, version: int, *keys: str) -> dict[str, Any] | None:
    """Read the manifest of the entry in `folder`, or return None if the entry has none.

    Raises if the manifest lacks one of `keys`, or has a format newer than `version`.
    """
    remedy = "Restore it, or move its folder away."
    return read_record(folder / MANIFEST, ["created", "rows", *keys], remedy, version)


def _count_rows(table_folder: Location, schema: StructType) -> int:
    """Count the rows that can be read from a Parquet folder."""
    if not table_folder.exists():  # A client of Spark Connect may not even see a folder that the server sees.
        return 0
    return table_folder.spark.read.schema(schema).parquet(table_folder.escaped_uri).count()
