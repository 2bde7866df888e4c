"""Making an array with a row for each item piece by piece, so that it need not lie in memory."""

from collections.abc import Callable, Iterable

import numpy as np

from recs_core.numerics.ranges import chunks

_ROWS_AT_ONCE = 16_384

# Joins pieces along their first axis: `Backend.stack`, on the driver's disk, or else `stack_in_memory`.
Stack = Callable[[Iterable[np.ndarray]], np.ndarray]


def stack_in_memory(pieces: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate(list(pieces))


def by_pieces(stack: Stack, row_count: int, piece_of: Callable[[slice], np.ndarray]) -> np.ndarray:
    """Make an array whose `rows` are `piece_of(rows)`, which is called for each range of rows in turn."""
    ranges = chunks(row_count, _ROWS_AT_ONCE) or [slice(0, 0)]  # An empty piece still gives the shape.
    return stack(map(piece_of, ranges))
