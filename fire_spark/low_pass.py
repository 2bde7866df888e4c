"""The steps that find V, the singular vectors of the low-pass filter."""

import numpy as np

from fire_spark.kernels.subspace import folded_in, gram_times, leading_directions, leading_rows
from recs_core.dataset.cooccurrence import Interactions
from recs_core.numerics import sparse
from recs_core.numerics.matrix import normalised
from recs_core.numerics.sparse import Csr
from recs_core.spark import spool
from recs_core.spark.blocks import Blocks

_SVD_ENTRIES = 5_000_000
_OVERSAMPLING = 32
_HEAVY_ITEMS = 100_000


def heavy_items(matrix: Interactions) -> np.ndarray:
    """Pick the items that V is found on. The others hardly move it, and would be most of every shuffle."""
    return np.sort(np.argsort(-matrix.degrees, kind="stable")[:_HEAVY_ITEMS])


def singular_vectors(
    matrix: Interactions,
    graph: Csr,
    heavy: np.ndarray,
    rank: int,
    passes: int,
    seed: int,
    start: np.ndarray | None,
) -> np.ndarray:
    """Find V by subspace iteration, from noise or from the heavy items' `start`. N may limit its rank."""
    blocks, basis = _large_blocks(matrix, heavy), _first_basis(len(heavy), rank, seed, start)
    for _ in range(passes):
        basis = leading_directions(_gram_times(blocks, basis))
    basis = np.ascontiguousarray(basis[:, :rank])
    if len(heavy) < graph.height and basis.size:
        folder, rows = blocks.backend.local_folder, folded_in(graph, heavy, basis, _squares(blocks, basis))
        basis = spool.concatenated(folder, leading_rows(spool.concatenated(folder, rows)))
    blocks.uncache()
    return basis.reshape(graph.height, basis.shape[1])


def _first_basis(count: int, rank: int, seed: int, start: np.ndarray | None) -> np.ndarray:
    basis = np.random.default_rng(seed).standard_normal((count, min(rank + _OVERSAMPLING, count)), np.float32)
    if start is not None:
        basis /= np.float32(np.sqrt(count))
        # A little noise stays, so that no column is empty if the items that it lived on are gone.
        basis[:, : start.shape[1]] = start + np.float32(0.01) * basis[:, : start.shape[1]]
    if count < 4 * basis.shape[1]:  # A tall one is nearly orthogonal.
        return leading_directions(basis)
    return basis


def _large_blocks(matrix: Interactions, heavy: np.ndarray) -> Blocks[Csr]:
    """Put N's heavy columns in few blocks, since each sends a whole items × rank matrix in every pass."""
    known = matrix.blocks.broadcast((matrix.degrees, heavy))

    def heavy_columns(weights: Csr) -> Csr:
        degrees, heavy = known.value
        block = normalised(weights, degrees)
        return block if len(heavy) == block.width else sparse.from_scipy(block.scipy()[:, heavy])

    blocks = matrix.blocks.map(heavy_columns)
    if (count := blocks.block_count(matrix.rows[heavy].sum(), _SVD_ENTRIES)) >= blocks.count:
        return blocks
    merged = blocks.numbered().shuffle(count, lambda x: [(x[0] % count, x[1])])
    return merged.map(sparse.stack).cache("N by user")


def _gram_times(blocks: Blocks[Csr], basis: np.ndarray) -> np.ndarray:
    broadcast = blocks.broadcast(basis)
    return blocks.map(lambda block: gram_times(block, broadcast.value)).sum(basis.shape, basis.itemsize)


def _squares(blocks: Blocks[Csr], basis: np.ndarray) -> np.ndarray:
    """Compute σ², as |N v|² of each column v."""
    broadcast = blocks.broadcast(basis)

    def of_block(block: Csr) -> np.ndarray:
        return np.einsum("ij,ij->j", gram_times(block, broadcast.value), broadcast.value, dtype=float)

    return blocks.map(of_block).sum(basis.shape[1:])
