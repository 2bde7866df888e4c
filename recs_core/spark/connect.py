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

_MOST_CORES = 100_000


class Connect(Runtime):
    """It pays a shuffle for each zip, and a lost executor fails the job."""

    def require_supported(self) -> None:
        versions.require_a_working_server(self.spark.version)

    def cores(self) -> int:
        # A range is cut into as many partitions, and that is the only way to ask.
        return self.spark.range(_MOST_CORES).select(F.spark_partition_id()).distinct().count()

    def cache(self, frame: DataFrame, name: str) -> tuple[DataFrame, Callable[[], None]]:
        """Take a checkpoint, which the server frees once no frame refers to it.

        With `persist`, each round of a loop would send and analyse the plans of all earlier rounds.
        """
        return frame.localCheckpoint(eager=False), lambda: None

    def zip_partitions(self, frames: Sequence[DataFrame], kept: Column, count: int) -> DataFrame:
        address = F.lit(partition_addresses(count))[F.spark_partition_id()]
        parts = [frame.where(kept).withColumn("zipped_at", address) for frame in frames]
        return reduce(DataFrame.union, parts).repartition(count, "zipped_at").drop("zipped_at")

    def to_arrow(self, frame: DataFrame) -> pa.Table:
        return frame.toArrow()

    def each_binary(self, frame: DataFrame) -> Iterator[bytes]:
        return (bytes(row[0]) for row in frame.toLocalIterator())

    def local_path(self, name: str) -> str:
        return os.path.join(_folder().name, name)

    def send_file(self, path: str) -> None:
        self.spark.addArtifact(path, file=True)

    def delete_files(self, prefixes: tuple[str, ...]) -> None:
        """Delete the client's copies. The server keeps its own until the session ends."""
        for file in Path(_folder().name).iterdir():
            if file.name.startswith(prefixes):
                file.unlink()

    def filesystem(self, path: str) -> tuple[FileSystem, str]:
        return ArrowFiles.of(path)


@cache
def _folder() -> TemporaryDirectory:
    return TemporaryDirectory(prefix="fire-spark-")
