"""Files and folders at any Hadoop URI."""

import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession
from pyspark.sql.types import StructField

from recs_core.engine import gateway
from recs_core.errors import InputError, first_line
from recs_core.layout import POINTER, RUNS, is_entry

# Stores with real folders, where a file can be seen half written. An object store shows a new object whole.
_RENAMING_SCHEMES = {"hdfs", "viewfs", "webhdfs", "swebhdfs", "abfs", "abfss"}
_HEAD_BYTES = 65_536


@dataclass(frozen=True)
class Location:
    """A path on a Hadoop filesystem."""

    spark: SparkSession
    filesystem: Any
    path: Any

    @staticmethod
    def of(spark: SparkSession, uri: str, setting: str = "the path") -> "Location":
        try:
            path = _hadoop(spark).Path(uri)
            filesystem = path.getFileSystem(gateway.hadoop_configuration(spark))
        except gateway.SPARK_ERRORS as error:
            raise InputError(f"Cannot open {setting} = {uri!r}: {first_line(error)}") from None
        if filesystem.getUri().getScheme() == "file":
            # The checksumming wrapper's .crc files go stale when a file is replaced.
            filesystem = filesystem.getRawFileSystem()
        return Location(spark, filesystem, filesystem.makeQualified(path))

    def __truediv__(self, name: str) -> "Location":
        return self._at(_hadoop(self.spark).Path(self.path, name))

    def __str__(self) -> str:
        return self.uri.removeprefix("file:")

    @property
    def uri(self) -> str:
        return self.path.toString()

    @property
    def literal(self) -> str:
        """The URI for Spark's readers, which would take a name such as `out [v2]` for a glob."""
        return re.sub(r"[][{}*?\\]", r"\\\g<0>", self.uri)

    @property
    def name(self) -> str:
        return self.path.getName()

    @property
    def parent(self) -> "Location":
        return self._at(self.path.getParent() or self.path)

    def exists(self) -> bool:
        return self.filesystem.exists(self.path)

    def modification_times(self) -> dict[str, float]:
        """Return when each entry of this folder was changed, in seconds. A missing folder holds nothing."""
        statuses = self.filesystem.listStatus(self.path) if self.exists() else []
        return {status.getPath().getName(): status.getModificationTime() / 1000 for status in statuses}

    def data_files(self, partitions: bool = True) -> Iterator["Location"]:
        """Yield the files under this path or glob, nearest first, less the runs and batches among them.

        Unless `partitions`, folders such as `day=5` are passed over.
        """
        found = self.filesystem.getFileStatus(self.path) if self.exists() else None
        yield from self._files_among([found] if found else self.filesystem.globStatus(self.path), partitions)

    def _files_among(self, statuses: Any, partitions: bool) -> Iterator["Location"]:
        folders = []
        for status in statuses or []:
            name = (found := self._at(status.getPath())).name
            if name.startswith((".", "_")) and "=" not in name:  # Spark skips these too.
                continue
            if not status.isFile():
                folders += [found] * (not is_entry(name) and (partitions or "=" not in name))
            elif name != POINTER or not (found.parent / RUNS).exists():
                yield found
        for folder in folders:
            yield from self._files_among(self.filesystem.listStatus(folder.path), partitions)

    def first_lines(self, count: int) -> tuple[bytes, ...]:
        """Read the file's first lines that are not blank."""
        return tuple(line for line in self.head().splitlines() if line.strip(b"\0 \t,;"))[:count]

    def head(self) -> bytes:
        """Read the start of the file, decompressing it if need be."""
        hadoop = gateway.jvm(self.spark).org.apache.hadoop
        codec = hadoop.io.compress.CompressionCodecFactory(self.filesystem.getConf()).getCodec(self.path)
        with closing(self.filesystem.open(self.path)) as file:
            stream = file if codec is None else codec.createInputStream(file)
            return bytes(stream.readNBytes(_HEAD_BYTES))

    def make_folder(self) -> bool:
        return self.filesystem.mkdirs(self.path)

    def delete(self) -> None:
        self.filesystem.delete(self.path, True)

    def read_json(self) -> Any:
        """Read the file as JSON, or return None if there is no such file."""
        try:
            with closing(self.filesystem.open(self.path)) as stream:
                return json.loads(bytes(stream.readAllBytes()))
        except gateway.JvmError:
            if self.exists():
                raise
            return None

    def read_table(self) -> pa.Table:
        """Bring a Parquet folder to the driver, with no Spark job and past no limit of the JVM's."""
        with tempfile.TemporaryDirectory() as folder:
            local = Path(folder, "table")
            self.filesystem.copyToLocalFile(False, self.path, _hadoop(self.spark).Path(f"file:{local}"), True)
            return pq.read_table(local)

    def parquet_columns(self) -> dict[str, tuple[str, StructField | None]]:
        """Read each column's type as Parquet writes it, and as Spark would read it, if it can."""
        reader = gateway.jvm(self.spark).org.apache.parquet.hadoop.ParquetFileReader
        footer = reader.readFooter(gateway.hadoop_configuration(self.spark), self.path)
        return {
            field.getName(): (str(field.getLogicalTypeAnnotation()), gateway.parquet_field(self.spark, field))
            for field in footer.getFileMetaData().getSchema().getFields()
        }

    def write_text(self, text: str) -> None:
        with closing(self.filesystem.create(self.path, True)) as stream:
            stream.write(text.encode())

    def replace_json(self, value: Any) -> None:
        """Write JSON so that a reader sees the old file or the new one, whole.

        It allows one writer at a time.
        """
        text = json.dumps(value, indent=2, ensure_ascii=False) + "\n"
        scheme = self.filesystem.getUri().getScheme()
        if scheme != "file" and scheme not in _RENAMING_SCHEMES:
            self.write_text(text)
            return
        draft = self.parent / f".{self.name}.draft"
        draft.write_text(text)
        if scheme != "file":
            self._rename_over(draft)
        elif not self.filesystem.rename(draft.path, self.path):  # On a local disk, FileContext deletes first.
            raise OSError(f"Cannot replace {self}.")

    def write_table(self, table: pa.Table) -> None:
        """Write a table that the driver holds as a Parquet folder, with no Spark job."""
        with tempfile.TemporaryDirectory() as folder:
            local = Path(folder, "part-00000.parquet")
            pq.write_table(table, local, use_dictionary=False)
            self.make_folder()
            source = _hadoop(self.spark).Path(f"file:{local}")
            self.filesystem.copyFromLocalFile(False, True, source, (self / local.name).path)

    def _rename_over(self, draft: "Location") -> None:
        hadoop = _hadoop(self.spark)
        option = getattr(hadoop, "Options$Rename")
        overwrite = gateway.java_array(self.spark, option, option.OVERWRITE)
        files = hadoop.FileContext.getFileContext(self.path.toUri(), gateway.hadoop_configuration(self.spark))
        files.rename(draft.path, self.path, overwrite)

    def _at(self, path: Any) -> "Location":
        return Location(self.spark, self.filesystem, path)


def _hadoop(spark: SparkSession) -> Any:
    return gateway.jvm(spark).org.apache.hadoop.fs
