"""Read-only values for the workers, as files that they memory-map.

Spark's own broadcast would pass through the JVM's heap, and be copied into each Python worker.
"""

import mmap
import os
import pickle
from dataclasses import dataclass
from typing import Generic, TypeVar

from pyspark import SparkFiles, TaskContext, cloudpickle

T = TypeVar("T")
_ALIGNMENT = 64


@dataclass(frozen=True)
class Broadcast(Generic[T]):
    """A small handle on a broadcast value, which a task's closure can hold."""

    path: str  # On the driver.
    spans: list[tuple[int, int]]  # Where the pickle lies in the file, and then each of its arrays.

    @property
    def value(self) -> T:
        path = SparkFiles.get(os.path.basename(self.path)) if TaskContext.get() else self.path
        if not os.path.exists(path):
            raise RuntimeError("This table's model has been closed. Fit or load it again.")
        with open(path, "rb") as file:
            # Copy-on-write: pages are shared, yet numba sees ordinary arrays and compiles no read-only twin.
            memory = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        skeleton, *arrays = (memory[start:stop] for start, stop in self.spans)
        return pickle.loads(skeleton, buffers=arrays)


def written(path: str, value: T) -> Broadcast[T]:
    arrays: list[pickle.PickleBuffer] = []
    skeleton = cloudpickle.dumps(value, protocol=5, buffer_callback=arrays.append)
    spans = []
    with open(path, "wb") as file:
        for piece in (memoryview(skeleton), *(array.raw() for array in arrays)):
            file.write(bytes(-file.tell() % _ALIGNMENT))
            spans.append((file.tell(), file.tell() + piece.nbytes))
            file.write(piece)
    return Broadcast(path, spans)
