"""Read-only values for the workers, as files that they memory-map.

Spark's own broadcast would pass through the JVM's heap, and be copied into each Python worker.
A file has the value's pickle without its arrays, and then the bytes of each array:

    pickle | padding | array 1 | padding | array 2
"""

import mmap
import os
import pickle
from dataclasses import dataclass
from typing import Generic, TypeVar

from pyspark import SparkFiles, TaskContext, cloudpickle

T = TypeVar("T")
_ALIGNMENT = 64  # Each array starts at a multiple of this many bytes.


@dataclass(frozen=True)
class Broadcast(Generic[T]):
    """A small handle on a broadcast value, which a task's closure can hold."""

    path: str  # The file's path on the driver.
    spans: list[tuple[int, int]]  # The start and stop in the file of the pickle, and then of each array.

    @property
    def value(self) -> T:
        """Load the value, on the driver or in a task. Its arrays are views of the mapped file."""
        is_in_a_task = TaskContext.get() is not None
        path = SparkFiles.get(os.path.basename(self.path)) if is_in_a_task else self.path
        if not os.path.exists(path):
            raise RuntimeError("This table's model has been closed. Fit or load it again.")
        with open(path, "rb") as file:
            # Copy-on-write: workers share the pages, yet the arrays count as writable. For read-only arrays,
            # numba would compile each kernel a second time.
            memory = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        # The file has the value's pickle without its arrays, and then each array. `spans` say where.
        pickled, *arrays = (memory[start:stop] for start, stop in self.spans)
        return pickle.loads(pickled, buffers=arrays)


def write_broadcast(path: str, value: T) -> Broadcast[T]:
    """Write a value to a file on the driver, and return its handle.

    The file has the value's pickle without its arrays, and then each array's raw bytes at an aligned offset,
    so that workers can map the arrays with no copy. The handle has each piece's start and stop.
    """
    arrays: list[pickle.PickleBuffer] = []
    pickled = cloudpickle.dumps(value, protocol=5, buffer_callback=arrays.append)
    pieces = [memoryview(pickled), *(array.raw() for array in arrays)]
    spans = []
    with open(path, "wb") as file:
        for piece in pieces:
            padding_bytes = -file.tell() % _ALIGNMENT
            file.write(bytes(padding_bytes))
            start = file.tell()
            file.write(piece)
            spans.append((start, start + piece.nbytes))
    return Broadcast(path, spans)
