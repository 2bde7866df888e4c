"""Read-only values for the workers, as files that they memory-map. A broadcast would be copied into each."""

import mmap
import pickle
import uuid
from dataclasses import dataclass
from typing import Generic, TypeVar

from pyspark.sql import SparkSession

from recs_core.spark import gateway

T = TypeVar("T")
_ALIGNMENT = 64


@dataclass(frozen=True)
class Shipped(Generic[T]):
    """A small handle that a task's closure can hold."""

    file_name: str
    spans: list[tuple[int, int]]  # The pickle, and then its arrays.

    def open(self) -> T:
        with open(gateway.added_file(self.file_name), "rb") as file:
            # Copy-on-write: pages are shared, yet numba sees ordinary arrays and compiles no read-only twin.
            memory = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        skeleton, *arrays = (memory[start:stop] for start, stop in self.spans)
        return pickle.loads(skeleton, buffers=arrays)


def ship(spark: SparkSession, value: T) -> Shipped[T]:
    arrays: list[pickle.PickleBuffer] = []
    skeleton = pickle.dumps(value, protocol=5, buffer_callback=arrays.append)
    path = gateway.scratch_folder(spark) / f"shipped-{uuid.uuid4().hex}"
    spans = []
    with path.open("wb") as file:
        for piece in (memoryview(skeleton), *(array.raw() for array in arrays)):
            file.write(bytes(-file.tell() % _ALIGNMENT))
            spans.append((file.tell(), file.tell() + piece.nbytes))
            file.write(piece)
    gateway.add_file(spark, path)
    return Shipped(path.name, spans)
