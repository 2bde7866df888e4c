"""A sparse matrix that kernels accept. Its dtypes are fixed, so each kernel compiles once."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse


class Csr(NamedTuple):
    """Row r has the columns `indices[indptr[r]:indptr[r + 1]]`, with their `values`. Zeros may be stored.

    [[0, 5, 0], [0, 0, 0], [7, 0, 8]]   →   indptr [0, 1, 1, 3]   indices [1, 0, 2]   values [5, 7, 8]
    """

    indptr: np.ndarray  # int64
    indices: np.ndarray  # int32
    values: np.ndarray  # float32
    width: int

    @property
    def height(self) -> int:
        return len(self.indptr) - 1

    @property
    def rows(self) -> np.ndarray:
        """The row of each entry."""
        return np.repeat(np.arange(self.height, dtype=np.int32), np.diff(self.indptr))

    @property
    def has_entries(self) -> np.ndarray:
        """Whether each row has an entry."""
        return np.diff(self.indptr) > 0

    def scipy(self) -> Any:
        """Return the matrix as SciPy's `csr_matrix`, which shares the arrays where it can."""
        return scipy.sparse.csr_matrix((self.values, self.indices, self.indptr), (self.height, self.width))

    def take(self, rows: np.ndarray | slice) -> "Csr":
        """Return a matrix of these rows, in this order."""
        # A single visitor's list would wait for SciPy's checks, so one row is taken without them.
        if isinstance(rows, np.ndarray) and rows.shape == (1,) and rows.dtype.kind == "i":
            indptr, entries = entries_of(self.indptr, np.where(rows < 0, rows + self.height, rows))
            return csr(indptr, self.indices[entries], self.values[entries], self.width)
        return from_scipy(self.scipy()[rows])

    def take_or_empty(self, rows: np.ndarray) -> "Csr":
        """Return a matrix of these rows, in this order. Row −1 gives an empty row."""
        # Row −1 is read as the last row, so an empty one is put there.
        with_empty_last_row = self._replace(indptr=np.append(self.indptr, self.indptr[-1]))
        return with_empty_last_row.take(rows)

    def between(self, columns: slice) -> "Csr":
        """Return a matrix of this range of the columns, which it numbers from zero."""
        return from_scipy(self.scipy()[:, columns])

    def view(self, rows: slice) -> "Csr":
        """Return a range of the rows without copying.

        The result is for kernels only: its `indptr` does not begin at zero, which most methods here assume.
        """
        return self._replace(indptr=self.indptr[rows.start : rows.stop + 1])

    def transposed(self) -> "Csr":
        return from_scipy(self.scipy().T)

    def with_values(self, values: np.ndarray) -> "Csr":
        """Return a matrix that has the same entries, with these values."""
        return self._replace(values=np.asarray(values, np.float32))

    def scaled(self, by_row: np.ndarray, by_column: np.ndarray) -> "Csr":
        """Return the matrix with each entry (r, c) multiplied by `by_row[r]` and by `by_column[c]`."""
        return self.with_values(self.values * by_row[self.rows] * by_column[self.indices])

    def times(self, dense: np.ndarray) -> np.ndarray:
        """Multiply by a dense matrix. Cut columns from the result: SciPy would copy all of a cut `dense`."""
        if len(self.values) == 0:
            return np.zeros((self.height, dense.shape[1]), dense.dtype)
        return self.scipy() @ dense

    def row_sums(self) -> np.ndarray:
        """Return the sum of each row, in float64."""
        return np.bincount(self.rows, self.values, self.height).astype(float)


def csr(indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, width: int) -> Csr:
    """Make a `Csr` as kernels expect it: with contiguous, writable arrays of the fixed dtypes."""
    return Csr(
        indptr=np.require(indptr, np.int64, ["C", "W"]),
        indices=np.require(indices, np.int32, ["C", "W"]),
        values=np.require(values, np.float32, ["C", "W"]),
        width=int(width),
    )


def from_scipy(matrix: Any) -> Csr:
    """Convert any SciPy sparse matrix, or a dense array."""
    matrix = scipy.sparse.csr_matrix(matrix)
    return csr(matrix.indptr, matrix.indices, matrix.data, matrix.shape[1])


def from_entries(rows: np.ndarray, columns: np.ndarray, values: Any, shape: tuple[int, int]) -> Csr:
    """Make a matrix with `values[n]` at `rows[n]` and `columns[n]`, or with one value for all entries.

    Values at the same row and column are summed, and each row's columns come out sorted.
    """
    if len(rows) == 0:
        return empty(*shape)
    values = np.broadcast_to(np.asarray(values, np.float32), len(rows))
    return from_scipy(scipy.sparse.coo_matrix((values, (rows, columns)), shape))


def empty(height: int, width: int) -> Csr:
    """Make a matrix without entries."""
    return csr(indptr=np.zeros(height + 1), indices=np.zeros(0), values=np.zeros(0), width=width)


def one_hot(columns: np.ndarray, width: int) -> Csr:
    """Make a matrix whose row n has a 1 in the column `columns[n]`. A negative column gives an empty row."""
    has_entry = columns >= 0
    return csr(offsets(has_entry), columns[has_entry], np.ones(has_entry.sum()), width)


def add(left: Csr, right: Csr) -> Csr:
    """Add two matrices of one shape. If one has no entries, the result is the other itself."""
    if len(right.values) == 0:
        return left
    if len(left.values) == 0:
        return right
    return from_scipy(left.scipy() + right.scipy())


def stack(parts: Iterable[Csr]) -> Csr:
    """Put one or more equally wide matrices one below the other."""
    parts = list(parts)
    row_lengths = np.concatenate([np.diff(part.indptr) for part in parts])
    return csr(
        indptr=offsets(row_lengths),
        indices=np.concatenate([part.indices for part in parts]),
        values=np.concatenate([part.values for part in parts]),
        width=parts[0].width,
    )


def side_by_side(height: int, parts: Sequence[Csr]) -> Csr:
    """Join matrices of this height from left to right. With no parts, the result has no columns."""
    matrices = [empty(height, 0), *parts]
    return from_scipy(scipy.sparse.hstack([matrix.scipy() for matrix in matrices]))


def prepend_columns(columns: np.ndarray, matrix: Csr) -> Csr:
    """Return a matrix whose row r has entries at `columns[r]`, and then where `matrix` has. All values are 0.

    columns [[4, 2], [1, 0]]     the matrix's columns by row [[7], []]     →     [[4, 2, 7], [1, 0]]

    A −1 in `columns`, which is an unfilled place of a list, becomes an entry with the index −1.
    """
    height, added_per_row = columns.shape
    indptr = matrix.indptr + added_per_row * np.arange(height + 1)
    # The positions in the result of the added entries, at each row's start, and of the matrix's own entries.
    added_entries = indptr[:-1, None] + np.arange(added_per_row)
    moved_entries = np.arange(len(matrix.indices)) + added_per_row * (matrix.rows + 1)
    indices = np.empty(indptr[-1], np.int32)
    indices[added_entries] = columns
    indices[moved_entries] = matrix.indices
    return csr(indptr, indices, np.zeros(len(indices)), matrix.width)


def group_by_row(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> tuple[Csr, np.ndarray]:
    """Return a matrix with a stored zero for each pair (`rows[n]`, `columns[n]`), and the n of each entry.

    A repeated pair gets an entry each time, and the pairs of one row keep their order.

    Kernels score pairs of user and item row by row, and the n's put the scores back in the caller's order.
    """
    height, width = shape
    order = np.argsort(rows, kind="stable")
    indptr = offsets(np.bincount(rows, minlength=height))
    return csr(indptr, columns[order], np.zeros(len(rows)), width), order


def entries_of(indptr: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Select `rows` of a sparse matrix that has this `indptr`, for any arrays with a value for each entry.

    Return the selection's `indptr`, and the position in the whole matrix of each of its entries. Row −1 gives
    an empty row. With indptr [0, 1, 1, 3], the rows [2, −1, 0] give [0, 2, 2, 3] and [1, 2, 0].
    """
    row_lengths = np.where(rows >= 0, indptr[rows + 1] - indptr[rows], 0)
    new_indptr = offsets(row_lengths)
    shift_of_row = indptr[rows] - new_indptr[:-1]
    old_positions = np.arange(new_indptr[-1]) + np.repeat(shift_of_row, row_lengths)
    return new_indptr, old_positions


def offsets(lengths: np.ndarray) -> np.ndarray:
    """Return the `indptr` of rows with these lengths, their running sum: [1, 0, 2] → [0, 1, 1, 3]."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def inverse(sums: np.ndarray) -> np.ndarray:
    """Return 1 / sum for each sum, in float64. A sum of zero gives zero."""
    return np.divide(1, sums, out=np.zeros(len(sums)), where=sums > 0, dtype=np.float64)


def inverse_root(sums: np.ndarray) -> np.ndarray:
    """Return 1 / √sum for each sum, in float64. A sum of zero gives zero."""
    return np.divide(1, np.sqrt(sums), out=np.zeros(len(sums)), where=sums > 0)
