"""Python values as rows that Spark can move. A value's pickle is cut into cells: (address, sender, payload).

block 3 sends 900 kB to address 5   →   (5, 3, 400 kB) (5, 3, 400 kB) (5, 3, 100 kB)
"""

import io
import os
import pickle
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from recs_core.errors import InputError
from recs_core.numerics.events import run_starts
from recs_core.numerics.ranges import chunks

CELL_SCHEMA = pa.schema([("address", pa.int32()), ("sender", pa.int32()), ("payload", pa.binary())])
RECORDS_PER_BATCH = "spark.sql.execution.arrow.maxRecordsPerBatch"
_MAX_CELL_BYTES = 400_000  # The JVM copies a cell many times, and its collector handles small arrays best.
_MIN_CELL_BYTES = 256
_BATCH_BYTES = 16 << 20  # The size that a full Arrow batch of cells should have on Spark 3.5.


def cell_bytes(spark_version: str, records_per_batch: int) -> int:
    """Return a size of cells that keeps an Arrow batch of them small.

    Spark 4 bounds a batch's bytes itself. Spark 3.5 bounds only its rows, to `records_per_batch`.
    """
    major_version = int(spark_version.partition(".")[0])
    if major_version >= 4:
        return _MAX_CELL_BYTES
    if records_per_batch <= 0:
        raise InputError(
            f"On Spark 3.5, a batch without a bound fills the memory. Set {RECORDS_PER_BATCH} to 2048."
        )
    return min(max(_BATCH_BYTES // records_per_batch, _MIN_CELL_BYTES), _MAX_CELL_BYTES)


def to_cells(
    value: object, address: int, sender: int, cell_size: int = _MAX_CELL_BYTES
) -> Iterator[pa.RecordBatch]:
    """Pickle a value into cells, which are rows (address, sender, payload) of up to `cell_size` bytes.

    `address` is the key that a shuffle sends the cells by, or their label. `sender` is the number of the
    block that they come from. Each Arrow batch has up to `_MAX_CELL_BYTES` of the pickle, so small cells
    share one.
    """
    pickled = pickle.dumps(value, protocol=5)
    for batch_span in chunks(len(pickled), _MAX_CELL_BYTES):
        # These slices are copies. pyarrow would never free a memoryview of the pickle.
        payloads = [
            pickled[start : min(start + cell_size, batch_span.stop)]
            for start in range(batch_span.start, batch_span.stop, cell_size)
        ]
        addresses = [address] * len(payloads)
        senders = [sender] * len(payloads)
        yield pa.RecordBatch.from_arrays([addresses, senders, payloads], schema=CELL_SCHEMA)


def from_cells(batches: Iterable[pa.RecordBatch]) -> Iterator[Any]:
    """Yield the values that Arrow batches of cells hold, in the order of the blocks that sent them.

    A cell's payload is a piece of a pickle. One sender's cells must come in their original order.
    """
    payloads_by_sender = defaultdict(list)
    for sender, payload in _senders_and_payloads(batches):
        payloads_by_sender[sender].append(payload)
    for sender in sorted(payloads_by_sender):
        yield from unpickle_cells(payloads_by_sender.pop(sender))


def unpickle_cells(payloads: Iterable[bytes | memoryview]) -> Iterator[Any]:
    """Yield the values that one block has sent, given its cells' payloads in order.

    The payloads are consecutive pieces of one or more pickles. A pickle marks its own end, so they can be
    joined.
    """
    joined = b"".join(payloads)
    stream = io.BytesIO(joined)
    while stream.tell() < len(joined):
        yield pickle.load(stream)


def split_by_address(batch: pa.RecordBatch) -> list[pa.RecordBatch]:
    """Cut an Arrow batch of cells into slices, wherever the value of the `address` column changes.

    In a zip the address is a label, so each slice belongs to one input of the zip.
    """
    starts = run_starts(batch["address"].to_numpy()).tolist()
    return [batch[start:stop] for start, stop in pairwise([*starts, len(batch)])]


class Inbox:
    """The messages that were sent to a task, in the senders' order.

    They wait on Spark's local disk, so a task can get more than its memory holds, and read them many times.
    """

    def __init__(self, batches: Iterable[pa.RecordBatch]) -> None:
        """Write the cells that a shuffle has brought this task to a nameless file on Spark's local disk.

        A cell's payload is a piece of a pickled message, and its sender is the block that it came from.
        """
        task_folder = os.environ["SPARK_LOCAL_DIRS"].split(",")[0]
        self._descriptor, path = tempfile.mkstemp(dir=task_folder)
        os.unlink(path)  # The file then lasts only until its descriptor is closed.
        weakref.finalize(self, os.close, self._descriptor)

        # For each sender, the offset and the length in the file of each of its payloads.
        self._spans: dict[int, list[tuple[int, int]]] = defaultdict(list)
        with open(self._descriptor, "wb", closefd=False) as file:
            for sender, payload in _senders_and_payloads(batches):
                self._spans[sender].append((file.tell(), len(payload)))
                file.write(payload)

    def __iter__(self) -> Iterator[Any]:
        """Read the messages back from the file and unpickle them, one sending block at a time, in order."""
        for sender in sorted(self._spans):
            payloads = (os.pread(self._descriptor, length, offset) for offset, length in self._spans[sender])
            yield from unpickle_cells(payloads)


def partition_addresses(partition_count: int) -> list[int]:
    """Return, for each partition, an integer that `repartition(partition_count, column)` sends there.

    The blocks' numbers themselves would collide, leaving one task with two blocks and another with none.
    """
    candidate_count = 8 * partition_count
    while True:
        partitions = _spark_hash(np.arange(candidate_count, dtype=np.uint32)) % partition_count
        # The candidates are 0, 1, 2 and so on, so the index of a candidate is also its value.
        reached_partitions, first_candidates = np.unique(partitions, return_index=True)
        if len(reached_partitions) == partition_count:
            return first_candidates.tolist()
        candidate_count *= 2


def _senders_and_payloads(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, pa.Buffer]]:
    """Yield for each cell the number of the block that sent it, and its piece of a pickle, with no copy."""
    for batch in batches:
        for sender, payload in zip(batch["sender"].to_pylist(), batch["payload"], strict=True):
            yield sender, payload.as_buffer()


def _spark_hash(numbers: np.ndarray) -> np.ndarray:
    """Compute Spark's `hash` of an int column: 32-bit MurmurHash3, with that algorithm's constants.

    With it, the driver can tell to which partition `repartition` will send an integer.
    """
    seed = np.uint32(42)
    input_bytes = np.uint32(4)
    scrambled = _rotate_left(numbers * np.uint32(0xCC9E2D51), bits=15) * np.uint32(0x1B873593)
    state = _rotate_left(scrambled ^ seed, bits=13) * np.uint32(5) + np.uint32(0xE6546B64)

    state ^= input_bytes
    state = (state ^ (state >> 16)) * np.uint32(0x85EBCA6B)
    state = (state ^ (state >> 13)) * np.uint32(0xC2B2AE35)
    state ^= state >> 16
    return state.view(np.int32)


def _rotate_left(words: np.ndarray, bits: int) -> np.ndarray:
    """Rotate each unsigned 32-bit word left by `bits`, as a step of Spark's MurmurHash3."""
    return (words << bits) | (words >> (32 - bits))
