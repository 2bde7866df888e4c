"""The array code of subspace iteration, which finds V by repeating Q ← orthonormalise(Nᵀ N Q).

Q, the *basis*, has a row for each item, and a column for each direction.
"""

from collections.abc import Iterator

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.compiled import allocating_kernel
from recs_core.numerics.prefetching import ROWS_AHEAD, prefetch_dense_row
from recs_core.numerics.ranges import chunks
from recs_core.numerics.sparse import Csr

_ROWS_AT_ONCE = 16_384
_NOISE_RATIO = 1e-5  # A direction this much weaker than the first is float32 rounding, not data.
_MIN_EIGENVALUE = 0.01


@allocating_kernel
def gram_times(matrix: Csr, basis: np.ndarray) -> np.ndarray:
    """Compute Nᵀ(N Q) for N = `matrix` and Q = `basis`. Only one row of N Q exists at a time.

    This is one block of users' part of a pass of subspace iteration, in which Q, items × columns, nears V.
    """
    rank = basis.shape[1]
    product = np.zeros_like(basis)
    projection = np.empty(rank, np.float32)  # One row of N Q.
    for row in range(len(matrix.indptr) - 1):
        projection[:] = 0
        for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
            coming_item = matrix.indices[min(entry + ROWS_AHEAD, len(matrix.indices) - 1)]
            prefetch_dense_row(basis, coming_item)
            prefetch_dense_row(product, coming_item)
            value = matrix.values[entry]
            basis_row = basis[matrix.indices[entry]]
            for column in range(rank):
                projection[column] += value * basis_row[column]
        for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
            value = matrix.values[entry]
            product_row = product[matrix.indices[entry]]
            for column in range(rank):
                product_row[column] += value * projection[column]
    return product


def orthonormalise(vectors: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of the span of the columns, with the strongest direction first."""
    return np.concatenate(list(orthonormalise_in_pieces(vectors)))


def orthonormalise_in_pieces(vectors: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the left singular vectors of A = `vectors`, some rows at a time, except any that are noise.

    They are A R / σ, where AᵀA = R σ² Rᵀ. So each row of the result comes from the same row of A alone. A QR
    decomposition would leave noise in the rows of rare items, and D_I^−½ would then magnify that noise.
    """
    pieces = chunks(len(vectors), _ROWS_AT_ONCE)
    column_count = vectors.shape[1]
    gram = np.zeros((column_count, column_count))
    for rows in pieces:
        in_float64 = vectors[rows].astype(float)
        gram += in_float64.T @ in_float64
    eigenvalues, eigenvectors = np.linalg.eigh(gram)  # In rising order.
    is_above_noise = eigenvalues > _NOISE_RATIO**2 * eigenvalues.max(initial=0)
    strongest_first = np.flatnonzero(is_above_noise)[::-1]
    transform = eigenvectors[:, strongest_first] / np.sqrt(eigenvalues[strongest_first])
    return ((vectors[rows] @ transform).astype(np.float32) for rows in pieces)


def extend_to_all_items(
    graph: Csr, frequent_items: np.ndarray, basis: np.ndarray, eigenvalues: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield every item's row of V, some rows at a time, given the `basis` with the rows of `frequent_items`.

    V = G V / σ², where σ² are the `eigenvalues`. So a rare item's row follows from the rows of its frequent
    neighbours in G. A rare item has few neighbours, so the cut of G has left its row nearly whole.

    The iteration that found `basis` left out the *rare* items, those with the smallest degrees.
    """
    basis_rows = np.full(graph.height, -1)  # Each item's row of `basis`, or −1 for a rare item.
    basis_rows[frequent_items] = np.arange(len(frequent_items))
    select_frequent = sparse.one_hot(basis_rows, len(frequent_items)).scipy()
    scaled_basis = basis / eigenvalues.astype(np.float32)
    scipy_graph = graph.scipy()
    for items in chunks(graph.height, _ROWS_AT_ONCE):
        vectors = scipy_graph[items] @ select_frequent @ scaled_basis
        is_frequent = basis_rows[items] >= 0
        vectors[is_frequent] = basis[basis_rows[items][is_frequent]]
        yield vectors


def estimated_eigenvalues(product: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Estimate σ² of each column of V = `basis`, from the `product` Nᵀ N Q that V was orthonormalised from.

    The product stretches each direction by its σ², and the largest σ² of a normalised matrix is 1.
    """
    stretches = np.linalg.norm(basis.T @ product, axis=1)
    return stretches / stretches.max(initial=np.finfo(np.float32).tiny)


def rows_from_graph(graph_rows: Csr, basis: np.ndarray, eigenvalues: np.ndarray) -> np.ndarray:
    """Compute some items' rows of V = G V / σ², from their rows of G and the `basis` V as it was.

    G has changed since V was found, and dividing by a tiny σ² would magnify the difference. So σ² has a
    floor, and no row gets longer than 1, as in any orthonormal basis.
    """
    rows = graph_rows.scipy() @ basis / np.maximum(eigenvalues, _MIN_EIGENVALUE)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1)
