"""Sparse products that are cut row by row, so that the whole product never exists."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.compiled import allocating_kernel, kernel
from recs_core.numerics.heap import new_heap, offer
from recs_core.numerics.ranges import chunks
from recs_core.numerics.sparse import Csr

_KEPT_CELLS, _DENSE_CELLS = 1 << 22, 1 << 24  # Of the rows that are cut at one time.
_BINS, _BIN_SHIFT = 1 << 12, 19  # A positive float's exponent, and the first four bits of its fraction.
_SMALLEST = float(np.finfo(np.float32).tiny)


class Cut(NamedTuple):
    """Which entries of each row of a product are kept."""

    keep: int  # The largest entries of each row; ties go to the smaller column.
    floor: float  # Smaller entries are dropped first.
    favoured: np.ndarray  # Per row, a column that is always kept if it passes the floor, or −1.
    grain: float  # If not zero, entries are rounded to its multiples.


def cut_product(
    left: Csr,
    right: Csr,
    keep: int,
    floor: float = 0,
    scales: tuple[np.ndarray, np.ndarray] | None = None,
    dense: Callable[[slice], np.ndarray] | None = None,
    favoured: np.ndarray | None = None,
    grain: float = 0,
) -> Csr:
    """Keep the `keep` largest positive entries, or all for 0, in each row of `left · right + dense`.

    `dense` gives the rows that it is asked for. `scales` multiply the rows and the columns before the cut.
    """
    keep = min(keep or right.width, right.width)
    row_scales, column_scales = scales or (np.ones(left.height), np.ones(right.width))
    favoured = np.full(left.height, -1) if favoured is None else favoured
    parts = [sparse.empty(0, right.width)]
    for rows in chunks(left.height, _DENSE_CELLS // right.width if dense else _KEPT_CELLS // keep):
        addend = dense(rows) if dense else np.zeros((rows.stop - rows.start, 0), np.float32)
        cut = Cut(keep, max(float(floor), _SMALLEST), favoured[rows], float(grain))
        some = left.view(rows)
        parts.append(
            sparse.csr(*_cut_rows(some, right, addend, row_scales[rows], column_scales, cut), right.width)
        )
    return sparse.stack(parts)


@allocating_kernel
def add_product(left: Csr, right: Csr, total: np.ndarray) -> None:
    """Add left · right to `total`."""
    sums = np.zeros(right.width)
    for row in range(len(total)):
        for entry in range(left.indptr[row], left.indptr[row + 1]):
            middle, factor = left.indices[entry], np.float64(left.values[entry])
            for other in range(np.uint64(right.indptr[middle]), np.uint64(right.indptr[middle + 1])):
                sums[np.uint32(right.indices[other])] += factor * right.values[other]
        for column in range(right.width):
            total[row, column] += sums[column]
            sums[column] = 0


@allocating_kernel
def _cut_rows(
    left: Csr, right: Csr, addend: np.ndarray, row_scales: np.ndarray, column_scales: np.ndarray, cut: Cut
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    height = len(left.indptr) - 1
    indptr = np.zeros(height + 1, np.int64)
    columns, values = np.empty(height * cut.keep, np.int32), np.empty(height * cut.keep, np.float32)
    # Summed in float64 and compared in float32, so that equal entries tie whatever the order of the sum.
    sums, cells = np.zeros(right.width), np.zeros(right.width, np.float32)
    touched, is_touched = np.empty(right.width + 1, np.int32), np.zeros(right.width, np.bool_)
    for row in range(height):
        count = _add_row(left, right, row, sums, touched, is_touched)
        passed = 0
        if addend.shape[1]:
            _scale_whole_row(sums, addend[row], row_scales[row], column_scales, cells)
            is_touched[:] = False
            for column in range(right.width):
                touched[np.uint32(passed)] = column
                passed += cells[column] >= cut.floor
        else:
            for place in range(count):
                column = touched[place]
                cells[column] = sums[column] * row_scales[row] * column_scales[column]
                sums[column], is_touched[column] = 0, False
                touched[passed] = column
                passed += cells[column] >= cut.floor
        kept = touched[:passed]
        if cut.grain:
            for column in kept:
                cells[column] = np.rint(cells[column] / cut.grain) * cut.grain
        if passed > cut.keep:
            kept = largest(cells, kept, cut.keep, cut.favoured[row])
        for place, column in enumerate(kept):
            columns[indptr[row] + place], values[indptr[row] + place] = column, cells[column]
        indptr[row + 1] = indptr[row] + len(kept)
    return indptr, columns[: indptr[-1]].copy(), values[: indptr[-1]].copy()


@kernel
def _scale_whole_row(
    sums: np.ndarray, addend: np.ndarray, scale: float, column_scales: np.ndarray, cells: np.ndarray
) -> None:
    """Move the sums and the addend to `cells`, in a loop that compiles to vector instructions."""
    for column in range(len(cells)):
        cells[column] = (sums[column] + addend[column]) * scale * column_scales[column]
        sums[column] = 0


@kernel
def _add_row(
    left: Csr, right: Csr, row: int, sums: np.ndarray, touched: np.ndarray, is_touched: np.ndarray
) -> int:
    count = 0
    for entry in range(left.indptr[row], left.indptr[row + 1]):
        middle, factor = left.indices[entry], np.float64(left.values[entry])
        for other in range(np.uint64(right.indptr[middle]), np.uint64(right.indptr[middle + 1])):
            column = np.uint32(right.indices[other])
            sums[column] += factor * right.values[other]
            # Without a branch, which would be mispredicted half of the time.
            touched[np.uint32(count)] = column
            count += not is_touched[column]
            is_touched[column] = True
    return count


@allocating_kernel
def largest(cells: np.ndarray, columns: np.ndarray, keep: int, favoured: int | np.int64) -> np.ndarray:
    """Keep the largest, in any order. Counted by their leading bits, most are plainly in or plainly out."""
    bits, counts, top = cells.view(np.uint32), np.zeros(_BINS, np.int32), 0
    for column in columns:
        own = _bin_of(bits[np.uint32(column)], column == favoured)
        counts[own] += 1
        top = max(top, own)
    border, above = top, 0
    while above + counts[border] < keep:
        border, above = border - 1, above + counts[border]
    best, keys, count = np.zeros(keep, np.int32), new_heap(keep - above), 0
    on_the_border = best[above:]
    for column in columns:
        own = _bin_of(bits[np.uint32(column)], column == favoured)
        if own > border:
            best[count], count = column, count + 1
        elif own == border:
            offer(keys, on_the_border, cells[column], column, column)
    return best


@kernel
def _bin_of(bits: np.uint32, is_favoured: bool) -> int:
    return _BINS - 1 if is_favoured else int(np.int64(bits)) >> _BIN_SHIFT
