"""Arrays on the driver's local disk, mapped into memory. The system keeps only the pages that are in use."""

import mmap
import tempfile
from collections.abc import Iterable

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.sparse import Csr


class Spool:
    """An array on disk that grows by rows. Its nameless file is freed with the last view of the array."""

    def __init__(self, folder: str) -> None:
        """Begin an empty array in a nameless file in `folder`. The appended rows set its shape and dtype."""
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115  `finished` closes the file.
        self._row_shape: tuple[int, ...] = ()
        self._dtype: np.dtype = np.dtype(np.float64)
        self.row_count = 0

    def append(self, rows: np.ndarray) -> None:
        """Write more rows. All rows of a spool must have the same shape and dtype."""
        self._file.write(np.ascontiguousarray(rows).ravel().data)
        self._row_shape = rows.shape[1:]
        self._dtype = rows.dtype
        self.row_count += len(rows)

    def finished(self) -> np.ndarray:
        """Close the spool, and return all its rows as one writable array that is mapped from the file."""
        shape = (self.row_count, *self._row_shape)
        with self._file as file:
            file.flush()
            if file.tell() == 0:  # An empty file cannot be mapped.
                return np.zeros(shape, self._dtype)
            # Changes go to the file too, so that they take no memory either.
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_WRITE)
            return np.frombuffer(memory, self._dtype).reshape(shape)


class CsrSpool:
    """A sparse matrix that grows by rows, with its entries on disk."""

    def __init__(self, folder: str) -> None:
        """Begin an empty sparse matrix, whose indices and values go to files in `folder` to save memory."""
        self._indices = Spool(folder)
        self._values = Spool(folder)
        self._row_lengths: list[np.ndarray] = []
        self._width = 0

    def append(self, rows: Csr) -> None:
        """Add the rows of a sparse matrix below those so far. Only the rows' lengths stay in memory."""
        self._indices.append(rows.indices)
        self._values.append(rows.values)
        self._row_lengths.append(np.diff(rows.indptr))
        self._width = rows.width

    def finished(self) -> Csr:
        """Close the spool, and return all its rows as one matrix."""
        # `offsets` is the running sum of the rows' lengths, from 0.
        indptr = sparse.offsets(np.concatenate(self._row_lengths))
        return sparse.csr(indptr, self._indices.finished(), self._values.finished(), self._width)


def concatenated(folder: str, parts: Iterable[np.ndarray]) -> np.ndarray:
    """Join arrays along their first axis into a spool in `folder`, holding one part in memory at a time."""
    spool = Spool(folder)
    for part in parts:
        spool.append(part)
    return spool.finished()


def stacked(folder: str, parts: Iterable[Csr]) -> Csr:
    """Join the rows of sparse matrices into a spool in `folder`, holding one part in memory at a time."""
    spool = CsrSpool(folder)
    for part in parts:
        spool.append(part)
    return spool.finished()
