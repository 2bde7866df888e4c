"""Blocks of arrays as a DataFrame: one numbered block per partition, each block one Python value.

Rows are packed once. From then on Spark moves a few binary cells, and every function runs in
`mapInArrow` on whole arrays. Consecutive `map` calls fuse into one trip to Python. Nothing here depends on
the order in which tasks finish, so a rerun or a retried task gives the same sums.

    rows (al, 2) (bo, 7) (cy, 7)   from_rows(…, "user", 2)   block 0: [(bo, 7)]   block 1: [(al, 2), (cy, 7)]
                                   .map(len)                 block 0: 1           block 1: 2

A cell is a row (address, sender, payload) with a piece of a pickled value: see messages.py. In a shuffle, the
address picks the receiving block. Cells that are cached or zipped have a *label* as their address: a number
that is unique to their `Blocks`, and tells them from the other cells in the same partition.
"""

import gc
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain
from math import ceil
from operator import itemgetter
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
from pyspark import StorageLevel, TaskContext
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, StructType

from recs_core.numerics.ranges import chunks
from recs_core.spark import gateway
from recs_core.spark.backend import Backend
from recs_core.spark.broadcast import Broadcast
from recs_core.spark.collecting import collect_through_disk
from recs_core.spark.messages import (
    CELL_SCHEMA,
    Inbox,
    from_cells,
    partition_addresses,
    split_by_address,
    to_cells,
)
from recs_core.spark.quiet_workers import silence_closed_connections
from recs_core.spark.spellings import spelling_key
from recs_core.spark.totals import Totals, combine_totals

T = TypeVar("T")
U = TypeVar("U")
V = TypeVar("V")
Batches = Iterator[pa.RecordBatch]  # The rows of one partition.

RESULT_BYTES = 32 << 20  # What one task may bring back to a driver with the default 1 GB heap.
_JOB_BYTES = 128 << 20  # What one Spark job may bring back. A larger result comes in pieces.
_PIECE_BYTES = 8 << 20  # The size of such a piece.
_RANGE_BYTES = 8 << 20  # The size of one range of a large sum. Its task gets as much from every block.
_MAX_ITEMSIZE = 8

_unused_labels = itertools.count()


def _do_nothing() -> None:
    """Serve as the `uncache` of blocks that are not cached."""
    pass


@dataclass(frozen=True)
class Blocks(Generic[T]):
    """A lazy, distributed list of Python values. A partition without rows has no value."""

    backend: Backend
    frame: DataFrame  # Has a partition for each block, of either plain rows or cells.
    count: int  # The number of blocks.
    unpack: Callable[[Batches], T]  # Makes a block's value from its partition's rows, in a task.
    uncache: Callable[[], None] = field(default=_do_nothing)
    labels: tuple[int, ...] = ()  # The labels of the frame's cells, if they are cached or zipped.
    # If `frame` only filters and zips other frames, these are they. A further zip reads them directly.
    sources: tuple[DataFrame, ...] = ()

    @staticmethod
    def from_rows(backend: Backend, frame: DataFrame, key: str, count: int) -> "Blocks[pa.Table]":
        """Hash the rows into `count` blocks by their `key` column. Each block's value is one Arrow table.

        All spellings of a text key, such as 007 and 7, go to one block. A null list arrives as an empty list.
        """
        # Spark takes quadratic time to write a run of null lists as Arrow.
        list_columns = [column.name for column in frame.schema if isinstance(column.dataType, ArrayType)]
        for name in list_columns:
            frame = frame.withColumn(name, F.coalesce(name, F.array()))
        # After another shuffle by the same key, Spark would drop this shuffle and merge blocks.
        # A null as a second key prevents that, and does not change the hash.
        null = F.lit(None).cast("int")
        return Blocks(backend, frame.repartition(count, spelling_key(frame, key), null), count, _unpack_table)

    @staticmethod
    def from_values(backend: Backend, values: list[U]) -> "Blocks[U]":
        """Make a block of each value. The values must be small, since every task gets the whole list."""
        count = len(values)
        block_numbers = backend.spark.range(count, numPartitions=count)

        def unpack(rows: Batches) -> U:
            """Return a block's value. Its partition has one row, whose `id` is the block's number."""
            return values[_first_value(next(rows), "id")]

        return Blocks(backend, block_numbers, count, unpack)

    def broadcast(self, value: U) -> Broadcast[U]:
        """Send a value to the workers as a file, and return a handle for tasks to read it with.

        The same call exists on `LocalBlocks`, a plain list within one process, so code can run on either.
        """
        return self.backend.broadcast(value)

    def block_count(self, size: float, block_size: float) -> int:
        """Return into how many blocks to cut work of `size`: none above `block_size`, and all cores busy.

        The same call exists on `LocalBlocks`, a plain list within one process, so code can run on either.
        """
        return self.backend.block_count(size, block_size)

    def stack(self, pieces: Iterable[np.ndarray]) -> np.ndarray:
        """Join arrays of the driver on its disk. `LocalBlocks` has the same call, which uses memory."""
        return self.backend.stack(pieces)

    def map(self, function: Callable[[T], U]) -> "Blocks[U]":
        """Apply a function to each block's value, in whichever task next reads the block.

        Nothing runs yet. `unpack` makes a block's value from its partition's rows, and the new blocks only
        get a longer `unpack`. So consecutive maps share one trip to Python, and the frame and its labels
        stay.
        """
        unpack = self.unpack  # A task's closure must not hold `self`, whose frame cannot be pickled.

        def unpack_and_apply(rows: Batches) -> U:
            """Make the block's value from its partition's rows, and apply the function to it."""
            return function(unpack(rows))

        return Blocks(
            self.backend, self.frame, self.count, unpack_and_apply, labels=self.labels, sources=self.sources
        )

    def numbered(self) -> "Blocks[tuple[int, T]]":
        """Turn each value into the pair (block number, value)."""
        unpack = self.unpack

        def unpack_with_number(rows: Batches) -> tuple[int, T]:
            """Read the block's number from the added column, and make the block's value from the others."""
            first_batch = next(rows)
            without_number = (batch.drop_columns("number") for batch in chain([first_batch], rows))
            return _first_value(first_batch, "number"), unpack(without_number)

        # A column holds the number. The task's own number will not do, since a union renumbers tasks.
        frame = self.frame.withColumn("number", F.spark_partition_id())
        return Blocks(self.backend, frame, self.count, unpack_with_number)

    def shuffle(self, count: int, send: Callable[[T], Iterable[tuple[int, U]]]) -> "Blocks[Iterable[U]]":
        """Make `count` new blocks, each of the messages that were sent to it, in the senders' order.

        `send(value)` gives a block's messages, as pairs (number of the receiving block, message).
        """
        # A cell's address is an integer that Spark's hash sends to exactly the receiving block's partition.
        cells = self._message_cells(partition_addresses(count), send)
        # An `Inbox` keeps a partition's cells on local disk, and unpickles the messages as it is iterated.
        return Blocks(self.backend, cells.repartition(count, "address"), count, Inbox)

    def cache_messages(self, name: str) -> "Blocks[T]":
        """Keep what a `shuffle` has delivered on the executors, so that it need not be sent again."""
        # The senders get even numbers, which leaves the odd ones to `alternating_with`.
        cells = self.frame.withColumn("sender", 2 * F.col("sender"))
        cached, uncache = self.backend.cache(cells, name, StorageLevel.DISK_ONLY)
        return replace(self, frame=cached, uncache=uncache)

    def alternating_with(
        self: "Blocks[Iterable[Any]]", later: "Blocks[Iterable[Any]]"
    ) -> "Blocks[Iterable[Any]]":
        """Follow each sender's cached messages with its messages of a `later` shuffle to as many blocks.

        Unlike in a zip, the messages stay on disk, so a task can get more than its memory holds.
        """
        later_cells = later.frame.withColumn("sender", 2 * F.col("sender") + 1)
        cells = self.backend.runtime.zip_partitions([self.frame, later_cells], F.lit(True), self.count)
        return Blocks(self.backend, cells, self.count, later.unpack)

    def checkpointed(self) -> "Blocks[T]":
        """Return the same blocks without their lineage, so that a lost executor's cannot be computed again.

        A task is sent all the steps that made its input, and some hundreds overflow the JVM's stack.
        """
        return replace(self, frame=self.frame.localCheckpoint(), sources=())

    def shuffle_by_range(
        self, ranges: list[slice], cut: Callable[[T, slice], U], combine: Callable[[slice, Iterable[U]], V]
    ) -> "Blocks[V]":
        """Make one block for each range of items, from every block's data on that range.

        Each block sends `cut(value, range)` to the range's task, which calls `combine(range, messages)`.
        """

        def cut_into_ranges(value: T) -> Iterator[tuple[int, U]]:
            """Yield a block's message for each range of items, with the number of the range's block."""
            for number, item_range in enumerate(ranges):
                yield number, cut(value, item_range)

        def combine_range(numbered: tuple[int, Iterable[U]]) -> V:
            """Combine the messages that all blocks sent for one range of items."""
            number, messages = numbered
            return combine(ranges[number], messages)

        return self.shuffle(len(ranges), cut_into_ranges).numbered().map(combine_range)

    def zip(self, *others: "Blocks[Any]") -> "Blocks[tuple[Any, ...]]":
        """Join the blocks of the same number into a tuple of their values. A missing value gives None.

        The cells of all inputs go into one partition, and the task tells them apart by their labels.
        """
        # Each input becomes cells whose `address` column has a label that no other blocks have.
        inputs = [blocks.labelled() for blocks in (self, *others)]
        readers = [(set(blocks.labels), blocks.unpack) for blocks in inputs]

        def unpack_each_input(rows: Batches) -> tuple[Any, ...]:
            """Sort one partition's cells by their labels, and make each input's value from its own cells."""
            # Each slice is a stretch of consecutive cells with the same label in their `address` column.
            slices = [cells for batch in rows for cells in split_by_address(batch)]
            values = []
            for input_labels, unpack in readers:
                input_slices = [cells for cells in slices if _first_value(cells, "address") in input_labels]
                values.append(unpack(iter(input_slices)) if input_slices else None)
            return tuple(values)

        labels = tuple(label for blocks in inputs for label in blocks.labels)
        # The frames that hold the cells. Inputs that were cached together share one, which is read once.
        sources = _distinct_sources(inputs)
        is_wanted = F.col("address").isin(*labels)  # A source may also have parts that no input reads.
        partition_count = max(blocks.count for blocks in inputs)
        frame = self.backend.runtime.zip_partitions(sources, is_wanted, partition_count)
        return Blocks(self.backend, frame, self.count, unpack_each_input, labels=labels, sources=sources)

    def zip_with(self, other: "Blocks[U]", function: Callable[[T, U], V]) -> "Blocks[V]":
        """Call the function on the two values of each block."""
        return self.zip(other).map(lambda pair: function(*pair))

    def with_rows(self, frame: DataFrame, key: str, absent: T) -> "Blocks[tuple[T, pa.Table]]":
        """Pair each block's value with the frame's rows whose `key` hashes to that block.

        The key must have the type that the blocks were hashed by. A block that gets rows but has no value
        takes `absent` as its value.
        """
        no_rows = gateway.arrow_schema(frame.schema).empty_table()

        def fill_missing(value: T | None, rows: pa.Table | None) -> tuple[T, pa.Table]:
            """Replace a block's missing value by `absent`, and its missing rows by an empty table."""
            if value is None:
                value = absent
            if rows is None:
                rows = no_rows
            return value, rows

        return self.zip_with(Blocks.from_rows(self.backend, frame, key, self.count), fill_missing)

    def only_blocks_of(self, frame: DataFrame, key: str) -> "Blocks[T]":
        """Keep only the blocks that the frame's `key` column hashes to. The others never reach Python.

        This makes a request for a few users cheap. The key must have the type that the blocks were hashed by.
        """
        # This is the partition that Spark's `repartition` gives a row in `from_rows`.
        block_of_key = F.pmod(F.hash(spelling_key(frame, key)), F.lit(self.count))
        wanted_blocks = frame.select(block_of_key.alias("block")).distinct()
        numbered = self.frame.withColumn("block", F.spark_partition_id())
        kept = numbered.join(F.broadcast(wanted_blocks), "block", "left_semi").drop("block")
        # With `sources`, a later zip would read the unfiltered frames that this one was made from.
        return replace(self, frame=kept, sources=())

    def cache(self, name: str) -> "Blocks[T]":
        """Keep the values on the executors from their first use until `uncache`, here or on the backend.

        `name` is what Spark's UI calls the cached data.
        """
        # The whole value is cached as the only part.
        [cached] = self.cache_parts(name, lambda value: (value,), part_count=1)
        return cached

    def computed(self) -> "Blocks[T]":
        """Fill the cache of these blocks now, and return them.

        A zip would fill it while its own worker waits, and so start a second Python worker on each core.
        """
        self.frame.write.format("noop").save(mode="append")
        return self

    def cache_parts(
        self, name: str, parts: Callable[[T], tuple[Any, ...]], part_count: int
    ) -> "list[Blocks[Any]]":
        """Split each value into `part_count` parts with `parts(value)`, and cache them in one trip to Python.

        Returns blocks for each part, which can be read alone. Uncaching any of them uncaches all.
        """
        # Each part's cells get a label of their own in the `address` column, and stay in their partition.
        labels = [next(_unused_labels) for _ in range(part_count)]
        cells = self._message_cells(labels, lambda value: enumerate(parts(value)))
        # In the heap, cells would take up to two thirds of it, and leave too little for a job's results. The
        # system keeps the files in memory while it has room.
        cached, uncache = self.backend.cache(cells, name, StorageLevel.DISK_ONLY)

        def part_with(label: int) -> Blocks[Any]:
            """Return the blocks of one part: the cached cells that have this label, each block one pickle."""
            frame = cached.where(F.col("address") == label)
            return Blocks(
                self.backend, frame, self.count, _unpack_pickle, uncache, labels=(label,), sources=(cached,)
            )

        return [part_with(label) for label in labels]

    def collect(self, size: float = 0) -> list[T]:
        """Bring the values to the driver, in the blocks' order.

        `size` estimates their total bytes. If that is large, they come in several Spark jobs. 0 means small.
        """
        return list(self.iterate(size))

    def iterate(self, size: float = 0) -> Iterator[T]:
        """Yield the values in the blocks' order.

        `size` estimates their total bytes. If that is large, the values wait on the driver's disk.
        """
        cells = self._value_cells()
        # The driver's heap bounds both a whole Spark job's result, and that of each block's task.
        fits_in_one_job = size <= min(_JOB_BYTES, RESULT_BYTES * self.count)
        if fits_in_one_job:
            yield from from_cells(self.backend.runtime.to_arrow(cells).to_batches())
        else:
            yield from collect_through_disk(self.backend, cells, partition_count=ceil(size / _PIECE_BYTES))

    def sum(self: "Blocks[np.ndarray]", shape: tuple[int, ...], itemsize: int = 8) -> np.ndarray:
        """Add up the blocks' arrays, which all have this `shape` and `itemsize` bytes an element."""
        # `Totals` keep only an array's rows that are not all zero, so that less is sent.
        return self.map(Totals.of).reduce(shape, itemsize)

    def reduce(self: "Blocks[Totals]", shape: tuple[int, ...], itemsize: int = 8) -> np.ndarray:
        """Combine the blocks' totals into one array of this `shape`, with `itemsize` bytes an element.

        A block's `Totals` are the rows of such an array that it has anything for, with the operation that
        combines them, such as a sum or a maximum. Small totals are combined on the driver. Large ones are
        combined on the executors, by range of rows.
        """
        array_bytes = int(np.prod(shape)) * itemsize
        if self._fits_on_the_driver(array_bytes):
            return combine_totals(self.collect())

        row_count = shape[0]
        range_count = self.block_count(array_bytes, _RANGE_BYTES)
        ranges = chunks(row_count, ceil(row_count / range_count))
        # Each block sends the part of its totals within range n to the new block n.
        by_range = self.shuffle(len(ranges), lambda totals: enumerate(map(totals.between, ranges)))
        return np.concatenate(by_range.map(combine_totals).collect(array_bytes))

    def reduce_each(self: "Blocks[tuple[Totals, ...]]", shapes: list[tuple[int, ...]]) -> list[np.ndarray]:
        """Combine several totals, of these `shapes`, as `reduce` does. Small ones share one Spark job.

        Large ones read the blocks once each, so those should be cached.
        """
        all_bytes = _MAX_ITEMSIZE * sum(int(np.prod(shape)) for shape in shapes)
        if self._fits_on_the_driver(all_bytes):
            return [combine_totals(parts) for parts in zip(*self.collect(), strict=True)]
        return [self.map(itemgetter(number)).reduce(shape) for number, shape in enumerate(shapes)]

    def to_rows(
        self, batches: Callable[[T], Iterable[pa.RecordBatch]], schema: StructType | str
    ) -> DataFrame:
        """Return a DataFrame of the rows that `batches(value)` makes of each block, as Arrow batches.

        Every Spark task that computes blocks runs through this function, so it also sets up the worker.
        """
        unpack = self.unpack

        def run_task(partition: Iterable[pa.RecordBatch]) -> Batches:
            """Make a block's value from its partition, and yield its rows. An empty one has no value."""
            silence_closed_connections()  # A reader that stops early, as `show` does, is no error.
            _freeze_imports(len(sys.modules))  # This shortens the garbage collection after each task.
            rows = (batch for batch in partition if len(batch) > 0)
            first_batch = next(rows, None)
            if first_batch is not None:
                yield from batches(unpack(chain([first_batch], rows)))
            # Spark reuses a worker only if it has read its input to the end, and a new one takes seconds.
            for _ in rows:
                pass

        return self.frame.mapInArrow(run_task, schema)

    def labelled(self) -> "Blocks[T]":
        """Return the same blocks as cells with a label, ready to be zipped.

        The label is a number that no other blocks have, and goes in the cells' `address` column. Blocks that
        are cached or zipped have labels already.
        """
        if self.labels:
            return self
        label = next(_unused_labels)
        # A shuffle's result is cells, and keeps its own `unpack`. Plain rows are first pickled into cells.
        is_cells_already = self.frame.columns == CELL_SCHEMA.names
        cells = self.frame if is_cells_already else self._value_cells()
        unpack = self.unpack if is_cells_already else _unpack_pickle
        labelled_cells = cells.withColumn("address", F.lit(label))
        return Blocks(self.backend, labelled_cells, self.count, unpack, labels=(label,))

    def _fits_on_the_driver(self, block_bytes: int) -> bool:
        """Say whether the driver can take so many bytes from every block in one Spark job."""
        return block_bytes * self.count <= 2 * RESULT_BYTES

    def _value_cells(self) -> DataFrame:
        """Return each block's pickled value, as cells in the block's own partition."""
        if self.unpack is _unpack_pickle:  # Cached blocks are such cells, and need no trip to Python.
            return self.frame
        # One message for each block, the value itself. Nothing is shuffled, so the address 0 means nothing.
        return self._message_cells([0], lambda value: [(0, value)])

    def _message_cells(
        self, addresses: list[int], send: Callable[[T], Iterable[tuple[int, Any]]]
    ) -> DataFrame:
        """Pickle each block's messages into cells, which are rows (address, sender, payload).

        `send(value)` gives pairs (index in `addresses`, message). An address is either a key for a later
        shuffle, or a label. The cells are still in the sending block's partition, whose number is their
        sender.
        """
        cell_bytes = self.backend.cell_bytes

        def cells(value: T) -> Batches:
            """Yield the cells of one block's messages, with this task's partition as their sender."""
            task = TaskContext.get()
            assert task is not None
            sender = task.partitionId()
            for index, message in send(value):
                yield from to_cells(message, addresses[index], sender, cell_bytes)

        return self.to_rows(cells, gateway.spark_schema(CELL_SCHEMA))


def to_frame(backend: Backend, table: pa.Table) -> DataFrame:
    """Make a DataFrame of a table that the driver holds."""
    # The table goes as a broadcast file, and not through the JVM's heap. One task turns it into rows.
    blocks = Blocks.from_values(backend, [backend.broadcast(table)])
    return blocks.to_rows(lambda broadcast: broadcast.value.to_batches(), gateway.spark_schema(table.schema))


def to_table(backend: Backend, frame: DataFrame, key: str, size: float) -> pa.Table:
    """Bring a frame's rows to the driver, in any order. `size` estimates their bytes.

    Spark bounds the result of a job. So many rows are hashed into blocks by `key`, and come in pieces.
    """
    if size <= RESULT_BYTES:
        return backend.runtime.to_arrow(frame)
    blocks = Blocks.from_rows(backend, frame, key, backend.block_count(size, RESULT_BYTES))
    return pa.concat_tables(blocks.collect(size))


def _distinct_sources(inputs: list[Blocks[Any]]) -> tuple[DataFrame, ...]:
    """Return the frames that hold the inputs' cells. A frame that several inputs share comes only once.

    These are the frames that a zip reads. Blocks that only filter or zip other frames name those as their
    `sources`, and other blocks have none.
    """
    frames_by_identity = {}
    for blocks in inputs:
        for frame in blocks.sources or [blocks.frame]:
            frames_by_identity[id(frame)] = frame
    return tuple(frames_by_identity.values())


@cache
def _freeze_imports(module_count: int) -> None:
    """Exempt the imported modules from PySpark's garbage collection after each task, which would outlast it.

    `module_count` is only the key of the cache: a worker does this again once it has imported more.
    """
    gc.collect()
    gc.freeze()


def _first_value(batch: pa.RecordBatch, column: str) -> Any:
    """Return the column's value in the first row of an Arrow batch, as a Python value."""
    return batch[column][0].as_py()


def _unpack_table(rows: Batches) -> pa.Table:
    """Make the value of a block of plain rows: its partition's Arrow batches as one table."""
    return pa.Table.from_batches(rows)


def _unpack_pickle(cells: Batches) -> Any:
    """Return the value of a partition whose cells hold exactly one pickle."""
    [value] = from_cells(cells)
    return value
