"""Python values as rows that Spark can move: a pickle in cells, each with its address and its sender.

block 3 sends 900 kB to address 5   →   (5, 3, 400 kB) (5, 3, 400 kB) (5, 3, 100 kB)
"""

import io
import os
import pickle
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from recs_core.errors import InputError
from recs_core.numerics.events import run_starts
from recs_core.numerics.ranges import chunks

MESSAGE = pa.schema([("address", pa.int32()), ("sender", pa.int32()), ("payload", pa.binary())])
_CELL_BYTES = 400_000  # The JVM copies a cell many times, and its collector handles small arrays best.
RECORDS_A_BATCH = "spark.sql.execution.arrow.maxRecordsPerBatch"
_BATCH_BYTES, _SMALLEST_CELL = 16 << 20, 256


def cell_bytes(spark_version: str, records_a_batch: int) -> int:
    """Size the cells so that a batch of them is bounded. Spark 3.5 can bound only its number of rows."""
    if int(spark_version.partition(".")[0]) >= 4:
        return _CELL_BYTES
    if records_a_batch <= 0:
        raise InputError(
            f"On Spark 3.5, a batch without a bound fills the memory. Set {RECORDS_A_BATCH} to 2048."
        )
    return min(max(_BATCH_BYTES // records_a_batch, _SMALLEST_CELL), _CELL_BYTES)


def to_cells(value: object, address: int, sender: int, size: int = _CELL_BYTES) -> Iterator[pa.RecordBatch]:
    pickled = pickle.dumps(value, protocol=5)  # No memoryview of it, which pyarrow would never free.
    for piece in chunks(len(pickled), _CELL_BYTES):
        cells = [
            pickled[start : min(start + size, piece.stop)] for start in range(piece.start, piece.stop, size)
        ]
        yield pa.RecordBatch.from_arrays(
            [[address] * len(cells), [sender] * len(cells), cells], schema=MESSAGE
        )


def from_cells(batches: Iterable[pa.RecordBatch]) -> Iterator[Any]:
    """Yield the values in the senders' order."""
    cells = defaultdict(list)
    for sender, cell in _cells(batches):
        cells[sender].append(cell)
    for sender in sorted(cells):
        yield from unpickled(cells.pop(sender))


def by_address(batch: pa.RecordBatch) -> list[pa.RecordBatch]:
    """Cut a batch wherever the address changes."""
    edges = [*run_starts(batch["address"].to_numpy()).tolist(), len(batch)]
    return [batch[start:stop] for start, stop in pairwise(edges)]


class Inbox:
    """The values sent to a task, in the senders' order.

    They wait on Spark's local disk, so a task can get more than its memory holds, and read them many times.
    """

    def __init__(self, batches: Iterable[pa.RecordBatch]) -> None:
        self._file, path = tempfile.mkstemp(dir=os.environ["SPARK_LOCAL_DIRS"].split(",")[0])
        os.unlink(path)
        weakref.finalize(self, os.close, self._file)
        self._spans: dict[int, list[tuple[int, int]]] = defaultdict(list)
        with open(self._file, "wb", closefd=False) as spool:
            for sender, cell in _cells(batches):
                self._spans[sender].append((len(cell), spool.tell()))
                spool.write(cell)

    def __iter__(self) -> Iterator[Any]:
        for sender in sorted(self._spans):
            yield from unpickled(os.pread(self._file, *span) for span in self._spans[sender])


def partition_addresses(partitions: int) -> list[int]:
    """Find, for each partition, an integer that `repartition(partitions, column)` sends there.

    The blocks' numbers themselves would collide, leaving one task with two blocks and another with none.
    """
    for tries in (partitions << doubling for doubling in count(3)):
        _, first = np.unique(_spark_hash(np.arange(tries, dtype=np.uint32)) % partitions, return_index=True)
        if len(first) == partitions:
            break
    return first.tolist()


def _cells(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, pa.Buffer]]:
    for batch in batches:
        for sender, payload in zip(batch["sender"].to_pylist(), batch["payload"], strict=True):
            yield sender, payload.as_buffer()


def unpickled(cells: Iterable[bytes | memoryview]) -> Iterator[Any]:
    """Yield the values in one sender's cells. A pickle marks its own end, so they can simply be joined."""
    joined = b"".join(cells)
    stream = io.BytesIO(joined)
    while stream.tell() < len(joined):
        yield pickle.load(stream)


def _spark_hash(numbers: np.ndarray) -> np.ndarray:
    """Compute spark's `hash` of an int column: 32-bit MurmurHash3 with seed 42."""

    def rotated(words: np.ndarray, by: int) -> np.ndarray:
        return (words << by) | (words >> (32 - by))

    state = rotated(numbers * np.uint32(0xCC9E2D51), 15) * np.uint32(0x1B873593) ^ np.uint32(42)
    state = (rotated(state, 13) * np.uint32(5) + np.uint32(0xE6546B64)) ^ np.uint32(4)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = (state ^ (state >> shift)) * np.uint32(factor)
    return state.view(np.int32)
