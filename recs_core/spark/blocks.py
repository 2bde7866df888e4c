"""Blocks of arrays as a DataFrame: one numbered block per partition, each block one Python value.

Rows are packed once. From then on Spark moves a few binary cells, and every function runs in
`mapInArrow` on whole arrays. Consecutive `map` calls fuse into one trip to Python. Nothing here depends on
the order in which tasks finish, so a rerun or a retried task gives the same sums.

    rows (al, 2) (bo, 7) (cy, 7)   from_rows(…, "user", 2)   block 0: [(bo, 7)]   block 1: [(al, 2), (cy, 7)]
                                   .map(len)                 block 0: 1           block 1: 2
"""

import gc
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain, groupby
from math import ceil
from struct import Struct
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, StructType

from recs_core.numerics.ranges import chunks
from recs_core.spark import gateway
from recs_core.spark.backend import Backend
from recs_core.spark.broadcast import Broadcast
from recs_core.spark.messages import (
    MESSAGE,
    Inbox,
    by_address,
    from_cells,
    partition_addresses,
    to_cells,
    unpickled,
)
from recs_core.spark.quiet_workers import allow_hang_ups
from recs_core.spark.spool import Spool
from recs_core.spark.totals import Totals, combined

T = TypeVar("T")
U = TypeVar("U")
V = TypeVar("V")
Batches = Iterator[pa.RecordBatch]

RESULT_BYTES = 32 << 20  # What one task may bring back to a driver with the default 1 GB heap.
_JOB_BYTES, _PIECE_BYTES = 128 << 20, 8 << 20  # More than a job's worth comes back in pieces.
_HEADER = Struct(">qi")  # A collected cell's place and its sender.

_RANGE_BYTES = 8 << 20  # Of a sum. The task that adds them gets as much from every block.

_LABELS = itertools.count()


@dataclass(frozen=True)
class Blocks(Generic[T]):
    """A lazy, distributed list of Python values. A partition without rows has no value."""

    backend: Backend
    frame: DataFrame
    count: int
    unpack: Callable[[Batches], T]  # From a partition's rows to its value.
    uncache: Callable[[], None] = field(default=lambda: None)
    # Cells that will be shuffled no more have a label as their address, which sets them apart in a zip.
    labels: tuple[int, ...] = ()
    sources: tuple[DataFrame, ...] = ()  # If `frame` only filters and zips some frames, those.

    @staticmethod
    def from_rows(backend: Backend, frame: DataFrame, key: str, count: int) -> "Blocks[pa.Table]":
        """Group the rows so that all those of one key are in one block. A null list arrives as empty."""
        # Spark takes quadratic time to write a run of null lists as Arrow.
        for name in [column.name for column in frame.schema if isinstance(column.dataType, ArrayType)]:
            frame = frame.withColumn(name, F.coalesce(name, F.array()))
        # The hash skips the null. Without it, Spark drops this shuffle after a like one and merges blocks.
        return Blocks(backend, frame.repartition(count, key, F.lit(None).cast("int")), count, _table)

    @staticmethod
    def from_values(backend: Backend, values: list[U]) -> "Blocks[U]":
        """Make a block of each of these small values."""
        numbers = backend.spark.range(0, len(values), 1, len(values))
        return Blocks(backend, numbers, len(values), lambda rows: values[next(rows)["id"][0].as_py()])

    def broadcast(self, value: U) -> Broadcast[U]:
        return self.backend.broadcast(value)

    def block_count(self, size: float, block_size: float) -> int:
        return self.backend.block_count(size, block_size)

    def map(self, function: Callable[[T], U]) -> "Blocks[U]":
        unpack = self.unpack
        mapped: Any = replace(self, unpack=lambda rows: function(unpack(rows)), uncache=lambda: None)  # type: ignore
        return mapped

    def numbered(self) -> "Blocks[tuple[int, T]]":
        """Pair each value with its block's number. A column holds it, since a union renumbers tasks."""
        unpack = self.unpack

        def with_number(rows: Batches) -> tuple[int, T]:
            first = next(rows)
            return first["number"][0].as_py(), unpack(x.drop_columns("number") for x in chain([first], rows))

        frame = self.frame.withColumn("number", F.spark_partition_id())
        return Blocks(self.backend, frame, self.count, with_number)

    def shuffle(self, count: int, send: Callable[[T], Iterable[tuple[int, U]]]) -> "Blocks[Iterable[U]]":
        """Have each block send messages to numbered blocks, which get them in the senders' order."""
        cells = self._messages(partition_addresses(count), send)
        return Blocks(self.backend, cells.repartition(count, "address"), count, Inbox)

    def shuffle_by_range(
        self, ranges: list[slice], cut: Callable[[T, slice], U], combine: Callable[[slice, Iterable[U]], V]
    ) -> "Blocks[V]":
        """Make one block for each range of items, from what every block has to say of that range.

        Each block sends `cut(block, range)` to the range's task, which passes all that it got to `combine`.
        """
        received = self.shuffle(len(ranges), lambda block: enumerate(cut(block, part) for part in ranges))

        def combine_range(numbered: tuple[int, Iterable[U]]) -> V:
            number, messages = numbered
            return combine(ranges[number], messages)

        return received.numbered().map(combine_range)

    def zip(self, *others: "Blocks[Any]") -> "Blocks[tuple[Any, ...]]":
        """Join the blocks of the same number. An input that lacks the block gives None."""
        inputs = [blocks.labelled() for blocks in (self, *others)]
        readers = [(set(blocks.labels), blocks.unpack) for blocks in inputs]

        def unpack(rows: Batches) -> tuple[Any, ...]:
            cells = [run for batch in rows for run in by_address(batch)]
            by_input = [[x for x in cells if x["address"][0].as_py() in labels] for labels, _ in readers]
            return tuple(
                read(iter(own)) if own else None for own, (_, read) in zip(by_input, readers, strict=True)
            )

        labels = tuple(label for blocks in inputs for label in blocks.labels)
        sources = tuple({id(frame): frame for x in inputs for frame in x.sources or [x.frame]}.values())
        count = max(blocks.count for blocks in inputs)
        frame = self.backend.runtime.zip_partitions(sources, F.col("address").isin(*labels), count)
        return Blocks(self.backend, frame, self.count, unpack, labels=labels, sources=sources)

    def zip_with(self, other: "Blocks[U]", function: Callable[[T, U], V]) -> "Blocks[V]":
        """Call the function on the two values of each block."""
        return self.zip(other).map(lambda pair: function(*pair))

    def with_rows(self, frame: DataFrame, key: str, absent: T) -> "Blocks[tuple[T, pa.Table]]":
        """Give each block the frame's rows of its keys, which must be of the type that it was grouped by."""
        no_rows = gateway.arrow_schema(frame.schema).empty_table()
        pairs = self.zip(Blocks.from_rows(self.backend, frame, key, self.count))
        return pairs.map(lambda x: (absent if x[0] is None else x[0], no_rows if x[1] is None else x[1]))

    def holding(self, frame: DataFrame, key: str) -> "Blocks[T]":
        """Keep only the blocks that the frame's keys fall in. The others never reach Python."""
        touched = F.broadcast(frame.select(F.pmod(F.hash(key), F.lit(self.count)).alias("block")).distinct())
        numbered = self.frame.withColumn("block", F.spark_partition_id())
        return replace(self, frame=numbered.join(touched, "block", "left_semi").drop("block"), sources=())

    def cache(self, name: str) -> "Blocks[T]":
        """Keep the values on the executors from their first use until `uncache` or the back end's release."""
        return self.cache_each(name, lambda value: (value,), 1)[0]

    def cache_each(self, name: str, parts: Callable[[T], tuple[Any, ...]], count: int) -> "list[Blocks[Any]]":
        """Cache the `count` parts of each value in one trip to Python, so that each can be read alone."""
        labels = list(itertools.islice(_LABELS, count))
        frame, uncache = self.backend.cache(self._messages(labels, lambda x: enumerate(parts(x))), name)
        return [
            Blocks(
                self.backend,
                frame.where(F.col("address") == x),
                self.count,
                _only_value,
                uncache,
                (x,),
                (frame,),
            )
            for x in labels
        ]

    def collect(self, size: float = 0) -> list[T]:
        return list(self.each(size))

    def each(self, size: float = 0) -> Iterator[T]:
        """Yield the values in order. If their `size` in bytes is large, they wait on the driver's disk."""
        cells = self._pickled()
        if size <= min(_JOB_BYTES, RESULT_BYTES * self.count):
            yield from from_cells(self.backend.runtime.to_arrow(cells).to_batches())
            return
        # Blocks differ in size, and the JVM holds each result several times over. Shuffled cells are even.
        cells = cells.withColumn("place", F.monotonically_increasing_id())
        pieces = cells.repartition(ceil(size / _PIECE_BYTES), "place")
        header = F.unhex(F.format_string("%016x%08x", "place", "sender"))
        spool, spans = Spool(self.backend.local_folder), []
        for cell in self.backend.runtime.each_binary(pieces.select(F.concat(header, "payload"))):
            payload = np.frombuffer(cell, np.uint8, offset=_HEADER.size)
            spans.append((*_HEADER.unpack_from(cell), slice(spool.rows, spool.rows + len(payload))))
            spool.append(payload)
        payloads = spool.finished().data
        for _, own in groupby(sorted(spans), key=lambda span: span[1]):
            yield from unpickled(payloads[span] for *_, span in own)

    def sum(self: "Blocks[np.ndarray]", shape: tuple[int, ...], itemsize: int = 8) -> np.ndarray:
        return self.map(Totals.of).reduce(shape, itemsize)

    def reduce(self: "Blocks[Totals]", shape: tuple[int, ...], itemsize: int = 8) -> np.ndarray:
        """Combine totals of one shape. Large ones are combined by range of rows, on the executors."""
        size = int(np.prod(shape)) * itemsize
        if size * self.count <= 2 * RESULT_BYTES:
            return combined(self.collect())
        ranges = chunks(shape[0], ceil(shape[0] / self.block_count(size, _RANGE_BYTES)))
        pieces = self.shuffle(len(ranges), lambda totals: enumerate(map(totals.between, ranges)))
        return np.concatenate(pieces.map(combined).collect(size))

    def to_rows(
        self, batches: Callable[[T], Iterable[pa.RecordBatch]], schema: StructType | str
    ) -> DataFrame:
        unpack = self.unpack

        def run(incoming: Iterable[pa.RecordBatch]) -> Batches:
            allow_hang_ups()
            _freeze_imports(len(sys.modules))
            rows = filter(len, incoming)
            for first in rows:
                yield from batches(unpack(chain([first], rows)))

        return self.frame.mapInArrow(run, schema)

    def labelled(self) -> "Blocks[T]":
        """Return the same blocks as cells with a label."""
        if self.labels:
            return self
        label, is_cells = next(_LABELS), self.frame.columns == MESSAGE.names
        frame = (self.frame if is_cells else self._pickled()).withColumn("address", F.lit(label))
        return Blocks(
            self.backend, frame, self.count, self.unpack if is_cells else _only_value, labels=(label,)
        )

    def _pickled(self) -> DataFrame:
        """Return a frame of each value. Cached blocks are that already, and need no trip to Python."""
        return self.frame if self.unpack is _only_value else self._messages([0], lambda value: [(0, value)])

    def _messages(self, addresses: list[int], send: Callable[[T], Iterable[tuple[int, Any]]]) -> DataFrame:
        size = self.backend.cell_bytes

        def cells(value: T) -> Batches:
            task = TaskContext.get()
            assert task is not None
            for block, message in send(value):
                yield from to_cells(message, addresses[block], task.partitionId(), size)

        return self.to_rows(cells, gateway.spark_schema(MESSAGE))


def to_frame(backend: Backend, table: pa.Table) -> DataFrame:
    """Make a DataFrame of a table that the driver holds."""
    blocks = Blocks.from_values(backend, [backend.broadcast(table)])
    return blocks.to_rows(lambda broadcast: broadcast.value.to_batches(), gateway.spark_schema(table.schema))


@cache
def _freeze_imports(module_count: int) -> None:
    """Exempt what is imported from the garbage collection after each task, which would outlast the task."""
    gc.collect()
    gc.freeze()


def _table(rows: Batches) -> pa.Table:
    return pa.Table.from_batches(rows)


def _only_value(rows: Batches) -> Any:
    [value] = from_cells(rows)
    return value
