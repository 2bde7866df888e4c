"""Reading a stored table on the driver, with its matrices in spools and not in memory.

A model's matrices are stored as columns of Arrow's large lists, with a list for each item.
"""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from recs_core.numerics.arrow import as_vector
from recs_core.numerics.sparse import offsets
from recs_core.spark.spool import Spool

_ROWS_AT_ONCE = 4096


def read_spooled(table_folder: Path, spool_folder: str) -> pa.Table:
    """Read a local Parquet folder, a few rows at a time. Its files may be deleted afterwards."""
    files = pq.ParquetDataset(table_folder).files
    schema = pq.read_schema(files[0])
    columns = [_read_column(files, field, spool_folder) for field in schema]
    return pa.table(columns, schema)


def _read_column(files: list[str], field: pa.Field, spool_folder: str) -> pa.ChunkedArray | pa.Array:
    pieces = _pieces_of_column(files, field)
    if not pa.types.is_large_list(field.type):
        return pa.chunked_array(pieces, field.type)

    row_lengths = Spool(spool_folder)
    values = Spool(spool_folder)
    for lists in pieces:
        row_lengths.append(as_vector(lists.value_lengths()))
        values.append(as_vector(lists.flatten()))
    all_values = pa.array(values.finished(), field.type.value_type)
    return pa.LargeListArray.from_arrays(offsets(row_lengths.finished()), all_values, field.type)


def _pieces_of_column(files: list[str], field: pa.Field) -> Iterator[pa.Array]:
    yield pa.array([], field.type)  # This gives a column without rows its type.
    for path in files:
        # With `pre_buffer`, Arrow would keep all the bytes that it has read from the file.
        with pq.ParquetFile(path, pre_buffer=False) as file:
            for batch in file.iter_batches(_ROWS_AT_ONCE, columns=[field.name]):
                yield batch.column(0)
