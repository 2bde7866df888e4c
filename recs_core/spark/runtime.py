"""What differs between classic Spark and Spark Connect. All else is written on DataFrames, once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession

from recs_core.spark.filesystem import FileSystem


@dataclass(frozen=True)
class Runtime(ABC):
    """One kind of session."""

    spark: SparkSession

    @abstractmethod
    def require_supported(self) -> None:
        """Refuse versions that do not work together."""

    @abstractmethod
    def cores(self) -> int:
        """Count the tasks that can run at once."""

    @abstractmethod
    def cache(self, frame: DataFrame, name: str) -> tuple[DataFrame, Callable[[], None]]:
        """Keep a frame from its first use, and cut its plan. Returns it with the call that frees it."""

    @abstractmethod
    def zip_partitions(self, frames: Sequence[DataFrame], kept: Column, count: int) -> DataFrame:
        """Put the `kept` rows of each frame's nth partition into the nth of `count`, in their order."""

    @abstractmethod
    def to_arrow(self, frame: DataFrame) -> pa.Table:
        """Collect a frame that is known to be small."""

    @abstractmethod
    def each_binary(self, frame: DataFrame) -> Iterator[bytes]:
        """Collect a large frame of one binary column, a partition at a time."""

    @abstractmethod
    def local_path(self, name: str) -> str:
        """Say where on this machine to write a file for `send_file`."""

    @abstractmethod
    def send_file(self, path: str) -> None:
        """Have the workers find this file in `SparkFiles`."""

    @abstractmethod
    def delete_files(self, prefixes: tuple[str, ...]) -> None:
        """Delete the sent files whose names begin so, as far as this kind of session can."""

    @abstractmethod
    def filesystem(self, path: str) -> tuple[FileSystem, str]:
        """Find a path's filesystem, and its full URI."""

    def lend(self, frame: DataFrame) -> tuple[DataFrame, object]:
        """Return the frame for a caller, with an object that lives while its files must stay."""
        return frame, frame

    def naming_jobs(self, name: str) -> AbstractContextManager[None]:
        """Give the block's Spark jobs this name in Spark's UI."""
        return nullcontext()

    def task_progress(self) -> tuple[int, int]:
        """Count the finished tasks of the running stages, and all their tasks."""
        return 0, 0


def is_remote(session_or_frame: object) -> bool:
    return ".connect." in type(session_or_frame).__module__
