"""Making an array with a row for each item piece by piece, so that it need not lie in memory."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from recs_core.numerics.ranges import chunks
from recs_core.numerics.sparse import Csr

_ROWS_AT_ONCE = 16_384

# Joins pieces along their first axis: `Backend.stack`, on the driver's disk, or else `stack_in_memory`.
Stack = Callable[[Iterable[np.ndarray]], np.ndarray]
Matrix = TypeVar("Matrix", np.ndarray, Csr)


def stack_in_memory(pieces: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate(list(pieces))


def by_pieces(
    stack: Callable[[Iterable[Matrix]], Matrix], row_count: int, piece_of: Callable[[slice], Matrix]
) -> Matrix:
    """Make a dense or a sparse matrix by calling `piece_of` with each range of its rows in turn."""
    ranges = chunks(row_count, _ROWS_AT_ONCE) or [slice(0, 0)]  # An empty piece still gives the shape.
    return stack(map(piece_of, ranges))
