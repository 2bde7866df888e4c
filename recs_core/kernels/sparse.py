"""A sparse matrix that kernels accept. Its types are fixed, so each kernel compiles once."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse


class Csr(NamedTuple):
    """Row r holds `columns[starts[r]:starts[r + 1]]`, with the matching `values`. Zeros may be stored."""

    starts: np.ndarray  # int64
    columns: np.ndarray  # int32
    values: np.ndarray  # float32
    width: int

    @property
    def height(self) -> int:
        return len(self.starts) - 1

    @property
    def rows(self) -> np.ndarray:
        """The row of each entry."""
        return np.repeat(np.arange(self.height, dtype=np.int32), np.diff(self.starts))

    @property
    def filled(self) -> np.ndarray:
        """Whether each row has an entry."""
        return np.diff(self.starts) > 0

    def scipy(self) -> Any:
        return scipy.sparse.csr_matrix((self.values, self.columns, self.starts), (self.height, self.width))

    def take(self, rows: np.ndarray | slice) -> "Csr":
        return from_scipy(self.scipy()[rows])

    def take_or_empty(self, rows: np.ndarray) -> "Csr":
        """Row −1 is an empty one."""
        return self._replace(starts=np.append(self.starts, self.starts[-1])).take(rows)

    def between(self, columns: slice) -> "Csr":
        """These columns, numbered from zero."""
        return from_scipy(self.scipy()[:, columns])

    def view(self, rows: slice) -> "Csr":
        """These rows for a kernel, with no copy: `starts` does not begin at zero."""
        return self._replace(starts=self.starts[rows.start : rows.stop + 1])

    def transposed(self) -> "Csr":
        return from_scipy(self.scipy().T)

    def with_values(self, values: np.ndarray) -> "Csr":
        return self._replace(values=np.asarray(values, np.float32))

    def scaled(self, by_row: np.ndarray, by_column: np.ndarray) -> "Csr":
        return self.with_values(self.values * by_row[self.rows] * by_column[self.columns])

    def row_sums(self) -> np.ndarray:
        return np.bincount(self.rows, self.values, self.height).astype(float)


def csr(starts: np.ndarray, columns: np.ndarray, values: np.ndarray, width: int) -> Csr:
    return Csr(
        np.require(starts, np.int64, ["C", "W"]),
        np.require(columns, np.int32, ["C", "W"]),
        np.require(values, np.float32, ["C", "W"]),
        int(width),
    )


def from_scipy(matrix: Any) -> Csr:
    matrix = scipy.sparse.csr_matrix(matrix)
    return csr(matrix.indptr, matrix.indices, matrix.data, matrix.shape[1])


def from_entries(rows: np.ndarray, columns: np.ndarray, values: Any, shape: tuple[int, int]) -> Csr:
    """Entries at the same place are summed."""
    values = np.broadcast_to(np.asarray(values, np.float32), len(rows))
    return from_scipy(scipy.sparse.coo_matrix((values, (rows, columns)), shape))


def empty(height: int, width: int) -> Csr:
    return csr(np.zeros(height + 1), np.zeros(0), np.zeros(0), width)


def one_hot(columns: np.ndarray, width: int) -> Csr:
    """A row per given column, with a one in it. A negative column gives an empty row."""
    present = columns >= 0
    return csr(offsets(present), columns[present], np.ones(present.sum()), width)


def stack(parts: Iterable[Csr]) -> Csr:
    """The matrices one below the other."""
    parts = list(parts)
    return csr(
        offsets(np.concatenate([np.diff(part.starts) for part in parts])),
        np.concatenate([part.columns for part in parts]),
        np.concatenate([part.values for part in parts]),
        parts[0].width,
    )


def side_by_side(height: int, parts: Sequence[Csr]) -> Csr:
    return from_scipy(scipy.sparse.hstack([part.scipy() for part in (empty(height, 0), *parts)]))


def offsets(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def inverse_root(sums: np.ndarray) -> np.ndarray:
    """D^−½, where a zero sum gives zero."""
    return np.divide(1, np.sqrt(sums), out=np.zeros(len(sums)), where=sums > 0)
