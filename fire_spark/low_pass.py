"""The steps that find V, the singular vectors of the low-pass filter."""

import numpy as np

from fire_spark.kernels.subspace import gram_times, leading_directions
from recs_core.cooccurrence import Interactions
from recs_core.engine import Blocks
from recs_core.kernels import Csr, sparse
from recs_core.kernels.matrix import normalised

_SVD_ENTRIES = 5_000_000
_OVERSAMPLING = 32


def singular_vectors(
    matrix: Interactions, rank: int, passes: int, seed: int, start: np.ndarray | None
) -> np.ndarray:
    """Find V by subspace iteration, from `start` or from noise. It has fewer columns than `rank` if N has."""
    count = len(matrix.degrees)
    basis = np.random.default_rng(seed).standard_normal((count, min(rank + _OVERSAMPLING, count)), np.float32)
    if start is not None:
        basis /= np.float32(np.sqrt(count))
        # A little noise stays, so that no column is empty if the items that it lived on are gone.
        basis[:, : start.shape[1]] = start + np.float32(0.01) * basis[:, : start.shape[1]]
    if count < 4 * basis.shape[1]:  # A tall one is nearly orthogonal.
        basis = leading_directions(basis)
    blocks = _large_blocks(matrix)
    for _ in range(passes):
        basis = leading_directions(_gram_times(blocks, basis))
    blocks.uncache()
    return np.ascontiguousarray(basis[:, :rank])


def _large_blocks(matrix: Interactions) -> Blocks[Csr]:
    """Put N in few blocks, since each sends a whole items × rank matrix in every pass."""
    degrees = matrix.blocks.broadcast(matrix.degrees)
    count = matrix.blocks.block_count(matrix.rows.sum(), _SVD_ENTRIES)
    blocks = matrix.blocks.map(lambda weights: normalised(weights, degrees.value))
    if count >= blocks.count:
        return blocks
    return (
        blocks.numbered()
        .shuffle(count, lambda x: [(x[0] % count, x[1])])
        .map(sparse.stack)
        .cache("N by user")
    )


def _gram_times(blocks: Blocks[Csr], basis: np.ndarray) -> np.ndarray:
    broadcast = blocks.broadcast(basis)
    return blocks.map(lambda block: gram_times(block, broadcast.value)).sum(basis.shape, basis.itemsize)
