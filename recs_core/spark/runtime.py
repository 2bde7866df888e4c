"""What differs between classic Spark and Spark Connect. All else is written on DataFrames, once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import Column, DataFrame, SparkSession

from recs_core.spark.filesystem import FileSystem


@dataclass(frozen=True)
class Runtime(ABC):
    """The calls that each kind of session makes in its own way."""

    spark: SparkSession

    @abstractmethod
    def require_supported(self) -> None:
        """Raise an `InputError` if the versions of Spark, Java and Python's packages do not work together."""

    @abstractmethod
    def cores(self) -> int:
        """Count the tasks that can run at once."""

    @abstractmethod
    def cache(self, frame: DataFrame, name: str, level: StorageLevel) -> tuple[DataFrame, Callable[[], None]]:
        """Cache a frame on first use and cut its plan. Returns the new frame, and a call to uncache it."""

    @abstractmethod
    def zip_partitions(self, frames: Sequence[DataFrame], condition: Column, count: int) -> DataFrame:
        """Return a frame of `count` partitions, where partition n has the rows of every frame's partition n.

        Only rows that meet the condition are kept. The rows from one frame stay in their order.
        """

    @abstractmethod
    def to_arrow(self, frame: DataFrame) -> pa.Table:
        """Collect a frame that is known to be small."""

    @abstractmethod
    def each_binary(self, frame: DataFrame) -> Iterator[bytes]:
        """Yield the values of a large frame with one binary column, collecting a partition at a time."""

    @abstractmethod
    def local_folder(self) -> str:
        """Return the driver's scratch folder, which takes spools and the files for `send_file`."""

    @abstractmethod
    def send_file(self, path: str) -> None:
        """Send a file of the driver to the workers, which find it by name in `SparkFiles`."""

    @abstractmethod
    def delete_files(self, prefix: str) -> None:
        """Delete the broadcast files whose names start with `prefix`, as far as this kind of session can."""

    @abstractmethod
    def filesystem(self, path: str) -> tuple[FileSystem, str]:
        """Return the filesystem that a path lies on, and the path as a full URI."""

    def naming_jobs(self, name: str) -> AbstractContextManager[None]:
        """Give the Spark jobs that start inside the `with` this name in Spark's UI, if the session can."""
        return nullcontext()

    def task_progress(self) -> tuple[int, int]:
        """Count the running stages' finished tasks, and all their tasks. Both are 0 if unknown."""
        return 0, 0


def is_remote(session_or_frame: object) -> bool:
    """Return whether a session or a frame belongs to Spark Connect."""
    # Importing Connect's classes for an `isinstance` would need packages that classic Spark does without.
    return ".connect." in type(session_or_frame).__module__
