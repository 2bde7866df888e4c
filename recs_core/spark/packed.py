"""Blocks of arrays as a DataFrame: one numbered part per partition, each part one Python value.

Rows are packed once. From then on Spark moves a few binary cells, and every function runs in
`mapInArrow` on whole arrays. Consecutive `map` calls fuse into one trip to Python. Nothing here depends on
the order in which tasks finish, so a rerun or a retried task gives the same sums.
"""

import gc
import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, reduce
from itertools import chain
from math import ceil
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
from pyspark.sql.types import ArrayType, StructType

from recs_core.kernels.in_memory import InMemory
from recs_core.kernels.ranges import chunks
from recs_core.spark import gateway
from recs_core.spark.parcels import PARCEL, Mailbox, partition_addresses, unwrap, wrap
from recs_core.spark.shipping import Shipped, ship

T = TypeVar("T")
U = TypeVar("U")
Rows = Iterator[pa.RecordBatch]

RESULT_BYTES = 32 << 20  # What one task may bring back to a driver with the default 1 GB heap.
_JOB_BYTES, _PIECE_BYTES = 128 << 20, 8 << 20  # More than a job's worth comes back in pieces.
_OWN = -1  # As a sender: the part itself.


@dataclass(frozen=True)
class Packed(Generic[T]):
    frame: DataFrame
    parts: int
    unpack: Callable[[Rows], T]  # From a partition's rows to its value.
    release: Callable[[], None] = field(default=lambda: None)

    @staticmethod
    def of_rows(frame: DataFrame, key: str, parts: int) -> "Packed[pa.Table]":
        """The rows, with all those of one key in one part. A null list arrives as an empty one."""
        # Spark takes quadratic time to write a run of null lists as Arrow.
        lists = [column.name for column in frame.schema if isinstance(column.dataType, ArrayType)]
        frame = frame.withColumns({name: F.coalesce(name, F.array()) for name in lists})
        # The hash skips the null. Without it, Spark drops this shuffle after a like one and merges parts.
        return Packed(frame.repartition(parts, key, F.lit(None).cast("int")), parts, _table)

    @staticmethod
    def of_tasks(spark: SparkSession, tasks: list[U]) -> "Packed[U]":
        """A part for each of these small values."""
        numbers = spark.range(0, len(tasks), 1, len(tasks))
        return Packed(numbers, len(tasks), lambda rows: tasks[next(rows)["id"][0].as_py()])

    @property
    def spark(self) -> SparkSession:
        return self.frame.sparkSession

    def ship(self, value: U) -> Shipped[U]:
        return ship(self.spark, value)

    def part_count(self, size: float, part_size: float) -> int:
        return part_count(self.spark, size, part_size)

    def map(self, function: Callable[[T], U]) -> "Packed[U]":
        unpack = self.unpack
        return Packed(self.frame, self.parts, lambda rows: function(unpack(rows)))

    def numbered(self) -> "Packed[tuple[int, T]]":
        """The number comes from a column, since the union in `with_messages` renumbers the tasks."""
        frame, unpack = self.frame.withColumn("number", F.spark_partition_id()), self.unpack

        def with_number(rows: Rows) -> tuple[int, T]:
            first = next(rows)
            return first["number"][0].as_py(), unpack(x.drop_columns("number") for x in chain([first], rows))

        return Packed(frame, self.parts, with_number)

    def route(self, parts: int, send: Callable[[T], Iterable[tuple[int, U]]]) -> "Packed[Iterable[U]]":
        """Each part sends messages to numbered parts, which get them in the senders' order."""
        return Packed(self._parcels(parts, send).repartition(parts, "address"), parts, Mailbox)

    def with_messages(
        self, *senders: "Packed[list[tuple[int, U]]]", absent: T | None = None
    ) -> "Packed[tuple[T, list[U]]]":
        """Each part, with the messages to its number. A part that had no rows has no value but `absent`."""
        # First in the union, so that its partitions keep their numbers.
        own = self._parcels(self.parts, lambda value: [(_this_part(), value)], sender=_OWN)
        parcels = reduce(DataFrame.union, [own, *(some._parcels(self.parts, iter) for some in senders)])

        def open_mail(rows: Rows) -> tuple[T, list[U]]:
            mail = unwrap(rows)
            own: list[Any] = mail.pop(_OWN, [absent])
            return own[0], list(chain.from_iterable(mail.values()))

        return Packed(parcels.repartition(self.parts, "address"), self.parts, open_mail)

    def with_rows(self, frame: DataFrame, key: str, absent: T) -> "Packed[tuple[T, pa.Table]]":
        """For parts from `of_rows` on a key of this type: each with the frame's rows of its keys."""
        addressed = Packed.of_rows(frame, key, self.parts).numbered().map(lambda message: [message])
        no_rows = to_arrow_schema(frame.schema).empty_table()
        return self.with_messages(addressed, absent=absent).map(
            lambda mail: (mail[0], [*mail[1], no_rows][0])
        )

    def holding(self, frame: DataFrame, key: str) -> "Packed[T]":
        """Only the parts that the frame's keys fall in. The others never reach Python."""
        touched = F.broadcast(frame.select(F.pmod(F.hash(key), F.lit(self.parts)).alias("part")).distinct())
        numbered = self.frame.withColumn("part", F.spark_partition_id())
        return Packed(numbered.join(touched, "part", "left_semi").drop("part"), self.parts, self.unpack)

    def pin(self, name: str) -> "Packed[T]":
        """Keep the values on the executors from their first use until `release`."""
        frame, release = gateway.pin(self._sealed(), name)
        return Packed(frame, self.parts, _open_value, release)

    def pin_with(self, name: str, summary: Callable[[T], U]) -> "tuple[Packed[T], Packed[U]]":
        """Also a summary of each value, made in the same trip to Python."""
        frame, release = gateway.pin(self._parcels(2, lambda x: enumerate((x, summary(x)))), name)
        values, summaries = (frame.where(frame["address"] == address) for address in partition_addresses(2))
        return Packed(values, self.parts, _open_value, release), Packed(summaries, self.parts, _open_value)

    def collect(self, size: float = 0) -> list[T]:
        """The values in order. If their `size` in bytes is too much for one job, they arrive in several."""
        if size <= _JOB_BYTES:
            return _values(gateway.to_arrow(self._sealed()).to_batches())
        # Parts differ in size, and the JVM holds each result several times over. Shuffled cells are even.
        cells = self._sealed().withColumn("place", F.monotonically_increasing_id())
        pieces = cells.repartition(ceil(size / _PIECE_BYTES), "place")
        tables = map(gateway.to_arrow, gateway.by_partitions(pieces, _JOB_BYTES // _PIECE_BYTES))
        rows = [row for table in tables for row in table.to_batches(max_chunksize=1) if len(row)]
        return _values(sorted(rows, key=lambda row: row["place"][0].as_py()))

    def sum(self: "Packed[np.ndarray]", shape: tuple[int, ...], itemsize: int = 8) -> np.ndarray:
        """Add up arrays of one shape. Large ones are added by range of rows, on the executors."""
        size = int(np.prod(shape)) * itemsize
        if size * self.parts <= 2 * RESULT_BYTES:
            return _add(self.collect())
        ranges = chunks(shape[0], ceil(shape[0] / part_count(self.spark, size * self.parts, RESULT_BYTES)))
        pieces = self.route(len(ranges), lambda array: enumerate(array[rows] for rows in ranges))
        return np.concatenate(pieces.map(_add).collect(size))

    def to_rows(
        self, batches: Callable[[T], Iterable[pa.RecordBatch]], schema: StructType | str
    ) -> DataFrame:
        unpack = self.unpack

        def run(incoming: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            _freeze_imports(len(sys.modules))
            rows = filter(len, incoming)
            for first in rows:  # A partition without rows has no value.
                yield from batches(unpack(chain([first], rows)))

        return self.frame.mapInArrow(run, schema)

    def _sealed(self) -> DataFrame:
        """A frame of each part's value. A pinned one is that already, and needs no trip to Python."""
        return self.frame if self.unpack is _open_value else self._parcels(1, lambda value: [(0, value)])

    def _parcels(
        self, parts: int, send: Callable[[T], Iterable[tuple[int, Any]]], sender: int = 0
    ) -> DataFrame:
        addresses = partition_addresses(parts)

        def parcels(value: T) -> Iterator[pa.RecordBatch]:
            for part, message in send(value):
                yield from wrap(message, addresses[part], sender or _this_part())

        return self.to_rows(parcels, from_arrow_schema(PARCEL))


Parts = Packed[T] | InMemory[T]


def part_count(spark: SparkSession, size: float, part_size: float) -> int:
    """Enough parts for none to pass `part_size`, in whole waves of tasks."""
    slots = gateway.parallelism(spark)
    return slots * max(1, ceil(size / part_size / slots))


@cache
def _freeze_imports(module_count: int) -> None:
    """Spark collects garbage after every task, and walking all that is imported takes longer than a task."""
    gc.collect()
    gc.freeze()


def _this_part() -> int:
    task = TaskContext.get()
    assert task is not None
    return task.partitionId()


def _table(rows: Rows) -> pa.Table:
    return pa.Table.from_batches(rows)


def _values(parcels: Iterable[pa.RecordBatch]) -> list[Any]:
    return list(chain.from_iterable(unwrap(parcels).values()))


def _open_value(rows: Rows) -> Any:
    [[value]] = unwrap(rows).values()
    return value


def _add(arrays: Iterable[np.ndarray]) -> np.ndarray:
    return reduce(operator.iadd, arrays)
