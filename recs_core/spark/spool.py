"""Arrays on the driver's local disk, mapped into memory. The system keeps only the pages that are in use."""

import mmap
import tempfile
from collections.abc import Iterable

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.sparse import Csr


class Spool:
    """An array that grows by rows. Its file has no name, and goes with the last view of the array."""

    def __init__(self, folder: str) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115  `finished` closes it.
        self._no_rows, self.rows = np.zeros(0), 0

    def append(self, rows: np.ndarray) -> None:
        self._file.write(np.ascontiguousarray(rows).ravel().data)
        self._no_rows, self.rows = rows[:0].copy(), self.rows + len(rows)

    def finished(self) -> np.ndarray:
        shape, kind = (self.rows, *self._no_rows.shape[1:]), self._no_rows.dtype
        with self._file as file:
            file.flush()
            if not file.tell():
                return np.zeros(shape, kind)
            return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY), kind).reshape(shape)


class CsrSpool:
    """A sparse matrix that grows by rows."""

    def __init__(self, folder: str) -> None:
        self._indices, self._values, self._width = Spool(folder), Spool(folder), 0
        self._lengths: list[np.ndarray] = []

    def append(self, rows: Csr) -> None:
        self._indices.append(rows.indices)
        self._values.append(rows.values)
        self._lengths.append(np.diff(rows.indptr))
        self._width = rows.width

    def finished(self) -> Csr:
        indptr = sparse.offsets(np.concatenate(self._lengths))
        return sparse.csr(indptr, self._indices.finished(), self._values.finished(), self._width)


def concatenated(folder: str, parts: Iterable[np.ndarray]) -> np.ndarray:
    spool = Spool(folder)
    for part in parts:
        spool.append(part)
    return spool.finished()


def stacked(folder: str, parts: Iterable[Csr]) -> Csr:
    spool = CsrSpool(folder)
    for part in parts:
        spool.append(part)
    return spool.finished()
