"""Collecting values that are too large for one Spark job to bring to the driver."""

from collections.abc import Iterator
from itertools import groupby
from struct import Struct
from typing import Any, NamedTuple

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.spark.backend import Backend
from recs_core.spark.messages import unpickle_cells
from recs_core.spark.spool import Spool

# A cell comes as one binary value: its position (8 bytes) and its sender (4 bytes), and then its payload.
_HEADER = Struct(">qi")
_HEADER_IN_HEX = "%016x%08x"


class _SpooledCell(NamedTuple):
    """A cell whose payload is on the driver's disk."""

    position: int  # Orders the cells as they were before the shuffle.
    sender: int
    span: slice  # Where the payload lies in the spool.


def collect_through_disk(backend: Backend, cells: DataFrame, partition_count: int) -> Iterator[Any]:
    """Yield the values in a frame of cells, in the frame's order.

    The cells are shuffled into `partition_count` partitions of even size, which loses their order. They come
    a partition at a time, and wait in a spool until they can be sorted, so memory holds one block at a time.
    """
    spool = Spool(backend.local_folder)
    spooled_cells = []
    for cell in backend.runtime.each_binary(_in_even_partitions(cells, partition_count)):
        # A header comes before the payload: the cell's position in the frame, and the number of the block
        # whose pickle it is a piece of.
        position, sender = _HEADER.unpack_from(cell)
        # Each row of this spool is one byte.
        start = spool.row_count
        spool.append(np.frombuffer(cell, np.uint8, offset=_HEADER.size))
        spooled_cells.append(_SpooledCell(position, sender, slice(start, spool.row_count)))

    payloads = spool.finished().data
    spooled_cells.sort(key=lambda cell: cell.position)
    for _, cells_of_sender in groupby(spooled_cells, key=lambda cell: cell.sender):
        yield from unpickle_cells(payloads[cell.span] for cell in cells_of_sender)


def _in_even_partitions(cells: DataFrame, partition_count: int) -> DataFrame:
    """Shuffle the cells into partitions of equal size, and make each cell one binary value with a header.

    The driver then collects one partition at a time. The header has the cell's position before the shuffle (8
    bytes) and its sending block (4 bytes), from which the driver restores the order.
    """
    # Whole blocks will not do as pieces: they differ in size, and the JVM holds each result several times.
    with_positions = cells.withColumn("position", F.monotonically_increasing_id())
    pieces = with_positions.repartition(partition_count, "position")
    header = F.unhex(F.format_string(_HEADER_IN_HEX, "position", "sender"))
    return pieces.select(F.concat(header, "payload").alias("cell"))
