"""The owner of the cached frames and the broadcast files that a piece of work keeps on the cluster."""

import os
import uuid
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import cached_property
from math import ceil
from typing import Self, TypeVar

import numpy as np
from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession

from recs_core.numerics.sparse import Csr
from recs_core.spark import gateway, spool
from recs_core.spark.broadcast import Broadcast, write_broadcast
from recs_core.spark.messages import RECORDS_PER_BATCH, cell_bytes
from recs_core.spark.runtimes import runtime_of

T = TypeVar("T")


class Backend:
    """Caches frames and broadcasts values, and frees them all in `release`, or when its `with` block ends."""

    def __init__(self, spark: SparkSession) -> None:
        self.spark = spark
        self.runtime = runtime_of(spark)
        self.file_prefix = f"broadcast-{uuid.uuid4().hex}"  # Starts the name of each of its broadcast files.
        self._uncache_calls = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    @cached_property
    def cell_bytes(self) -> int:
        """The size of a cell: the largest piece of a pickled block that one row may hold in this session.

        It keeps the Arrow batches between the JVM and Python small, which Spark 3.5 bounds only by rows.
        """
        records_per_batch = int(self.spark.conf.get(RECORDS_PER_BATCH) or 0)
        return cell_bytes(self.spark.version, records_per_batch)

    @cached_property
    def parallelism(self) -> int:
        """How many tasks can run at once."""
        configured = self.spark.conf.get("spark.sql.leafNodeDefaultParallelism", None)
        return int(configured or self.runtime.cores())

    @cached_property
    def local_folder(self) -> str:
        """The driver's scratch folder, which holds the broadcast files, and takes spools too."""
        return self.runtime.local_folder()

    def block_count(self, size: float, block_size: float) -> int:
        """Return how many blocks to cut work of `size` into, so that no block is above `block_size`.

        The count is a multiple of `parallelism`, so that no core idles in the last wave of tasks.

        Both sizes are in the same unit, such as rows or bytes.
        """
        waves = max(1, ceil(size / block_size / self.parallelism))
        return waves * self.parallelism

    def child(self) -> "Backend":
        """Return a backend for a part of the work. It is released with its parent, or earlier."""
        child = Backend(self.spark)
        # With the parent's prefix, the child's files are deleted together with the parent's.
        child.file_prefix = f"{self.file_prefix}-{uuid.uuid4().hex[:8]}"
        self._uncache_calls.callback(child.uncache)
        return child

    def cache(
        self, frame: DataFrame, name: str, level: StorageLevel = StorageLevel.MEMORY_AND_DISK_DESER
    ) -> tuple[DataFrame, Callable[[], None]]:
        """Cache a frame from its first use. Returns the cached frame, and a call that uncaches it early."""
        cached, uncache = self.runtime.cache(frame, name, level)
        self._uncache_calls.callback(uncache)
        return cached, uncache

    def broadcast(self, value: T) -> Broadcast[T]:
        """Write a value to a file that the workers get, and return a handle for tasks to read it with."""
        path = os.path.join(self.local_folder, f"{self.file_prefix}-{uuid.uuid4().hex[:12]}")
        broadcast = write_broadcast(path, value)
        self.runtime.send_file(path)
        return broadcast

    def stack(self, pieces: Iterable[np.ndarray]) -> np.ndarray:
        """Join arrays along their first axis on the driver's disk, and map the result into memory."""
        return spool.concatenated(self.local_folder, pieces)

    def stack_sparse(self, pieces: Iterable[Csr]) -> Csr:
        """Put sparse matrices one below the other on the driver's disk, and map the result into memory."""
        return spool.stacked(self.local_folder, pieces)

    def uncache(self) -> None:
        """Free the cached frames. The broadcast files stay, so Spark can compute the frames again."""
        self._uncache_calls.close()

    def release(self) -> None:
        """Free the cached frames and delete the broadcast files. Frames that need the files then fail."""
        # If the JVM has gone, so have its files, and the error that matters is already on its way.
        with suppress(*gateway.STORE_ERRORS):
            self.uncache()
            self.runtime.delete_files(self.file_prefix)
