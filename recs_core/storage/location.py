"""Files and folders at any URI."""

import json
import re
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

from recs_core.errors import StoreError, first_line
from recs_core.spark.filesystem import FileSystem, Status
from recs_core.spark.gateway import SPARK_ERRORS, STORE_ERRORS
from recs_core.spark.runtimes import runtime_of
from recs_core.spark.spooled_tables import read_spooled
from recs_core.storage.layout import POINTER, RUNS, is_entry

# On the stores of these schemes a file can be seen half written, so a new file is renamed into place.
# The other stores are object stores, which show a new object whole.
_ATOMIC_RENAME_SCHEMES = {"file", "hdfs", "viewfs"}
# Here a rename first deletes its target.
_TWO_STEP_RENAME_SCHEMES = {"webhdfs", "swebhdfs", "abfs", "abfss", "wasb", "wasbs", "adl"}

_GLOB_CHARACTER = re.compile(r"[][{}*?\\]")
_URI_ROOT = re.compile("^([^/]*(?://[^/]*)?)")  # The scheme, and the authority if there is one.
_HEAD_BYTES = 65_536
_ROW_GROUP_BYTES = 64 << 20
_READ_RETRIES = 9
_RETRY_PAUSE_SECONDS = 0.02


@dataclass(frozen=True)
class Location:
    """A file, a folder or a glob on any filesystem. `folder / "name"` gives a location inside a folder."""

    spark: SparkSession
    files: FileSystem
    uri: str

    @staticmethod
    def of(spark: SparkSession, uri: str, setting: str = "the path") -> "Location":
        """Resolve a URI or a plain path, which need not exist. Error messages call it `setting`."""
        try:
            files, full_uri = runtime_of(spark).filesystem(uri)
        except (*SPARK_ERRORS, OSError, pa.ArrowException) as error:
            raise StoreError(f"Cannot open {setting} = {uri!r}: {first_line(error)}") from None
        return Location(spark, files, full_uri)

    def __truediv__(self, name: str) -> "Location":
        """Return the location of `name` inside this folder, as in `folder / "name"`."""
        return replace(self, uri=f"{self.uri.rstrip('/')}/{name}")

    def __str__(self) -> str:
        """Return the location as messages show it: a local file as a plain path, and any other as its URI."""
        return self.uri.removeprefix("file:")

    @property
    def escaped_uri(self) -> str:
        """The URI escaped for Spark's readers, which would take a name such as `out [v2]` for a glob."""
        return _GLOB_CHARACTER.sub(r"\\\g<0>", self.uri)

    @property
    def address(self) -> str:
        """A user's path for Spark's readers: escaped if exactly that path exists, and otherwise a glob."""
        return self.escaped_uri if self.exists() else self.uri

    @property
    def name(self) -> str:
        """The last part of the path, such as b for s3a://shop/a/b."""
        _, path = self._root_and_path()
        _, _, name = path.rpartition("/")
        return name

    @property
    def parent(self) -> "Location":
        """The folder that holds this location. The root of a filesystem is its own parent."""
        root, path = self._root_and_path()
        parent_path, _, _ = path.rpartition("/")
        return replace(self, uri=root + (parent_path or "/"))

    def with_path(self, path: str) -> "Location":
        """Return the location of an absolute path in the same store, such as s3a://shop/a for /a."""
        root, _ = self._root_and_path()
        return replace(self, uri=root + path)

    def exists(self) -> bool:
        return self.files.status(self.uri) is not None

    def modification_times(self) -> dict[str, float]:
        """Map each name in this folder to when it last changed, in seconds. A missing folder is empty."""
        return {child.name: child.modified for child in self.files.children(self.uri)}

    def data_files(self, partitions: bool = True) -> Iterator["Location"]:
        """Yield the files under this path or glob, each folder's own files before those of its subfolders.

        Leaves out hidden files, and the runs, batches and pointers that our jobs write. If `partitions` is
        false, it also leaves out folders such as `day=5`.
        """
        return (replace(self, uri=status.uri) for status in self._data_file_statuses(partitions))

    def data_file_times(self) -> dict[str, float]:
        """Map the URI of each of the `data_files` to when it last changed, in seconds."""
        return {status.uri: status.modified for status in self._data_file_statuses(partitions=True)}

    def head(self) -> bytes:
        """Read the first 64 kB of this file, decompressed."""
        return self.files.head(self.uri, _HEAD_BYTES)

    def delete(self) -> None:
        """Delete this file or this whole folder, if it exists."""
        self.files.delete(self.uri)

    def read_text(self) -> str:
        return self.files.read(self.uri).decode()

    def write_text(self, text: str) -> None:
        self.files.write(self.uri, text.encode())

    def read_json(self) -> Any:
        """Read what `replace_json` wrote, even while it is being replaced. A missing file gives None."""
        for _ in range(_READ_RETRIES):
            # S3A, for one, refuses a file that has changed since it was opened.
            with suppress(*STORE_ERRORS):
                return self._read_json_once()
            time.sleep(_RETRY_PAUSE_SECONDS)
        return self._read_json_once()  # The last try lets its error through.

    def replace_json(self, value: Any) -> None:
        """Write JSON so that a reader finds the old file or the new, whole. Writers must not overlap."""
        text = json.dumps(value, indent=2, ensure_ascii=False) + "\n"
        if self._scheme in _ATOMIC_RENAME_SCHEMES:
            self._write_by_rename(text, self)
        elif self._scheme in _TWO_STEP_RENAME_SCHEMES:
            # Here a rename first deletes its target, so readers need a spare copy for that moment.
            for copy in self._copies_in_writing_order():
                self._write_by_rename(text, copy)
        else:
            # An object store shows a new object only once it is whole.
            self.write_text(text)

    def read_table(self) -> pa.Table:
        """Bring a Parquet folder to the driver, where a model's matrices stay on disk, mapped into memory.

        This takes no Spark job, so the JVM's limits do not apply.
        """
        with self._scratch_folder() as scratch:
            local_folder = Path(scratch, "table")
            self.files.download(self.uri, local_folder)
            return read_spooled(local_folder, runtime_of(self.spark).local_folder())

    def copy_table_to(self, target: "Location") -> None:
        """Copy a Parquet folder's files through the driver's disk, so that the rows keep their order."""
        with self._scratch_folder() as scratch:
            local_folder = Path(scratch, "table")
            self.files.download(self.uri, local_folder)
            for file in local_folder.glob("[!._]*"):
                target.files.upload(file, (target / file.name).uri)

    def write_table(self, table: pa.Table) -> None:
        """Write a table that the driver holds as a Parquet folder, with no Spark job."""
        # The bytes of a row group, divided by the bytes of a row. The + 1 is for an empty table.
        rows_per_group = max(len(table) * _ROW_GROUP_BYTES // (table.nbytes + 1), 1)
        with self._scratch_folder() as scratch:
            local_file = Path(scratch, "part-00000.parquet")
            pq.write_table(table, local_file, row_group_size=rows_per_group, use_dictionary=False)
            self.files.upload(local_file, (self / local_file.name).uri)

    @property
    def _scheme(self) -> str:
        """The start of the URI, which names the kind of store: such as "file", "hdfs" or "s3a"."""
        scheme, _, _ = self.uri.partition(":")
        return scheme

    @property
    def _spare(self) -> "Location":
        """A second copy of this JSON file, for stores where a file is missing while a rename replaces it."""
        return self.parent / f".{self.name}.spare"

    def _scratch_folder(self) -> tempfile.TemporaryDirectory[str]:
        """Make a folder for a `with` block, on the disk that Spark's settings give the driver."""
        return tempfile.TemporaryDirectory(dir=runtime_of(self.spark).local_folder())

    def _root_and_path(self) -> tuple[str, str]:
        """Split the URI: s3a://shop/out/a into s3a://shop and /out/a, or file:/a into file: and /a."""
        _, root, path = _URI_ROOT.split(self.uri, maxsplit=1)
        return root, path

    def _read_json_once(self) -> Any:
        """Parse this JSON file with no retry, or return None if it is missing.

        On stores where a rename first deletes its target, the file is missing while a writer replaces it. Its
        hidden spare copy is then read instead.
        """
        copies = [self]
        if self._scheme in _TWO_STEP_RENAME_SCHEMES:
            # A writer may restore the file and move on to the spare between two looks, hence the third.
            copies = [self, self._spare, self]
        for copy in copies:
            if copy.exists():
                return json.loads(self.files.read(copy.uri))
        return None

    def _copies_in_writing_order(self) -> list["Location"]:
        """Order this file and its spare so that one of the two exists while the other is being replaced.

        The spare is a hidden second copy, for readers on stores where a rename first deletes its target.
        """
        if self.exists():
            return [self._spare, self]
        if self._spare.exists():  # An earlier writer died while it was replacing the file.
            return [self, self._spare]
        return [self]  # A new file has no old content to keep readable.

    def _write_by_rename(self, text: str, target: "Location") -> None:
        """Write `text` to a temporary file and rename that to `target`, so no reader sees it half written."""
        draft = self.parent / f".{self.name}.draft"
        draft.write_text(text)
        self.files.rename_over(draft.uri, target.uri)

    def _data_file_statuses(self, partitions: bool) -> Iterator[Status]:
        """Describe the data files under this path, or under the matches of this glob."""
        status = self.files.status(self.uri)
        matches = [status] if status else self.files.matches(self.uri)
        return self._data_files_among(matches, partitions)

    def _data_files_among(self, statuses: Iterable[Status], partitions: bool) -> Iterator[Status]:
        """Yield the data files in a listing, and then those in its folders, at any depth.

        Leaves out hidden files, and the runs, batches and pointers that our jobs write, which are no input.
        If `partitions` is false, it also leaves out folders such as `day=5`.
        """
        folders = []
        for status in statuses:
            location = replace(self, uri=status.uri)
            is_partition = "=" in location.name
            is_hidden = location.name.startswith((".", "_")) and not is_partition  # Spark skips these too.
            if is_hidden:
                continue
            if status.is_file:
                is_our_pointer = location.name == POINTER and (location.parent / RUNS).exists()
                if not is_our_pointer:
                    yield status
            elif not is_entry(location.name) and (partitions or not is_partition):
                folders.append(location)
        for folder in folders:
            yield from self._data_files_among(self.files.children(folder.uri), partitions)
