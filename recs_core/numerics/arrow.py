"""Conversions between Arrow, which holds ids and stored tables, and NumPy, for indices and matrices."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recs_core.numerics.sparse import Csr, csr, offsets


def sorted_unique(ids: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return the distinct ids in ascending order, without null."""
    return pc.unique(ids).drop_null().sort()


def as_vector(values: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Return the values as a contiguous, writable NumPy array.

    Even `np.array` may give a read-only view of Arrow's memory, for which numba would compile a kernel again.
    """
    return np.require(np.asarray(values), requirements=["C", "W"])


def indices_of(ids: pa.Array | pa.ChunkedArray, known: pa.Array) -> np.ndarray:
    """Return the index of each id in the array `known`, or −1 if the id is not there."""
    return as_vector(pc.index_in(ids, value_set=known).fill_null(-1))


def ids_as_text(ids: pa.Array) -> pa.Array:
    """Return ids of any type as text, by which runs with different types are compared. Bytes become hex."""
    if pa.types.is_binary(ids.type) or pa.types.is_large_binary(ids.type):
        return pa.array([value.hex() for value in ids.to_pylist()], pa.string())
    return ids.cast(pa.string())


def take_or_null(values: Any, rows: np.ndarray) -> Any:
    """Take these rows of an Arrow array or table. Row −1 gives nulls."""
    return values.take(pa.array(rows, mask=rows < 0))


def take_or(values: np.ndarray, rows: np.ndarray, absent: float) -> np.ndarray:
    """Take these rows of a NumPy array. Row −1 gives a row that is filled with `absent`."""
    taken = np.full(rows.shape + values.shape[1:], absent, values.dtype)
    is_present = rows >= 0
    taken[is_present] = values[rows[is_present]]
    return taken


def flatten(lists: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Return the row of each value of the lists, and the values: [[a, b], [], [c]] → [0, 0, 2], [a, b, c]."""
    combined = lists.combine_chunks()
    rows = pc.list_parent_indices(combined).to_numpy()
    return rows, pc.list_flatten(combined)


def as_lists(matrix: np.ndarray) -> pa.Array:
    """Return an Arrow list for each row of a dense matrix."""
    row_starts = np.arange(len(matrix) + 1) * matrix.shape[1]
    return pa.LargeListArray.from_arrays(row_starts, matrix.ravel())


def as_matrix(lists: pa.ChunkedArray, width: int = 0) -> np.ndarray:
    """Return a dense matrix with a row for each of the equally long lists. No lists give 0 × `width`."""
    values = _values_of_lists(lists)
    if len(lists) > 0:
        width = len(values) // len(lists)
    return values.reshape(len(lists), width)


def csr_lists(matrix: Csr) -> tuple[pa.Array, pa.Array]:
    """Return two Arrow arrays with a list for each row of a sparse matrix: its columns, and its values."""
    indices = pa.LargeListArray.from_arrays(matrix.indptr, matrix.indices)
    values = pa.LargeListArray.from_arrays(matrix.indptr, matrix.values)
    return indices, values


def as_csr(indices: pa.ChunkedArray, values: pa.ChunkedArray | None, width: int) -> Csr:
    """Make a sparse matrix with `width` columns from Arrow lists, which have each row's columns and values.

    This undoes `csr_lists`. Without `values`, the entries are ones.
    """
    indptr = offsets(np.array(pc.list_value_length(indices)))
    flat_indices = _values_of_lists(indices)
    flat_values = np.ones(len(flat_indices), np.float32) if values is None else _values_of_lists(values)
    return csr(indptr, flat_indices, flat_values, width)


def _values_of_lists(lists: pa.ChunkedArray) -> np.ndarray:
    """Return all the lists' numbers in a row, as a writable array that shares their memory if it can.

    A model's matrix that was read onto the driver's disk thus stays there.
    """
    values = pc.list_flatten(lists)
    is_one_piece = isinstance(values, pa.ChunkedArray) and values.num_chunks == 1 and len(values) > 0
    if not is_one_piece:
        return as_vector(values)
    # Arrow's own conversion would give a read-only view, even of a writable buffer.
    [piece] = values.chunks
    _, buffer = piece.buffers()
    numbers = np.frombuffer(buffer, piece.to_numpy().dtype, count=piece.offset + len(piece))
    return np.require(numbers[piece.offset :], requirements=["W", "A"])


def matrix_table(matrix: np.ndarray | Csr) -> pa.Table:
    """Return a table with a row for each row of a sparse matrix, a dense matrix or a vector.

    The names of the table's columns tell the three apart.
    """
    if isinstance(matrix, Csr):
        indices, values = csr_lists(matrix)
        return pa.table({"indices": indices, "values": values, "width": np.full(matrix.height, matrix.width)})
    if matrix.ndim > 1:
        return pa.table({"values": as_lists(matrix)})
    return pa.table({"value": matrix})


def table_matrix(table: pa.Table) -> np.ndarray | Csr:
    """Restore a sparse matrix, a dense matrix or a vector from the table that `matrix_table` made of it.

    The names of the table's columns tell the three apart.
    """
    if "indices" in table.column_names:
        return as_csr(table["indices"], table["values"], width=table["width"][0].as_py())
    if "values" in table.column_names:
        return as_matrix(table["values"])
    return as_vector(table["value"])
