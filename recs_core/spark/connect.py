"""Spark Connect, whose client has no JVM, no RDDs and no Hadoop."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, reduce
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recs_core.spark import versions
from recs_core.spark.arrow_files import ArrowFiles
from recs_core.spark.filesystem import FileSystem
from recs_core.spark.messages import partition_addresses
from recs_core.spark.runtime import Runtime

_MAX_CORES = 100_000
_PARTITIONS_PER_QUERY = 16  # Of about 8 MB each.


class Connect(Runtime):
    """The runtime that pays a shuffle for each zip, and where a lost executor fails the job."""

    def require_supported(self) -> None:
        """Raise an `InputError` unless both the Spark Connect server and this client have Spark 4."""
        versions.require_a_working_server(self.spark.version)

    def cores(self) -> int:
        """Count the tasks that can run at once on the server."""
        # A client cannot ask for the cores. But the server cuts a range into a partition for each core.
        return self.spark.range(_MAX_CORES).select(F.spark_partition_id()).distinct().count()

    def cache(self, frame: DataFrame, name: str, level: StorageLevel) -> tuple[DataFrame, Callable[[], None]]:
        """Cache a frame on first use, as a checkpoint. Returns the new frame, and a call to uncache it.

        That call does nothing, since the server frees a checkpoint once no frame refers to it. A checkpoint
        takes no `name`. With `persist`, each round of a loop would send and analyse the plans of all earlier
        rounds.
        """
        return frame.localCheckpoint(eager=False, storageLevel=level), lambda: None

    def zip_partitions(self, frames: Sequence[DataFrame], condition: Column, count: int) -> DataFrame:
        """Return a frame whose partition n has the rows of every frame's partition n that meet `condition`.

        This joins blocks. Spark Connect has no RDDs, so it takes a shuffle into `count` partitions.
        """
        # Element n of this array is an integer that Spark's hash sends to partition n.
        destination = F.lit(partition_addresses(count))[F.spark_partition_id()]
        addressed = [frame.where(condition).withColumn("destination", destination) for frame in frames]
        return reduce(DataFrame.union, addressed).repartition(count, "destination").drop("destination")

    def to_arrow(self, frame: DataFrame) -> pa.Table:
        """Collect a frame that is known to be small, as an Arrow table."""
        return frame.toArrow()

    def each_binary(self, frame: DataFrame) -> Iterator[bytes]:
        """Yield the values of a large frame with one binary column, collecting a few partitions at a time.

        The server runs a query as one Spark job, and `spark.driver.maxResultSize` bounds a job's result.
        """
        query_number = F.floor(F.spark_partition_id() / _PARTITIONS_PER_QUERY)
        numbered = frame.select(query_number.alias("query"), *frame.columns).localCheckpoint(
            storageLevel=StorageLevel.DISK_ONLY
        )
        for (query,) in numbered.select("query").distinct().collect():
            values = numbered.where(F.col("query") == query).drop("query")
            yield from (bytes(value) for (value,) in values.toLocalIterator())

    def local_folder(self) -> str:
        """Return the client's scratch folder, which is deleted when the process ends."""
        return _client_folder().name

    def send_file(self, path: str) -> None:
        """Send a broadcast file of the client to the workers, which find it by name in `SparkFiles`."""
        self.spark.addArtifact(path, file=True)

    def delete_files(self, prefix: str) -> None:
        """Delete the client's broadcast files whose names start with `prefix`.

        The server keeps its own copies until the session ends.
        """
        for file in Path(_client_folder().name).iterdir():
            if file.name.startswith(prefix):
                file.unlink()

    def filesystem(self, path: str) -> tuple[FileSystem, str]:
        """Return the filesystem that a path lies on, and the path as a full URI.

        The client has no Hadoop, so the filesystem is Arrow's.
        """
        return ArrowFiles.of(path)


@cache
def _client_folder() -> TemporaryDirectory:
    """Return this process's scratch folder, which is deleted when the process exits."""
    return TemporaryDirectory(prefix="fire-spark-")
