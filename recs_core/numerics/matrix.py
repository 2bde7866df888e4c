"""Scaling, thinning and reading the rows of a sparse matrix, such as W, the weights of users × items."""

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.compiled import allocating_kernel
from recs_core.numerics.sparse import Csr, inverse_root

_RESIDUE_RATIO = 1e-6  # A float32 has seven digits.


def normalised(weights: Csr, item_degrees: np.ndarray) -> Csr:
    """Compute N = D_U^−½ W D_I^−½, where the degrees D_U and D_I are W's row sums and column sums.

    The caller gives the column sums, since they run over the users of all blocks.
    """
    user_degrees = weights.row_sums()
    return weights.scaled(inverse_root(user_degrees), inverse_root(item_degrees))


def mark_heaviest(weights: Csr, max_entries: int) -> np.ndarray:
    """Return a mask of the `max_entries` largest entries of each row, or of all if that is 0.

    Ties go to the earlier entry, which in a sorted row is the smaller column.
    """
    is_kept = np.ones(len(weights.values), bool)
    if not max_entries:
        return is_kept
    long_rows = np.flatnonzero(np.diff(weights.indptr) > max_entries)
    for row in long_rows:
        start = weights.indptr[row]
        stop = weights.indptr[row + 1]
        heaviest_first = start + np.argsort(-weights.values[start:stop], kind="stable")
        is_kept[heaviest_first[max_entries:]] = False
    return is_kept


def keep_entries(matrix: Csr, kept: np.ndarray) -> Csr:
    """Return a matrix of the same shape, with only the entries that the mask `kept` marks."""
    if kept.all():
        return matrix
    # A row starts, in the result, at the number of kept entries that come before it.
    kept_before_each_entry = sparse.offsets(kept)
    indptr = kept_before_each_entry[matrix.indptr]
    return sparse.csr(indptr, matrix.indices[kept], matrix.values[kept], matrix.width)


@allocating_kernel
def values_at(matrix: Csr, rows: np.ndarray, pairs: Csr) -> np.ndarray:
    """Look up matrix[rows[r], c] for each entry (r, c) of `pairs`. A row or a column of −1 gives zero."""
    values = np.zeros(len(pairs.indices), np.float32)
    dense_row = np.zeros(matrix.width + 1, np.float32)  # The last cell is for column −1.
    for pair_row, row in enumerate(rows):
        if row < 0:
            continue
        for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
            dense_row[matrix.indices[entry]] = matrix.values[entry]
        for entry in range(pairs.indptr[pair_row], pairs.indptr[pair_row + 1]):
            values[entry] = dense_row[pairs.indices[entry]]
        for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
            dense_row[matrix.indices[entry]] = 0
    return values


def without_residue(matrix: Csr) -> Csr:
    """Drop the entries that are only rounding beside their row's largest, as where a subtraction cancels."""
    row_maxima = np.zeros(matrix.height, np.float32)
    row_maxima[matrix.has_entries] = np.maximum.reduceat(
        matrix.values, matrix.indptr[:-1][matrix.has_entries]
    )
    thresholds = np.repeat(_RESIDUE_RATIO * row_maxima, np.diff(matrix.indptr))
    return keep_entries(matrix, matrix.values > thresholds)
