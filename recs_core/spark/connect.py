"""Spark Connect, whose client has no JVM, no RDDs and no Hadoop."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache, reduce
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recs_core.spark import versions
from recs_core.spark.arrow_files import ArrowFiles
from recs_core.spark.filesystem import FileSystem
from recs_core.spark.messages import partition_addresses
from recs_core.spark.runtime import Runtime

_MAX_CORES = 100_000


class Connect(Runtime):
    """The runtime that pays a shuffle for each zip, and where a lost executor fails the job."""

    def require_supported(self) -> None:
        versions.require_a_working_server(self.spark.version)

    def cores(self) -> int:
        # A client cannot ask for the cores. But the server cuts a range into a partition for each core.
        return self.spark.range(_MAX_CORES).select(F.spark_partition_id()).distinct().count()

    def cache(self, frame: DataFrame, name: str) -> tuple[DataFrame, Callable[[], None]]:
        """Take a checkpoint. The server frees it once no frame refers to it, so uncaching does nothing.

        With `persist`, each round of a loop would send and analyse the plans of all earlier rounds.
        """
        return frame.localCheckpoint(eager=False), lambda: None

    def zip_partitions(self, frames: Sequence[DataFrame], condition: Column, count: int) -> DataFrame:
        """Shuffle each row to the partition of the same number as the partition that it comes from."""
        destination = F.lit(partition_addresses(count))[F.spark_partition_id()]
        addressed = [frame.where(condition).withColumn("destination", destination) for frame in frames]
        return reduce(DataFrame.union, addressed).repartition(count, "destination").drop("destination")

    def to_arrow(self, frame: DataFrame) -> pa.Table:
        return frame.toArrow()

    def each_binary(self, frame: DataFrame) -> Iterator[bytes]:
        return (bytes(value) for (value,) in frame.toLocalIterator())

    def local_path(self, name: str) -> str:
        return os.path.join(_client_folder().name, name)

    def send_file(self, path: str) -> None:
        self.spark.addArtifact(path, file=True)

    def delete_files(self, prefix: str) -> None:
        """Delete the client's copies of the sent files. The server keeps its own until the session ends."""
        for file in Path(_client_folder().name).iterdir():
            if file.name.startswith(prefix):
                file.unlink()

    def filesystem(self, path: str) -> tuple[FileSystem, str]:
        return ArrowFiles.of(path)


@cache
def _client_folder() -> TemporaryDirectory:
    """Return this process's scratch folder, which is deleted when the process exits."""
    return TemporaryDirectory(prefix="fire-spark-")
