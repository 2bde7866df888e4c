"""Files through the driver's Hadoop, with the session's connectors and credentials.

A value typed `Any` here is a JVM object, reached through Py4J.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from recs_core.spark import gateway
from recs_core.spark.filesystem import FileSystem, Status


@dataclass(frozen=True)
class HadoopFiles(FileSystem):
    """One of Hadoop's filesystems."""

    spark: SparkSession
    files: Any  # Hadoop's FileSystem.
    hadoop_path: Any  # Hadoop's class Path. It is kept, since each lookup of a class takes a few JVM calls.

    @staticmethod
    def of(spark: SparkSession, path_or_uri: str) -> tuple["HadoopFiles", str]:
        """Return the filesystem that a path lies on, and the path as a full URI."""
        hadoop_path = gateway.jvm(spark).org.apache.hadoop.fs.Path
        path = hadoop_path(path_or_uri)
        files = path.getFileSystem(gateway.hadoop_configuration(spark))
        if files.getUri().getScheme() == "file":
            # The local filesystem's wrapper writes .crc files, which go stale when a file is replaced.
            files = files.getRawFileSystem()
        return HadoopFiles(spark, files, hadoop_path), files.makeQualified(path).toString()

    def status(self, uri: str) -> Status | None:
        """Describe a file or a folder, or return None if it does not exist."""
        hadoop_status = self._call_if_exists(self.files.getFileStatus, uri)
        return None if hadoop_status is None else _to_status(hadoop_status)

    def children(self, uri: str) -> Iterator[Status]:
        """List what lies directly in a folder. A missing folder is empty, and a file lists itself."""
        hadoop_statuses = self._call_if_exists(self.files.listStatus, uri)
        return map(_to_status, hadoop_statuses or [])

    def matches(self, glob: str) -> Iterator[Status]:
        """List the files and folders that match a glob. Hadoop gives null for a missing plain path."""
        hadoop_statuses = self.files.globStatus(self.hadoop_path(glob))
        return map(_to_status, hadoop_statuses or [])

    def head(self, uri: str, size: int) -> bytes:
        """Read the first `size` bytes of a file, decompressed if its name has an ending such as `.gz`."""
        path = self.hadoop_path(uri)
        codecs = self._apache.hadoop.io.compress.CompressionCodecFactory(self.files.getConf())
        codec = codecs.getCodec(path)
        with closing(self.files.open(path)) as file:
            stream = file if codec is None else codec.createInputStream(file)
            return self._read_to_end(self._apache.commons.io.input.BoundedInputStream(stream, size))

    def tail(self, uri: str, size: int) -> bytes:
        """Read the last `size` bytes of a file as it is stored, such as a Parquet file's footer."""
        path = self.hadoop_path(uri)
        with closing(self.files.open(path)) as stream:
            stream.seek(max(self.files.getFileStatus(path).getLen() - size, 0))
            return self._read_to_end(stream)

    def read(self, uri: str) -> bytes:
        """Read a whole file as it is stored, with no decompression."""
        with closing(self.files.open(self.hadoop_path(uri))) as stream:
            return self._read_to_end(stream)

    def write(self, uri: str, content: bytes) -> None:
        """Create or overwrite a file, and make its folders."""
        overwrite = True
        with closing(self.files.create(self.hadoop_path(uri), overwrite)) as stream:
            stream.write(content)

    def rename_over(self, draft: str, uri: str) -> None:
        """Rename the file `draft` to `uri`, replacing any file there, in one step if the store can."""
        source = self.hadoop_path(draft)
        target = self.hadoop_path(uri)
        if uri.startswith("file:"):
            # On a local disk a plain rename replaces in one step, where FileContext would delete first.
            if not self.files.rename(source, target):
                raise OSError(f"Cannot replace {uri}.")
            return
        # Elsewhere a plain rename refuses an existing target, and only FileContext can overwrite it.
        hadoop_fs = self._apache.hadoop.fs
        configuration = gateway.hadoop_configuration(self.spark)
        context = hadoop_fs.FileContext.getFileContext(target.toUri(), configuration)
        option_class = getattr(hadoop_fs, "Options$Rename")
        context.rename(source, target, gateway.java_array(self.spark, option_class, option_class.OVERWRITE))

    def delete(self, uri: str) -> None:
        """Delete a file or a whole folder, if it exists."""
        recursive = True
        self.files.delete(self.hadoop_path(uri), recursive)

    def download(self, folder: str, local: Path) -> None:
        """Copy a stored folder to the path `local` on this machine, which must not exist yet."""
        source = self.hadoop_path(folder)
        target = self.hadoop_path(f"file:{local}")
        delete_source = False
        without_crc_files = True
        self.files.copyToLocalFile(delete_source, source, target, without_crc_files)

    def upload(self, local: Path, uri: str) -> None:
        """Copy one file from this machine to `uri`, and make its folders."""
        source = self.hadoop_path(f"file:{local}")
        target = self.hadoop_path(uri)
        self.files.mkdirs(target.getParent())
        delete_source = False
        overwrite = True
        self.files.copyFromLocalFile(delete_source, overwrite, source, target)

    @property
    def _apache(self) -> Any:
        """The JVM's package `org.apache`."""
        return gateway.jvm(self.spark).org.apache

    def _read_to_end(self, stream: Any) -> bytes:
        """Read the rest of a Java input stream into Python."""
        return bytes(self._apache.commons.io.IOUtils.toByteArray(stream))  # Java 8 has no readAllBytes.

    def _call_if_exists(self, method: Callable[[Any], Any], uri: str) -> Any:
        """Call a method of Hadoop's filesystem on a path, or return None if the path does not exist."""
        path = self.hadoop_path(uri)
        if not self.files.exists(path):
            return None
        try:
            return method(path)
        except gateway.SPARK_ERRORS as error:
            # Another job may just have deleted the path.
            if "FileNotFoundException" in gateway.error_trace(error):
                return None
            raise


def _to_status(hadoop_status: Any) -> Status:
    """Turn Hadoop's FileStatus into our description of a file, whose time is in seconds."""
    uri = hadoop_status.getPath().toString()
    return Status(uri, hadoop_status.isFile(), hadoop_status.getModificationTime() / 1000)
