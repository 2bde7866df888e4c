"""Between external ids, which live in Arrow arrays, and indices, which live in NumPy."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recs_core.numerics.sparse import Csr, csr, offsets


def sorted_unique(ids: pa.Array | pa.ChunkedArray) -> pa.Array:
    return pc.unique(ids).drop_null().sort()


def as_vector(values: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Make a writable array. Even `np.array` may give a read-only view, for which numba compiles anew."""
    return np.require(np.asarray(values), requirements=["C", "W"])


def indices_of(ids: pa.Array | pa.ChunkedArray, known: pa.Array) -> np.ndarray:
    """Find where each id stands among the known ones, or −1."""
    return as_vector(pc.index_in(ids, value_set=known).fill_null(-1))


def take_or_null(values: Any, rows: np.ndarray) -> Any:
    """Take these rows of an Arrow array or table, with nulls for −1."""
    return values.take(pa.array(rows, mask=rows < 0))


def take_or(values: np.ndarray, rows: np.ndarray, absent: float) -> np.ndarray:
    """Take these rows, with `absent` for −1."""
    return np.concatenate([values, np.full((1, *values.shape[1:]), absent, values.dtype)])[rows]


def flatten(lists: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Return the values of all lists, each with the row that it came from."""
    whole = lists.combine_chunks()
    return pc.list_parent_indices(whole).to_numpy(), pc.list_flatten(whole)


def as_lists(matrix: np.ndarray) -> pa.Array:
    """Make a list of each row."""
    return pa.LargeListArray.from_arrays(np.arange(len(matrix) + 1) * matrix.shape[1], matrix.ravel())


def as_matrix(lists: pa.ChunkedArray, width: int = 0) -> np.ndarray:
    """Make a matrix of lists that are equally long. If there are none, it has this `width`."""
    values = as_vector(pc.list_flatten(lists))
    return values.reshape(len(lists), len(values) // len(lists) if len(lists) else width)


def csr_lists(matrix: Csr) -> tuple[pa.Array, pa.Array]:
    """Make a list of column indices and one of values, for each row."""
    indices, values = (
        pa.LargeListArray.from_arrays(matrix.indptr, x) for x in (matrix.indices, matrix.values)
    )
    return indices, values


def as_csr(indices: pa.ChunkedArray, values: pa.ChunkedArray | None, width: int) -> Csr:
    """Undo `csr_lists`. Without `values`, the entries are ones."""
    flat = np.array(pc.list_flatten(indices))
    numbers = np.ones(len(flat)) if values is None else np.array(pc.list_flatten(values))
    return csr(offsets(np.array(pc.list_value_length(indices))), flat, numbers, width)


def matrix_table(matrix: np.ndarray | Csr) -> pa.Table:
    """Make a table of a vector, or of a dense or sparse matrix, with a row for each of its rows."""
    if isinstance(matrix, Csr):
        return pa.table(
            [*csr_lists(matrix), np.full(matrix.height, matrix.width)], ["indices", "values", "width"]
        )
    return pa.table({"values": as_lists(matrix)} if matrix.ndim > 1 else {"value": matrix})


def table_matrix(table: pa.Table) -> np.ndarray | Csr:
    """Undo `matrix_table`."""
    if "indices" in table.column_names:
        return as_csr(table["indices"], table["values"], table["width"][0].as_py())
    return as_matrix(table["values"]) if "values" in table.column_names else as_vector(table["value"])
