"""A published run on a local disk, read with Arrow alone."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from recs_core.errors import InputError
from recs_core.storage.layout import MANIFEST, POINTER, RUN_FORMAT

_ROWS_PER_BATCH = 16_384


def find_run(path: Path) -> Path:
    """Return the folder of the run that a model's folder points to, or `path` if that is a run itself."""
    if (path / POINTER).exists():
        return path / json.loads((path / POINTER).read_bytes())["run"]
    if (path / MANIFEST).exists():
        return path
    raise InputError(f"{path} holds no run. Give a model's folder on a local disk, such as out/fire.")


@dataclass(frozen=True)
class RunFolder:
    """A run's tables and its manifest."""

    path: Path
    manifest: dict[str, Any]

    @staticmethod
    def open(path: Path) -> "RunFolder":
        """Read the manifest of the run in this folder, and refuse a format of a later release."""
        if not (path / MANIFEST).exists():
            raise InputError(f"The run {path} is gone, or is still being copied.")
        manifest = json.loads((path / MANIFEST).read_bytes())
        if manifest["format_version"] > RUN_FORMAT:
            raise InputError(f"{path} has format version {manifest['format_version']}. Upgrade fire-spark.")
        return RunFolder(path, manifest)

    @property
    def name(self) -> str:
        return self.path.name

    def read(self, table: str) -> pa.Table:
        """Read a whole table into memory."""
        return pa.Table.from_batches(self.batches(table), self.schema(table))

    def schema(self, table: str) -> pa.Schema:
        """Return a table's columns and their types."""
        return pq.read_schema(self._files(table)[0])

    def batches(self, table: str) -> Iterator[pa.RecordBatch]:
        """Yield a table's rows in their stored order, a few thousand at a time."""
        for file in self._files(table):
            yield from pq.ParquetFile(file).iter_batches(_ROWS_PER_BATCH, use_threads=False)

    def _files(self, table: str) -> list[Path]:
        """List a table's files. Raises if rows are missing, as while the run is being copied or deleted."""
        files = sorted((self.path / table).glob("[!._]*.parquet"))
        row_count = sum(pq.read_metadata(file).num_rows for file in files)
        expected_count = self.manifest["rows"][table]
        if not files or row_count != expected_count:
            raise InputError(
                f"{self.path / table} has {row_count:,} of its {expected_count:,} rows. "
                "Copy the whole run, and latest.json last."
            )
        return files
