"""Sparse products that are *cut*: each row keeps its largest entries, so the whole product never exists.

The inner loops cast indices to unsigned integers, which spares them numba's check for a negative index.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.compiled import allocating_kernel, kernel
from recs_core.numerics.heap import new_heap, offer
from recs_core.numerics.ranges import chunks
from recs_core.numerics.sparse import Csr
from recs_core.numerics.support import NO_SUPPORT_NEEDED, NO_USER, Support, count_users

# These two bound the memory of the rows that are cut in one call of the kernel.
_KEPT_ENTRIES_AT_ONCE = 1 << 22
_DENSE_CELLS_AT_ONCE = 1 << 24

# A positive float32's bin is its leading 12 bits: the exponent, and the first four bits of the fraction.
_BIN_COUNT = 1 << 12
_BIN_SHIFT = 19

_SMALLEST_POSITIVE = float(np.finfo(np.float32).tiny)


class _Cut(NamedTuple):
    """Which entries of each row of a product are kept. `cut_product` describes the fields."""

    keep: int
    floor: float
    favoured: np.ndarray
    grain: float
    support: Support


class _RowBuffers(NamedTuple):
    """Scratch arrays for one row of a product. All but `columns` are indexed by the product's column.

    A row is summed in float64 and compared in float32, so equal entries tie whatever the order of the sum.
    """

    sums: np.ndarray  # float64. All zero between rows.
    is_touched: np.ndarray  # Whether a term has been added to the column. All false between rows.
    values: np.ndarray  # float32. The scaled sums.
    columns: np.ndarray  # Begins with the row's touched columns, and later with those that pass the floor.
    user_counts: np.ndarray  # For `count_users`. All zero between rows.
    last_users: np.ndarray  # For `count_users`. All `NO_USER` between rows.


def cut_product(
    left: Csr,
    right: Csr,
    keep: int,
    floor: float = 0,
    scales: tuple[np.ndarray, np.ndarray] | None = None,
    dense: Callable[[slice], np.ndarray] | None = None,
    favoured: np.ndarray | None = None,
    grain: float = 0,
    support: Support = NO_SUPPORT_NEEDED,
) -> Csr:
    """Compute `left · right + dense`, and return the largest positive entries of each row, in any order.

    keep: How many entries a row keeps, or 0 for all. Ties go to the smaller column.
    floor: Smaller entries are dropped first.
    scales: A factor for each row and a factor for each column, which apply before the floor and the cut.
    dense: Given a range of rows, returns a dense matrix to add to those rows.
    favoured: For each row, a column that is always kept if it passes the floor, or −1.
    grain: If not zero, entries are rounded to multiples of it before the cut, so that near ties are ties.
    support: Entries of left · right that too few users stand behind are dropped before the cut.
    """
    width = right.width
    keep = min(keep or width, width)
    floor = max(float(floor), _SMALLEST_POSITIVE)
    if scales is None:
        scales = (np.ones(left.height), np.ones(width))
    row_scales, column_scales = scales
    if favoured is None:
        favoured = np.full(left.height, -1)
    # The product is made a few rows at a time, which bounds the memory of the kept entries or the dense rows.
    rows_at_once = _KEPT_ENTRIES_AT_ONCE // keep if dense is None else _DENSE_CELLS_AT_ONCE // width

    parts = [sparse.empty(0, width)]
    for rows in chunks(left.height, rows_at_once):
        # To the kernel, a matrix without columns means that there is nothing to add.
        no_addend = np.zeros((rows.stop - rows.start, 0), np.float32)
        addend = no_addend if dense is None else dense(rows)
        cut = _Cut(keep, floor, favoured[rows], float(grain), support)
        indptr, indices, values = _cut_rows(
            left.view(rows), right, addend, row_scales[rows], column_scales, cut
        )
        parts.append(sparse.csr(indptr, indices, values, width))
    return sparse.stack(parts)


@allocating_kernel
def add_product(left: Csr, right: Csr, total: np.ndarray) -> None:
    """Add left · right to the dense matrix `total`. Each row is summed in float64 first.

    The unsigned casts spare each access numba's check for a negative index.
    """
    sums = np.zeros(right.width)
    for row in range(len(total)):
        for left_entry in range(left.indptr[row], left.indptr[row + 1]):
            right_row = left.indices[left_entry]
            left_value = np.float64(left.values[left_entry])
            start = np.uint64(right.indptr[right_row])
            stop = np.uint64(right.indptr[right_row + 1])
            for right_entry in range(start, stop):
                sums[np.uint32(right.indices[right_entry])] += left_value * right.values[right_entry]
        for column in range(right.width):
            total[row, column] += sums[column]
            sums[column] = 0


@allocating_kernel
def _cut_rows(
    left: Csr, right: Csr, addend: np.ndarray, row_scales: np.ndarray, column_scales: np.ndarray, cut: _Cut
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compute left · right + addend, scale it, and return the `Csr` arrays of its largest entries.

    Entry (r, c) is multiplied by `row_scales[r]` and `column_scales[c]`, and dropped if below `cut.floor`.
    The others are rounded to multiples of any `cut.grain`. A row then keeps the `cut.keep` largest, among
    which its column `cut.favoured[r]` always counts. `addend` is dense, and has no columns if there is
    nothing to add.
    """
    height = len(left.indptr) - 1
    has_addend = addend.shape[1] > 0
    indptr = np.zeros(height + 1, np.int64)
    indices = np.empty(height * cut.keep, np.int32)
    values = np.empty(height * cut.keep, np.float32)
    buffers = _RowBuffers(
        sums=np.zeros(right.width),
        is_touched=np.zeros(right.width, np.bool_),
        values=np.zeros(right.width, np.float32),
        columns=np.empty(right.width + 1, np.int32),  # `_sum_row` writes one past the last touched column.
        user_counts=np.zeros(right.width, np.uint8),
        last_users=np.full(right.width, NO_USER),
    )
    for row in range(height):
        # `_sum_row` fills `buffers.sums`. Either scaling moves the sums to `buffers.values`, and puts the
        # columns that reach the floor at the start of `buffers.columns`.
        touched_count = _sum_row(left, right, row, buffers)
        if cut.support.min_users > 0:
            _drop_unsupported(left, right, row, cut.support, buffers, touched_count)
        if has_addend:
            passing_count = _scale_dense_row(buffers, addend[row], row_scales[row], column_scales, cut.floor)
        else:
            passing_count = _scale_sparse_row(
                buffers, touched_count, row_scales[row], column_scales, cut.floor
            )
        kept_columns = buffers.columns[:passing_count]
        if cut.grain:
            for column in kept_columns:
                buffers.values[column] = np.rint(buffers.values[column] / cut.grain) * cut.grain
        if passing_count > cut.keep:
            kept_columns = largest_columns(buffers.values, kept_columns, cut.keep, cut.favoured[row])
        for offset, column in enumerate(kept_columns):
            indices[indptr[row] + offset] = column
            values[indptr[row] + offset] = buffers.values[column]
        indptr[row + 1] = indptr[row] + len(kept_columns)
    entry_count = indptr[-1]
    return indptr, indices[:entry_count].copy(), values[:entry_count].copy()


@kernel
def _sum_row(left: Csr, right: Csr, row: int, buffers: _RowBuffers) -> int:
    """Sum one row of left · right into `buffers.sums`, and return how many columns got a contribution.

    Those *touched* columns are listed at the start of `buffers.columns`, so that later steps skip the others.
    The unsigned casts spare each access numba's check for a negative index.
    """
    touched_count = 0
    for left_entry in range(left.indptr[row], left.indptr[row + 1]):
        right_row = left.indices[left_entry]
        left_value = np.float64(left.values[left_entry])
        start = np.uint64(right.indptr[right_row])
        stop = np.uint64(right.indptr[right_row + 1])
        for right_entry in range(start, stop):
            column = np.uint32(right.indices[right_entry])
            buffers.sums[column] += left_value * right.values[right_entry]
            # Every column is written, and only a new one is counted. A branch would often be mispredicted.
            buffers.columns[np.uint32(touched_count)] = column
            touched_count += not buffers.is_touched[column]
            buffers.is_touched[column] = True
    return touched_count


@kernel
def _drop_unsupported(
    left: Csr, right: Csr, row: int, support: Support, buffers: _RowBuffers, touched_count: int
) -> None:
    """Set a row's sums to zero where fewer than `support.min_users` users have added to them."""
    count_users(left, right, row, support, buffers.user_counts, buffers.last_users)
    for position in range(touched_count):
        column = buffers.columns[position]
        if buffers.user_counts[column] < support.min_users:
            buffers.sums[column] = 0
        buffers.user_counts[column] = 0
        buffers.last_users[column] = NO_USER


@kernel
def _scale_sparse_row(
    buffers: _RowBuffers, touched_count: int, row_scale: float, column_scales: np.ndarray, floor: float
) -> int:
    """Scale one summed row of a sparse product into `buffers.values`, and count the entries ≥ `floor`.

    The row's columns are the first `touched_count` of `buffers.columns`, which afterwards begins with the
    counted ones. `buffers.sums` and `buffers.is_touched` are cleared for the next row.
    """
    passing_count = 0
    for position in range(touched_count):
        column = buffers.columns[position]
        buffers.values[column] = buffers.sums[column] * row_scale * column_scales[column]
        buffers.sums[column] = 0
        buffers.is_touched[column] = False
        # Every column is written, and the next overwrites one that failed. This avoids a branch.
        buffers.columns[passing_count] = column
        passing_count += buffers.values[column] >= floor
    return passing_count


@kernel
def _scale_dense_row(
    buffers: _RowBuffers, addend: np.ndarray, row_scale: float, column_scales: np.ndarray, floor: float
) -> int:
    """Scale a product's summed row plus `addend` into `buffers.values`, and count the entries ≥ `floor`.

    `buffers.columns` afterwards begins with the counted columns. `buffers.sums` and `buffers.is_touched` are
    cleared for the next row.
    """
    width = len(buffers.values)
    # The floor has a loop of its own, so that this one compiles to vector instructions.
    for column in range(width):
        buffers.values[column] = (buffers.sums[column] + addend[column]) * row_scale * column_scales[column]
        buffers.sums[column] = 0
    buffers.is_touched[:] = False
    passing_count = 0
    for column in range(width):
        # Every column is written, and the next overwrites one that failed. This avoids a branch.
        buffers.columns[np.uint32(passing_count)] = column
        passing_count += buffers.values[column] >= floor
    return passing_count


@allocating_kernel
def largest_columns(
    cells: np.ndarray, columns: np.ndarray, keep: int, favoured: int | np.int64
) -> np.ndarray:
    """Return the `keep` of these `columns` whose `cells` are largest, in any order.

    `cells` is a dense float32 row that is positive at the columns, of which there are more than `keep`. Ties
    go to the smaller column, and the column `favoured` beats all others.

    The cells are first counted in bins, by their leading bits. The *border* is the bin where the cut falls.
    Columns in higher bins are kept and those in lower bins are dropped, so only the border needs a heap.
    """
    bits = cells.view(np.uint32)
    bin_sizes = np.zeros(_BIN_COUNT, np.int32)
    highest_bin = 0
    for column in columns:
        column_bin = _bin_of(bits[np.uint32(column)], column == favoured)
        bin_sizes[column_bin] += 1
        highest_bin = max(highest_bin, column_bin)

    border = highest_bin
    count_above_border = 0
    while count_above_border + bin_sizes[border] < keep:
        count_above_border += bin_sizes[border]
        border -= 1

    kept = np.zeros(keep, np.int32)
    # A view: the heap writes its columns straight into the end of `kept`.
    kept_from_border = kept[count_above_border:]
    border_keys = new_heap(keep - count_above_border)
    count = 0
    for column in columns:
        column_bin = _bin_of(bits[np.uint32(column)], column == favoured)
        if column_bin > border:
            kept[count] = column
            count += 1
        elif column_bin == border:
            tie_rank = column
            offer(border_keys, kept_from_border, cells[column], tie_rank, column)
    return kept


@kernel
def _bin_of(bits: np.uint32, is_favoured: bool) -> int:
    """Return the bin of a positive float32, given its bits. The last bin is kept for the favoured column.

    A bin is a float's leading 12 bits, so larger values never have lower bins. Cutting a row counts its
    entries by bin, and the favoured column is one that the cut must keep.
    """
    if is_favoured:
        return _BIN_COUNT - 1
    return int(np.int64(bits)) >> _BIN_SHIFT
