"""The owner of all that a piece of work keeps on the cluster."""

import os
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cached_property
from math import ceil
from typing import Self, TypeVar

from pyspark.sql import DataFrame, SparkSession

from recs_core.spark import gateway
from recs_core.spark.broadcast import Broadcast, written
from recs_core.spark.messages import RECORDS_A_BATCH, cell_bytes
from recs_core.spark.runtimes import runtime_of

T = TypeVar("T")


class Backend:
    """Caches frames and broadcasts values, and frees them all in `release`, or when its `with` block ends."""

    def __init__(self, spark: SparkSession) -> None:
        self.spark, self.runtime = spark, runtime_of(spark)
        self.file_prefix = f"broadcast-{uuid.uuid4().hex}"
        self._cleanups = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    @cached_property
    def cell_bytes(self) -> int:
        return cell_bytes(self.spark.version, int(self.spark.conf.get(RECORDS_A_BATCH) or 0))

    @cached_property
    def parallelism(self) -> int:
        """How many tasks can run at once."""
        chosen = self.spark.conf.get("spark.sql.leafNodeDefaultParallelism", None)
        return int(chosen or self.runtime.cores())

    @cached_property
    def local_folder(self) -> str:
        """Spark's own scratch folder on the driver."""
        return os.path.dirname(self.runtime.local_path(self.file_prefix))

    def block_count(self, size: float, block_size: float) -> int:
        """Return enough blocks for none to pass `block_size`, in whole waves of tasks."""
        slots = self.parallelism
        return slots * max(1, ceil(size / block_size / slots))

    def child(self) -> "Backend":
        """Return a back end for a part of the work. It may be released before this one, and is with it."""
        child = Backend(self.spark)
        child.file_prefix = f"{self.file_prefix}-{uuid.uuid4().hex[:8]}"
        self._cleanups.callback(child.uncache)
        return child

    def cache(self, frame: DataFrame, name: str) -> tuple[DataFrame, Callable[[], None]]:
        """Keep a frame on the executors from its first use. Returns it with a call that frees it early."""
        cached, uncache = self.runtime.cache(frame, name)
        self._cleanups.callback(uncache)
        return cached, uncache

    def broadcast(self, value: T) -> Broadcast[T]:
        broadcast = written(self.runtime.local_path(f"{self.file_prefix}-{uuid.uuid4().hex[:12]}"), value)
        self.runtime.send_file(broadcast.path)
        return broadcast

    def uncache(self) -> None:
        self._cleanups.close()

    def release(self) -> None:
        # If the JVM has gone, so have its files, and the error that matters is already on its way.
        with suppress(*gateway.STORE_ERRORS):
            self.uncache()
            self.runtime.delete_files((self.file_prefix,))
