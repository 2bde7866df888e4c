"""One block's figures for the whole catalogue, less the items that it does not have.

Whole, such arrays would cost blocks × items, which grows with the square of a shop.

    [0, 0, 5, 0, 1]   →   rows [2, 4], values [5, 1]
"""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np


class Totals(NamedTuple):
    """The rows of an array that are not `blank`, and how those of two blocks combine."""

    rows: np.ndarray
    values: np.ndarray
    height: int
    combine: np.ufunc
    blank: float  # It changes nothing that it is combined with.

    @staticmethod
    def of(array: np.ndarray, combine: np.ufunc = np.add, blank: float = 0) -> "Totals":
        rows = np.flatnonzero(np.any(array != blank, axis=tuple(range(1, array.ndim))))
        return Totals(rows.astype(np.int32), array[rows], len(array), combine, blank)

    def between(self, rows: slice) -> "Totals":
        """Keep these rows, which are then numbered from zero."""
        own = slice(*np.searchsorted(self.rows, [rows.start, rows.stop]))
        height = rows.stop - rows.start
        return self._replace(rows=self.rows[own] - rows.start, values=self.values[own], height=height)


def combined(parts: Iterable[Totals]) -> np.ndarray:
    """Make the whole array, holding one part at a time."""
    first = next(rest := iter(parts))
    whole = np.full((first.height, *first.values.shape[1:]), first.blank, first.values.dtype)
    for part in chain([first], rest):
        so_far = whole[part.rows]
        whole[part.rows] = part.combine(so_far, part.values, out=so_far)
    return whole
