"""Classic Spark, whose driver has a JVM."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark import SparkFiles, StorageLevel
from pyspark.sql import Column, DataFrame

from recs_core.spark import gateway, versions
from recs_core.spark.filesystem import FileSystem
from recs_core.spark.hadoop_files import HadoopFiles
from recs_core.spark.runtime import Runtime


class Classic(Runtime):
    """The runtime that zips blocks with no shuffle, and can compute again what a lost executor held."""

    def require_supported(self) -> None:
        """Raise an `InputError` if the versions of Spark, Java and Python's packages do not work together."""
        spark_version, java_version = gateway.jvm_versions()
        versions.require_a_working_jvm(spark_version, java_version)
        versions.require_python_packages()

    def cores(self) -> int:
        """Count the tasks that can run at once."""
        return self.spark.sparkContext.defaultParallelism

    def cache(self, frame: DataFrame, name: str, level: StorageLevel) -> tuple[DataFrame, Callable[[], None]]:
        """Cache a frame on first use and cut its plan. Returns the new frame, and a call to uncache it.

        `name` is what Spark's UI calls the cached data.
        """
        return gateway.cache(frame, name, level)

    def zip_partitions(self, frames: Sequence[DataFrame], condition: Column, count: int) -> DataFrame:
        """Return a frame whose partition n has the rows of every frame's partition n that meet `condition`.

        This joins blocks with no shuffle. Only Spark Connect, which must shuffle, needs `count`, the number
        of partitions.
        """
        return gateway.zip_partitions(frames).where(condition)

    def to_arrow(self, frame: DataFrame) -> pa.Table:
        """Collect a frame that is known to be small, as an Arrow table."""
        return gateway.to_arrow(frame)

    def each_binary(self, frame: DataFrame) -> Iterator[bytes]:
        """Yield the values of a large frame with one binary column, collecting a partition at a time."""
        return gateway.each_binary(frame)

    def local_folder(self) -> str:
        """Return the driver's folder of `SparkFiles`, which lies in `spark.local.dir`."""
        return SparkFiles.getRootDirectory()

    def send_file(self, path: str) -> None:
        """Send a broadcast file of the driver to the workers, which find it by name in `SparkFiles`."""
        self.spark.sparkContext.addFile(path)

    def delete_files(self, prefix: str) -> None:
        """Delete the broadcast files whose names start with `prefix`, so that they do not fill the disks.

        They are deleted on the driver, and on each executor that has a free core.
        """
        # Spark stops handing the files out. The result starts the names of the executors' cached copies.
        copy_prefixes = gateway.withdraw_files(self.spark, prefix)
        prefixes = (prefix, *copy_prefixes)

        # These two functions are nested, so that they run even on a worker that cannot import this package.
        def delete_in(folder: Path) -> None:
            """Delete the released broadcast files, and Spark's cached copies of them, in one folder."""
            with suppress(OSError):  # It may be another user's, or no folder. A clean-up fails no job.
                for file in folder.iterdir():
                    if file.name.startswith(prefixes):
                        file.unlink(missing_ok=True)  # Another task may be deleting the same file.

        def delete_on_executor(rows: Iterator[Any]) -> Iterator[Any]:
            """As a task, delete this executor's copies of the broadcast files. The rows mean nothing."""
            delete_in(Path(SparkFiles.getRootDirectory()))
            # An executor's download cache is its scratch folder, or a subfolder of that.
            task_folder = os.environ["SPARK_LOCAL_DIRS"].split(",")[0]
            scratch = Path(task_folder).parent
            delete_in(scratch)
            for subfolder in scratch.glob("spark-*"):
                delete_in(subfolder)
            return rows

        delete_in(Path(SparkFiles.getRootDirectory()))
        if not copy_prefixes:  # No file was sent.
            return
        # Spark cannot send a task to each executor. A task for each core comes closest.
        task_count = self.cores()
        tasks = self.spark.range(task_count, numPartitions=task_count)
        gateway.to_arrow(tasks.mapInArrow(delete_on_executor, "id long"))  # Collecting makes the tasks run.

    def filesystem(self, path: str) -> tuple[FileSystem, str]:
        """Return the Hadoop filesystem that a path lies on, and the path as a full URI."""
        return HadoopFiles.of(self.spark, path)

    def naming_jobs(self, name: str) -> AbstractContextManager[None]:
        """Give the Spark jobs that start inside the `with` this name in Spark's UI and its event log."""
        return gateway.naming_jobs(self.spark, name)

    def task_progress(self) -> tuple[int, int]:
        """Count the running stages' finished tasks, and all their tasks, for the console's progress."""
        return gateway.task_progress(self.spark)
