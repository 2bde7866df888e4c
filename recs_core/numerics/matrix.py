"""Forms of a block's rows of W."""

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.sparse import Csr, inverse_root


def normalised(weights: Csr, item_degrees: np.ndarray) -> Csr:
    """Compute N = D_U^−½ W D_I^−½."""
    return weights.scaled(inverse_root(weights.row_sums()), inverse_root(item_degrees))


def mark_heaviest(weights: Csr, most: int) -> np.ndarray:
    """Mark the `most` largest entries of each row, or all for 0. Ties go to the smaller column."""
    kept = np.ones(len(weights.values), bool)
    for row in np.flatnonzero(np.diff(weights.indptr) > (most or np.inf)):
        start, stop = weights.indptr[row : row + 2]
        kept[start + np.argsort(-weights.values[start:stop], kind="stable")[most:]] = False
    return kept


def keep_entries(matrix: Csr, kept: np.ndarray) -> Csr:
    """Keep only the marked entries."""
    if kept.all():
        return matrix
    return sparse.csr(
        sparse.offsets(kept)[matrix.indptr], matrix.indices[kept], matrix.values[kept], matrix.width
    )
