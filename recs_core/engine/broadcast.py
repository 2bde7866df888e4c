"""Read-only values for the workers, as files that they memory-map.

Spark's own broadcast would pass through the JVM's heap, and be copied into each Python worker.
"""

import mmap
import os
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from pyspark import SparkFiles, cloudpickle
from pyspark.sql import SparkSession

from recs_core.engine import gateway

T = TypeVar("T")
_ALIGNMENT = 64


@dataclass(frozen=True)
class Broadcast(Generic[T]):
    """A small handle on a broadcast value, which a task's closure can hold."""

    file_name: str
    spans: list[tuple[int, int]]  # Where the pickle lies in the file, and then each of its arrays.

    @property
    def value(self) -> T:
        if not os.path.exists(path := SparkFiles.get(self.file_name)):
            raise RuntimeError("This table's model has been unpersisted. Ask the model for the table again.")
        with open(path, "rb") as file:
            # Copy-on-write: pages are shared, yet numba sees ordinary arrays and compiles no read-only twin.
            memory = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        skeleton, *arrays = (memory[start:stop] for start, stop in self.spans)
        return pickle.loads(skeleton, buffers=arrays)


def send_file(spark: SparkSession, name: str, value: T) -> Broadcast[T]:
    arrays: list[pickle.PickleBuffer] = []
    skeleton = cloudpickle.dumps(value, protocol=5, buffer_callback=arrays.append)
    spans = []
    with open(path := SparkFiles.get(name), "wb") as file:
        for piece in (memoryview(skeleton), *(array.raw() for array in arrays)):
            file.write(bytes(-file.tell() % _ALIGNMENT))
            spans.append((file.tell(), file.tell() + piece.nbytes))
            file.write(piece)
    gateway.context(spark).addFile(path)
    return Broadcast(name, spans)


def delete_files(spark: SparkSession, prefixes: tuple[str, ...], tasks: int) -> None:
    """Delete the files whose names begin so, on the driver and on each executor that has a free core."""
    doomed = (*prefixes, *gateway.withdraw_files(spark, prefixes))

    def delete_in(*folders: Path) -> None:
        for file in (file for folder in folders for file in folder.iterdir()):
            if file.name.startswith(doomed):
                file.unlink(missing_ok=True)

    def on_executor(rows: Iterator[Any]) -> Iterator[Any]:
        scratch = Path(os.environ["SPARK_LOCAL_DIRS"].split(",")[0]).parent
        own = [folder for folder in scratch.glob("spark-*") if os.access(folder, os.W_OK)]
        delete_in(Path(SparkFiles.getRootDirectory()), scratch, *own)
        return rows

    delete_in(Path(SparkFiles.getRootDirectory()))
    gateway.to_arrow(spark.range(0, tasks, 1, tasks).mapInArrow(on_executor, "id long"))
