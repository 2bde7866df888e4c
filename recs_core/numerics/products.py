"""Sparse products that are *cut*: each row keeps its largest entries, so the whole product never exists.

The inner loops cast indices to unsigned integers, which spares them numba's check for a negative index.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.compiled import allocating_kernel, kernel
from recs_core.numerics.cutting import SMALLEST_POSITIVE, keep_largest
from recs_core.numerics.prefetching import ROWS_AHEAD, prefetch, prefetch_sparse_row
from recs_core.numerics.ranges import chunks
from recs_core.numerics.sparse import Csr
from recs_core.numerics.support import NO_SUPPORT_NEEDED, NOBODY, Support, count_users
from recs_core.numerics.vectors import add_sparse, take_sparse

# These two bound the memory of the rows that are cut in one call of the kernel.
_KEPT_ENTRIES_AT_ONCE = 1 << 22
_DENSE_CELLS_AT_ONCE = 1 << 24


class _Cut(NamedTuple):
    """Which entries of each row of a product are kept. `cut_product` describes the fields."""

    keep: int
    floor: float
    favoured: np.ndarray
    grain: float
    support: Support


class _RowBuffers(NamedTuple):
    """Scratch arrays for one row of a product, each as long as the product is wide.

    A row is summed in float64 and compared in float32, so equal entries tie whatever the order of the sum.
    """

    # These three are indexed by column.
    sums: np.ndarray  # All zero between rows.
    user_counts: np.ndarray  # For `count_users`. All zero between rows.
    last_users: np.ndarray  # For `count_users`.
    # These four begin with the row's entries.
    columns: np.ndarray
    listed_sums: np.ndarray
    listed_counts: np.ndarray
    values: np.ndarray  # The scaled sums.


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
    floor = max(float(floor), SMALLEST_POSITIVE)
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
    """Add left · right to the dense matrix `total`. Each row is summed in float64 first."""
    sums = np.zeros(right.width)
    for row in range(len(total)):
        for left_entry in range(left.indptr[row], left.indptr[row + 1]):
            right_row = left.indices[left_entry]
            left_value = np.float64(left.values[left_entry])
            entries = slice(right.indptr[right_row], right.indptr[right_row + 1])
            add_sparse(sums, left_value, right.indices[entries], right.values[entries])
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
        user_counts=np.zeros(right.width, np.uint8),
        last_users=np.full(right.width, NOBODY),
        columns=np.empty(right.width, np.int32),
        listed_sums=np.empty(right.width),
        listed_counts=np.empty(right.width, np.uint8),
        values=np.empty(right.width, np.float32),
    )
    for row in range(height):
        count = sum_row(left, right, row, buffers.sums, buffers.columns)
        if has_addend:
            count = _add_dense_row(addend[row], buffers)
        if cut.support.min_users > 0:
            count_users(left, right, row, cut.support, buffers.user_counts, buffers.last_users)
        _take_sums(buffers, count, row_scales[row], column_scales, cut.support.min_users)
        count = _cut_row(buffers.values[:count], buffers.columns[:count], cut, row)
        for position in range(count):
            indices[indptr[row] + position] = buffers.columns[position]
            values[indptr[row] + position] = buffers.values[position]
        indptr[row + 1] = indptr[row] + count
    entry_count = indptr[-1]
    return indptr, indices[:entry_count].copy(), values[:entry_count].copy()


@kernel
def sum_row(left: Csr, right: Csr, row: int, sums: np.ndarray, columns: np.ndarray) -> int:
    """Add one row of left · right to `sums`, and list at the start of `columns` where it may have entries.

    Returns the length of that list. It repeats a column for each term, since checking for repeats would
    take longer than the sum. If the terms outnumber the columns, it has each column once.
    """
    width = right.width
    last_entry = len(left.indices) - 1
    count = 0
    for left_entry in range(left.indptr[row], left.indptr[row + 1]):
        # Where a row lies must have arrived before the row itself can be asked for.
        prefetch(right.indptr, left.indices[min(left_entry + 2 * ROWS_AHEAD, last_entry)])
        prefetch_sparse_row(right, left.indices[min(left_entry + ROWS_AHEAD, last_entry)])
        right_row = left.indices[left_entry]
        left_value = np.float64(left.values[left_entry])
        entries = slice(right.indptr[right_row], right.indptr[right_row + 1])
        term_columns = right.indices[entries]
        add_sparse(sums, left_value, term_columns, right.values[entries])
        if count + len(term_columns) <= width:
            for term in range(len(term_columns)):
                columns[np.uint64(count + term)] = term_columns[term]
        count += len(term_columns)
    return count if count <= width else _list_all_columns(columns)


@kernel
def _list_all_columns(columns: np.ndarray) -> int:
    for column in range(len(columns)):
        columns[column] = column
    return len(columns)


@kernel
def _add_dense_row(addend: np.ndarray, buffers: _RowBuffers) -> int:
    """Add a dense row to the sums, list all columns, and return their number."""
    for column in range(len(addend)):
        buffers.sums[column] += addend[column]
    return _list_all_columns(buffers.columns)


@kernel
def _take_sums(
    buffers: _RowBuffers, count: int, row_scale: float, column_scales: np.ndarray, min_users: int
) -> None:
    """Give each of the `count` listed columns its scaled sum as its value, and clear the row's sums.

    A repeat of a column thus gets zero. So does a column with fewer than `min_users` users.
    """
    columns = buffers.columns[:count]
    take_sparse(buffers.sums, columns, buffers.listed_sums)
    for position in range(count):
        column_scale = column_scales[np.uint32(columns[position])]
        buffers.values[position] = buffers.listed_sums[position] * row_scale * column_scale
    if min_users > 0:
        take_sparse(buffers.user_counts, columns, buffers.listed_counts)
        for position in range(count):
            buffers.values[position] *= np.float32(buffers.listed_counts[position] >= min_users)


@allocating_kernel
def _cut_row(values: np.ndarray, columns: np.ndarray, cut: _Cut, row: int) -> int:
    """Move the entries that this row keeps to the front of its arrays, and return their number."""
    favoured = cut.favoured[row]
    if not cut.grain and favoured < 0:
        return keep_largest(values, columns, cut.keep, cut.floor)

    count = keep_largest(values, columns, len(values), cut.floor)
    favoured_value = np.float32(0)
    for position in range(count):
        if cut.grain:
            values[position] = np.rint(values[position] / cut.grain) * cut.grain
        if columns[position] == favoured:  # It goes through the cut as infinity.
            favoured_value = values[position]
            values[position] = np.inf
    count = keep_largest(values[:count], columns, cut.keep, SMALLEST_POSITIVE)
    for position in range(count):
        if columns[position] == favoured:
            values[position] = favoured_value
    return count
