"""A sparse matrix that kernels accept. Its types are fixed, so each kernel compiles once."""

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
    def filled(self) -> np.ndarray:
        """Whether each row has an entry."""
        return np.diff(self.indptr) > 0

    def scipy(self) -> Any:
        return scipy.sparse.csr_matrix((self.values, self.indices, self.indptr), (self.height, self.width))

    def take(self, rows: np.ndarray | slice) -> "Csr":
        return from_scipy(self.scipy()[rows])

    def take_or_empty(self, rows: np.ndarray) -> "Csr":
        """Take these rows, where −1 is an empty one."""
        return self._replace(indptr=np.append(self.indptr, self.indptr[-1])).take(rows)

    def between(self, columns: slice) -> "Csr":
        """Take these columns, numbered from zero."""
        return from_scipy(self.scipy()[:, columns])

    def view(self, rows: slice) -> "Csr":
        """Show a kernel these rows with no copy, so that `indptr` does not begin at zero."""
        return self._replace(indptr=self.indptr[rows.start : rows.stop + 1])

    def transposed(self) -> "Csr":
        return from_scipy(self.scipy().T)

    def with_values(self, values: np.ndarray) -> "Csr":
        return self._replace(values=np.asarray(values, np.float32))

    def scaled(self, by_row: np.ndarray, by_column: np.ndarray) -> "Csr":
        return self.with_values(self.values * by_row[self.rows] * by_column[self.indices])

    def row_sums(self) -> np.ndarray:
        return np.bincount(self.rows, self.values, self.height).astype(float)


def csr(indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, width: int) -> Csr:
    return Csr(
        np.require(indptr, np.int64, ["C", "W"]),
        np.require(indices, np.int32, ["C", "W"]),
        np.require(values, np.float32, ["C", "W"]),
        int(width),
    )


def from_scipy(matrix: Any) -> Csr:
    matrix = scipy.sparse.csr_matrix(matrix)
    return csr(matrix.indptr, matrix.indices, matrix.data, matrix.shape[1])


def from_entries(rows: np.ndarray, columns: np.ndarray, values: Any, shape: tuple[int, int]) -> Csr:
    """Make a matrix of these entries, summing those at the same place."""
    values = np.broadcast_to(np.asarray(values, np.float32), len(rows))
    return from_scipy(scipy.sparse.coo_matrix((values, (rows, columns)), shape))


def empty(height: int, width: int) -> Csr:
    return csr(np.zeros(height + 1), np.zeros(0), np.zeros(0), width)


def one_hot(columns: np.ndarray, width: int) -> Csr:
    """Make a row per given column, with a one in it. A negative column gives an empty row."""
    present = columns >= 0
    return csr(offsets(present), columns[present], np.ones(present.sum()), width)


def stack(parts: Iterable[Csr]) -> Csr:
    """Put the matrices one below the other."""
    parts = list(parts)
    return csr(
        offsets(np.concatenate([np.diff(part.indptr) for part in parts])),
        np.concatenate([part.indices for part in parts]),
        np.concatenate([part.values for part in parts]),
        parts[0].width,
    )


def side_by_side(height: int, parts: Sequence[Csr]) -> Csr:
    return from_scipy(scipy.sparse.hstack([part.scipy() for part in (empty(height, 0), *parts)]))


def prepend_columns(columns: np.ndarray, matrix: Csr) -> Csr:
    """Put each row of `columns` before the entries of the matrix's row. All values are zero."""
    height, count = columns.shape
    indptr = matrix.indptr + count * np.arange(height + 1)
    indices = np.empty(indptr[-1], np.int32)
    indices[indptr[:-1, None] + np.arange(count)] = columns
    indices[np.arange(len(matrix.indices)) + count * (matrix.rows + 1)] = matrix.indices
    return csr(indptr, indices, np.zeros(len(indices)), matrix.width)


def group_by_row(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> tuple[Csr, np.ndarray]:
    """Make a matrix with a zero for each pair. Also returns the pair that each entry stands for."""
    order = np.argsort(rows, kind="stable")
    indptr = offsets(np.bincount(rows, minlength=shape[0]))
    return csr(indptr, columns[order], np.zeros(len(rows)), shape[1]), order


def entries_of(indptr: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the `indptr` of a matrix of these rows, and where its entries come from. Row −1 is empty."""
    sizes = np.where(rows >= 0, indptr[rows + 1] - indptr[rows], 0)
    starts = offsets(sizes)
    return starts, np.arange(starts[-1]) + np.repeat(indptr[rows] - starts[:-1], sizes)


def offsets(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def inverse_root(sums: np.ndarray) -> np.ndarray:
    """Compute D^−½, where a zero sum gives zero."""
    return np.divide(1, np.sqrt(sums), out=np.zeros(len(sums)), where=sums > 0)
