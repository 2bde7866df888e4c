"""Frames that are computed once and then read or joined several times."""

from pyspark import StorageLevel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.spark.backend import Backend

_MAX_BROADCAST_KEYS = 500_000  # So many fit in the default heap.


def computed(backend: Backend, rows: DataFrame, name: str) -> tuple[DataFrame, int]:
    """Compute the rows now and keep them, and return them with their number."""
    cached, _ = backend.cache(rows, name, StorageLevel.DISK_ONLY)
    return cached, cached.count()


def for_joining(keys: DataFrame, key_count: int) -> DataFrame:
    """Mark `computed` keys to be broadcast, if they are few.

    Spark does not know the size of a cached frame, and would shuffle the whole table that it is joined with.
    """
    return F.broadcast(keys) if key_count <= _MAX_BROADCAST_KEYS else keys
