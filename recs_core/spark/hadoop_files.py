"""Files through the driver's Hadoop, with the session's connectors and credentials."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession
from pyspark.sql.types import StructField

from recs_core.spark import gateway
from recs_core.spark.filesystem import FileSystem, Status


@dataclass(frozen=True)
class HadoopFiles(FileSystem):
    """One of Hadoop's filesystems."""

    spark: SparkSession
    files: Any
    path: Any  # Hadoop's class, since each lookup in the JVM is a few calls.

    @staticmethod
    def of(spark: SparkSession, text: str) -> tuple["HadoopFiles", str]:
        path = gateway.jvm(spark).org.apache.hadoop.fs.Path
        files = path(text).getFileSystem(gateway.hadoop_configuration(spark))
        if files.getUri().getScheme() == "file":
            files = files.getRawFileSystem()  # The wrapper's .crc files go stale when a file is replaced.
        return HadoopFiles(spark, files, path), files.makeQualified(path(text)).toString()

    def status(self, uri: str) -> Status | None:
        found = self._unless_missing(self.files.getFileStatus, uri)
        return None if found is None else _status(found)

    def children(self, uri: str) -> Iterator[Status]:
        return map(_status, self._unless_missing(self.files.listStatus, uri) or [])

    def matches(self, glob: str) -> Iterator[Status]:
        return map(_status, self.files.globStatus(self.path(glob)) or [])

    def head(self, uri: str, size: int) -> bytes:
        codec = self._apache.hadoop.io.compress.CompressionCodecFactory(self.files.getConf()).getCodec(
            self.path(uri)
        )
        with closing(self.files.open(self.path(uri))) as file:
            stream = file if codec is None else codec.createInputStream(file)
            return self._all_of(self._apache.commons.io.input.BoundedInputStream(stream, size))

    def read(self, uri: str) -> bytes:
        with closing(self.files.open(self.path(uri))) as stream:
            return self._all_of(stream)

    def write(self, uri: str, content: bytes) -> None:
        with closing(self.files.create(self.path(uri), True)) as stream:
            stream.write(content)

    def rename_over(self, draft: str, uri: str) -> None:
        source, target = self.path(draft), self.path(uri)
        if uri.startswith("file:"):  # On a local disk, FileContext deletes first.
            if not self.files.rename(source, target):
                raise OSError(f"Cannot replace {uri}.")
            return
        option = getattr(self._apache.hadoop.fs, "Options$Rename")
        context = self._apache.hadoop.fs.FileContext.getFileContext(
            target.toUri(), gateway.hadoop_configuration(self.spark)
        )
        context.rename(source, target, gateway.java_array(self.spark, option, option.OVERWRITE))

    def delete(self, uri: str) -> None:
        self.files.delete(self.path(uri), True)

    def download(self, folder: str, local: Path) -> None:
        self.files.copyToLocalFile(False, self.path(folder), self.path(f"file:{local}"), True)

    def upload(self, local: Path, uri: str) -> None:
        self.files.mkdirs(self.path(uri).getParent())
        self.files.copyFromLocalFile(False, True, self.path(f"file:{local}"), self.path(uri))

    def parquet_types(self, uri: str) -> dict[str, str]:
        return {field.getName(): str(field.getLogicalTypeAnnotation()) for field in self._footer(uri)}

    def parquet_fields(self, uri: str) -> dict[str, StructField | None]:
        return {field.getName(): gateway.parquet_field(self.spark, field) for field in self._footer(uri)}

    @property
    def _apache(self) -> Any:
        return gateway.jvm(self.spark).org.apache

    def _all_of(self, stream: Any) -> bytes:
        return bytes(self._apache.commons.io.IOUtils.toByteArray(stream))  # Java 8 has no readAllBytes.

    def _footer(self, uri: str) -> Any:
        reader = self._apache.parquet.hadoop.ParquetFileReader
        footer = reader.readFooter(gateway.hadoop_configuration(self.spark), self.path(uri))
        return footer.getFileMetaData().getSchema().getFields()

    def _unless_missing(self, call: Any, uri: str) -> Any:
        if not self.files.exists(path := self.path(uri)):
            return None
        try:
            return call(path)
        except gateway.SPARK_ERRORS as error:
            if "FileNotFoundException" not in gateway.error_trace(error):  # Another job has just deleted it.
                raise
            return None


def _status(found: Any) -> Status:
    return Status(found.getPath().toString(), found.isFile(), found.getModificationTime() / 1000)
