"""One block's array over the whole catalogue, without the rows of the items that the block does not have.

Whole, such arrays would cost blocks × items, which grows with the square of a shop's size.

    [0, 0, 5, 0, 1]   →   rows [2, 4], values [5, 1]
"""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np


class Totals(NamedTuple):
    """The rows of an array that are not all `blank`, and how the arrays of two blocks combine."""

    rows: np.ndarray  # The indices of the kept rows, ascending.
    values: np.ndarray  # The kept rows themselves.
    height: int  # The number of rows of the whole array.
    combine: np.ufunc  # Such as np.add or np.maximum.
    blank: float  # The identity of `combine`: 0 for np.add, and −∞ for np.maximum.

    @staticmethod
    def of(array: np.ndarray, combine: np.ufunc = np.add, blank: float = 0) -> "Totals":
        """Keep the rows of one block's array that have any value other than `blank`, so that less is sent.

        The array typically has a row for every item, and a block of users has only some items. `combine` will
        merge the arrays of all blocks, and `blank` is its identity: 0 for np.add, and −∞ for np.maximum.
        """
        axes_within_a_row = tuple(range(1, array.ndim))
        rows = np.flatnonzero(np.any(array != blank, axis=axes_within_a_row))
        return Totals(rows.astype(np.int32), array[rows], len(array), combine, blank)

    def between(self, rows: slice) -> "Totals":
        """Return the totals of a range of the whole array's rows, which are then numbered from zero.

        Totals are one block's array without its blank rows: `self.rows` are the ascending indices of the kept
        rows, and `height` is the whole array's length. A large sum is split in this way, so that each Spark
        task adds up one range.
        """
        start, stop = np.searchsorted(self.rows, [rows.start, rows.stop])
        return self._replace(
            rows=self.rows[start:stop] - rows.start,
            values=self.values[start:stop],
            height=rows.stop - rows.start,
        )


def combine_totals(parts: Iterable[Totals]) -> np.ndarray:
    """Combine the totals of one or more blocks, in order, into the whole array. Reads one part at a time.

    A part is one block's array without its blank rows: it has the `values` at the indices `rows`, of `height`
    rows in all. Its field `combine` is an operation such as np.add, whose identity is its `blank`.
    """
    remaining = iter(parts)
    first = next(remaining)
    shape = (first.height, *first.values.shape[1:])
    whole = np.full(shape, first.blank, first.values.dtype)
    for part in chain([first], remaining):
        so_far = whole[part.rows]
        whole[part.rows] = part.combine(so_far, part.values, out=so_far)
    return whole
