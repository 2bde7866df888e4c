"""Between external ids, which live in Arrow arrays, and indices, which live in NumPy."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recs_core.kernels.sparse import Csr, csr, offsets


def sorted_unique(ids: pa.Array | pa.ChunkedArray) -> pa.Array:
    return pc.unique(ids).drop_null().sort()


def positions(ids: pa.Array | pa.ChunkedArray, known: pa.Array) -> np.ndarray:
    """Where each id stands among the known ones, or −1."""
    return np.array(pc.index_in(ids, value_set=known).fill_null(-1), np.int32)


def take_or_null(ids: pa.Array, indices: np.ndarray) -> pa.Array:
    """The ids at these indices, with a null for −1."""
    return ids.take(pa.array(indices, mask=indices < 0))


def take_or(values: np.ndarray, rows: np.ndarray, absent: float) -> np.ndarray:
    """These rows, with `absent` for −1."""
    return np.concatenate([values, np.full((1, *values.shape[1:]), absent, values.dtype)])[rows]


def flatten(lists: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """The values of all lists, each with the row that it came from."""
    whole = lists.combine_chunks()
    return pc.list_parent_indices(whole).to_numpy(), pc.list_flatten(whole)


def as_lists(matrix: np.ndarray) -> pa.Array:
    """A list per row."""
    return pa.LargeListArray.from_arrays(np.arange(len(matrix) + 1) * matrix.shape[1], matrix.ravel())


def as_matrix(lists: pa.ChunkedArray, width: int = 0) -> np.ndarray:
    """Of lists that are equally long. If there are none, it has this `width`."""
    values = np.array(pc.list_flatten(lists))
    return values.reshape(len(lists), len(values) // len(lists) if len(lists) else width)


def csr_lists(matrix: Csr) -> tuple[pa.Array, pa.Array]:
    """A list of columns and one of values, per row."""
    columns, values = (pa.LargeListArray.from_arrays(matrix.starts, x) for x in matrix[1:3])
    return columns, values


def as_csr(columns: pa.ChunkedArray, values: pa.ChunkedArray | None, width: int) -> Csr:
    """Without `values`, they are ones."""
    flat = np.array(pc.list_flatten(columns))
    numbers = np.ones(len(flat)) if values is None else np.array(pc.list_flatten(values))
    return csr(offsets(np.array(pc.list_value_length(columns))), flat, numbers, width)
