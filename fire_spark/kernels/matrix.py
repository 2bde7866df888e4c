"""Forms of a block's rows of W."""

import numpy as np

from recs_core.kernels import sparse
from recs_core.kernels.sparse import Csr, inverse_root


def normalised(weights: Csr, item_degrees: np.ndarray) -> Csr:
    """N = D_U^−½ W D_I^−½."""
    return weights.scaled(inverse_root(weights.row_sums()), inverse_root(item_degrees))


def heaviest(weights: Csr, most: int) -> np.ndarray:
    """Which entries are among their row's `most` largest (0: all). Ties go to the smaller column."""
    kept = np.ones(len(weights.values), bool)
    for row in np.flatnonzero(np.diff(weights.starts) > (most or np.inf)):
        start, stop = weights.starts[row : row + 2]
        kept[start + np.argsort(-weights.values[start:stop], kind="stable")[most:]] = False
    return kept


def only(matrix: Csr, kept: np.ndarray) -> Csr:
    """With these entries alone."""
    if kept.all():
        return matrix
    return sparse.csr(
        sparse.offsets(kept)[matrix.starts], matrix.columns[kept], matrix.values[kept], matrix.width
    )
