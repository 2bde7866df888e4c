"""Files and folders at any URI."""

import json
import re
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

from recs_core.errors import InputError, first_line
from recs_core.spark.filesystem import FileSystem, Status
from recs_core.spark.gateway import SPARK_ERRORS, STORE_ERRORS
from recs_core.spark.runtimes import runtime_of
from recs_core.storage.layout import POINTER, RUNS, is_entry

# Stores with real folders, where a file can be seen half written. An object store shows a new object whole.
_RENAMING = {"file", "hdfs", "viewfs"}
_DELETING_BEFORE_A_RENAME = {"webhdfs", "swebhdfs", "abfs", "abfss"}
_HEAD_BYTES, _GROUP_BYTES = 65_536, 64 << 20
_READ_TRIES, _PAUSE_SECONDS = 10, 0.02


@dataclass(frozen=True)
class Location:
    """A path on a filesystem."""

    spark: SparkSession
    files: FileSystem
    uri: str

    @staticmethod
    def of(spark: SparkSession, uri: str, setting: str = "the path") -> "Location":
        try:
            return Location(spark, *runtime_of(spark).filesystem(uri))
        except (*SPARK_ERRORS, OSError, pa.ArrowException) as error:
            raise InputError(f"Cannot open {setting} = {uri!r}: {first_line(error)}") from None

    def __truediv__(self, name: str) -> "Location":
        return replace(self, uri=f"{self.uri.rstrip('/')}/{name}")

    def __str__(self) -> str:
        return self.uri.removeprefix("file:")

    @property
    def literal(self) -> str:
        """The URI for Spark's readers, which would take a name such as `out [v2]` for a glob."""
        return re.sub(r"[][{}*?\\]", r"\\\g<0>", self.uri)

    @property
    def address(self) -> str:
        """The URI for Spark's readers: literal if such a path exists, and otherwise a glob."""
        return self.literal if self.exists() else self.uri

    @property
    def name(self) -> str:
        return self._parts[1].rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        root, path = self._parts
        return replace(self, uri=root + (path.rpartition("/")[0] or "/"))

    def exists(self) -> bool:
        return self.files.status(self.uri) is not None

    def modification_times(self) -> dict[str, float]:
        """Return when each entry of this folder was changed, in seconds. A missing folder holds nothing."""
        return {child.uri.rpartition("/")[2]: child.modified for child in self.files.children(self.uri)}

    def data_files(self, partitions: bool = True) -> Iterator["Location"]:
        """Yield the files under this path or glob, nearest first, less the runs and batches among them.

        Unless `partitions`, folders such as `day=5` are passed over.
        """
        found = self.files.status(self.uri)
        return self._files_among([found] if found else self.files.matches(self.uri), partitions)

    def head(self) -> bytes:
        return self.files.head(self.uri, _HEAD_BYTES)

    def first_lines(self, count: int) -> tuple[bytes, ...]:
        """Read the file's first lines that are not blank."""
        return tuple(line for line in self.head().splitlines() if line.strip(b"\0 \t,;"))[:count]

    def delete(self) -> None:
        self.files.delete(self.uri)

    def write_text(self, text: str) -> None:
        self.files.write(self.uri, text.encode())

    def read_json(self) -> Any:
        """Read what `replace_json` wrote, also while it is being replaced. A missing file gives None."""
        for tries_left in reversed(range(_READ_TRIES)):
            copies = [self, self._spare, self] if self._has_a_spare else [self]
            try:
                found = next(filter(Location.exists, copies), None)
                return found and json.loads(self.files.read(found.uri))
            except STORE_ERRORS:  # S3A, for one, refuses a file that has changed since it was opened.
                if not tries_left:
                    raise
                time.sleep(_PAUSE_SECONDS)

    def replace_json(self, value: Any) -> None:
        """Write JSON so that a reader finds the old file or the new one, whole. One may write at a time.

        Where a rename deletes first, the file has a spare, and only one of the two is ever missing.
        """
        text, copies = json.dumps(value, indent=2, ensure_ascii=False) + "\n", [self]
        if not (self._scheme in _RENAMING or self._has_a_spare):
            self.write_text(text)
            return
        if self._has_a_spare and (self.exists() or self._spare.exists()):
            copies = [self._spare, self] if self.exists() else [self, self._spare]
        for copy in copies:
            (draft := self.parent / f".{self.name}.draft").write_text(text)
            self.files.rename_over(draft.uri, copy.uri)

    def read_table(self) -> pa.Table:
        """Bring a Parquet folder to the driver, with no Spark job and past no limit of the JVM's."""
        with tempfile.TemporaryDirectory() as folder:
            self.files.download(self.uri, local := Path(folder, "table"))
            return pq.read_table(local)

    def write_table(self, table: pa.Table) -> None:
        """Write a table that the driver holds as a Parquet folder, with no Spark job."""
        with tempfile.TemporaryDirectory() as folder:
            local, rows = Path(folder, "part-00000.parquet"), len(table) * _GROUP_BYTES // (table.nbytes + 1)
            pq.write_table(table, local, row_group_size=max(rows, 1), use_dictionary=False)
            self.files.upload(local, (self / local.name).uri)

    @property
    def _scheme(self) -> str:
        return self.uri.partition(":")[0]

    @property
    def _parts(self) -> tuple[str, str]:
        """The scheme with the authority, and the path."""
        _, root, path = re.split("^([^/]*(?://[^/]*)?)", self.uri, maxsplit=1)
        return root, path

    @property
    def _has_a_spare(self) -> bool:
        return self._scheme in _DELETING_BEFORE_A_RENAME

    @property
    def _spare(self) -> "Location":
        return self.parent / f".{self.name}.spare"

    def _files_among(self, statuses: Iterable[Status], partitions: bool) -> Iterator["Location"]:
        folders = []
        for status in statuses:
            name = (found := replace(self, uri=status.uri)).name
            if name.startswith((".", "_")) and "=" not in name:  # Spark skips these too.
                continue
            if not status.is_file:
                folders += [found] * (not is_entry(name) and (partitions or "=" not in name))
            elif name != POINTER or not (found.parent / RUNS).exists():
                yield found
        for folder in folders:
            yield from self._files_among(self.files.children(folder.uri), partitions)
