"""Classic Spark, whose driver has a JVM."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark import SparkFiles
from pyspark.sql import Column, DataFrame

from recs_core.spark import gateway, versions
from recs_core.spark.filesystem import FileSystem
from recs_core.spark.hadoop_files import HadoopFiles
from recs_core.spark.runtime import Runtime


class Classic(Runtime):
    """It zips blocks with no shuffle, and can compute again what a lost executor held."""

    def require_supported(self) -> None:
        versions.require_a_working_jvm(*gateway.jvm_versions())
        versions.require_python_packages()

    def cores(self) -> int:
        return self.spark.sparkContext.defaultParallelism

    def cache(self, frame: DataFrame, name: str) -> tuple[DataFrame, Callable[[], None]]:
        return gateway.cache(frame, name)

    def zip_partitions(self, frames: Sequence[DataFrame], kept: Column, count: int) -> DataFrame:
        return gateway.zip_partitions(frames).where(kept)

    def to_arrow(self, frame: DataFrame) -> pa.Table:
        return gateway.to_arrow(frame)

    def each_binary(self, frame: DataFrame) -> Iterator[bytes]:
        return gateway.each_binary(frame)

    def local_path(self, name: str) -> str:
        return SparkFiles.get(name)

    def send_file(self, path: str) -> None:
        self.spark.sparkContext.addFile(path)

    def delete_files(self, prefixes: tuple[str, ...]) -> None:
        """Delete them on the driver, and on each executor that has a free core."""
        doomed, tasks = (*prefixes, *gateway.withdraw_files(self.spark, prefixes)), self.cores()

        def delete_in(*folders: Path) -> None:
            for file in (file for folder in folders for file in folder.iterdir()):
                if file.name.startswith(doomed):
                    file.unlink(missing_ok=True)

        def on_executor(rows: Iterator[Any]) -> Iterator[Any]:
            scratch = Path(os.environ["SPARK_LOCAL_DIRS"].split(",")[0]).parent
            own = [folder for folder in scratch.glob("spark-*") if os.access(folder, os.W_OK)]
            delete_in(Path(SparkFiles.getRootDirectory()), scratch, *own)
            return rows

        delete_in(Path(SparkFiles.getRootDirectory()))
        gateway.to_arrow(self.spark.range(0, tasks, 1, tasks).mapInArrow(on_executor, "id long"))

    def filesystem(self, path: str) -> tuple[FileSystem, str]:
        return HadoopFiles.of(self.spark, path)

    def lend(self, frame: DataFrame) -> tuple[DataFrame, object]:
        lent = gateway.in_own_session(frame)
        return lent, lent.sparkSession

    def naming_jobs(self, name: str) -> AbstractContextManager[None]:
        return gateway.naming_jobs(self.spark, name)

    def task_progress(self) -> tuple[int, int]:
        return gateway.task_progress(self.spark)
