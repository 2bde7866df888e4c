"""A folder of unchanging entries: a model's runs, or the history's batches.

An entry exists from when its manifest is written until that is deleted. Both are single steps on any store.
A folder without a manifest is swept away once no living job uses it.
"""

import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
from py4j.protocol import Py4JError
from pyspark.sql import DataFrame, Observation
from pyspark.sql import functions as F

from recs_core.errors import InputError
from recs_core.spark.storage import Location
from recs_core.stores.leases import Lease

MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Draft:
    """An entry that is being written."""

    folder: Location
    manifest: dict[str, Any]

    def write(self, name: str, table: DataFrame | pa.Table, **measures: Any) -> int:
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
class Shelf:
    folder: Location = field(repr=False)
    version: int  # The format that is written, and the newest that is read.

    def manifests(self) -> dict[str, dict[str, Any]]:
        found = {name: read_manifest(self.folder / name, self.version) for name in self._names()}
        return {name: manifest for name, manifest in found.items() if manifest}

    def draft(self, lease: Lease, prefix: str) -> AbstractContextManager[Draft]:
        folder = self.folder / f"{prefix}-{datetime.now(UTC):%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:6]}"
        lease.use([folder.name])
        return new_draft(folder, self.version)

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
def new_draft(folder: Location, version: int) -> Iterator[Draft]:
    """Nothing of it is left unless the block commits it."""
    created = datetime.now(UTC).isoformat(timespec="microseconds")
    try:
        yield Draft(folder, {"format_version": version, "created": created, "rows": {}})
    finally:
        with suppress(Py4JError, OSError):  # Then the next sweep does it.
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
