"""The two halves of a pass of subspace iteration, and the rows of the items that it leaves out."""

from collections.abc import Iterator

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.compiled import allocating_kernel
from recs_core.numerics.ranges import chunks
from recs_core.numerics.sparse import Csr

_ROWS_AT_ONCE = 16_384
_NOISE = 1e-5  # A direction this much weaker than the first is float32 rounding, not data.


@allocating_kernel
def gram_times(matrix: Csr, basis: np.ndarray) -> np.ndarray:
    """Compute Nᵀ(N Q), a row of N at a time."""
    product = np.zeros_like(basis)
    projected = np.empty(basis.shape[1], np.float32)
    for row in range(len(matrix.indptr) - 1):
        projected[:] = 0
        for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
            value, source = matrix.values[entry], basis[matrix.indices[entry]]
            for k in range(len(projected)):
                projected[k] += value * source[k]
        for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
            value, target = matrix.values[entry], product[matrix.indices[entry]]
            for k in range(len(projected)):
                target[k] += value * projected[k]
    return product


def leading_directions(vectors: np.ndarray) -> np.ndarray:
    """Find an orthonormal basis of the columns' span, strongest first.

    Each row of the result is a multiple of its own row alone. A QR would leave noise in the rows of faint
    items, and D_I^−½ would then magnify it.
    """
    return np.concatenate(list(leading_rows(vectors)))


def leading_rows(vectors: np.ndarray) -> Iterator[np.ndarray]:
    """Yield `leading_directions`, some rows at a time."""
    pieces = chunks(len(vectors), _ROWS_AT_ONCE)
    gram = np.zeros((vectors.shape[1], vectors.shape[1]))
    for rows in pieces:
        exact = vectors[rows].astype(float)
        gram += exact.T @ exact
    squares, rotation = np.linalg.eigh(gram)
    real = np.flatnonzero(squares > _NOISE**2 * squares.max(initial=0))[::-1]
    mixing = rotation[:, real] / np.sqrt(squares[real])
    return ((vectors[rows] @ mixing).astype(np.float32) for rows in pieces)


def folded_in(graph: Csr, heavy: np.ndarray, basis: np.ndarray, squares: np.ndarray) -> Iterator[np.ndarray]:
    """Yield every item's row of V, from those of the heavy items and the squared singular values.

    Since V = G V / σ², a rare item's row follows from its heavy neighbours'. Its row of G is nearly whole.
    """
    places, whole = np.full(graph.height, -1), graph.scipy()
    places[heavy] = np.arange(len(heavy))
    to_heavy, lowered = sparse.one_hot(places, len(heavy)).scipy(), basis / squares.astype(np.float32)
    for rows in chunks(graph.height, _ROWS_AT_ONCE):
        vectors, is_heavy = whole[rows] @ to_heavy @ lowered, places[rows] >= 0
        vectors[is_heavy] = basis[places[rows][is_heavy]]
        yield vectors
