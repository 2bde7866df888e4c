"""The Spark steps that find V, the leading right singular vectors of N, for the low-pass filter."""

from typing import NamedTuple

import numpy as np

from fire_spark.kernels.subspace import (
    estimated_eigenvalues,
    extend_to_all_items,
    gram_times,
    orthonormalise,
    orthonormalise_in_pieces,
)
from recs_core.dataset.cooccurrence import Interactions
from recs_core.numerics import sparse
from recs_core.numerics.matrix import normalised
from recs_core.numerics.sparse import Csr
from recs_core.spark.blocks import Blocks

_MAX_FREQUENT_ITEMS = 100_000
_ENTRIES_PER_BLOCK = 5_000_000
_EXTRA_COLUMNS = 32  # The iteration carries more columns than are wanted, so that the wanted converge sooner.


class LowPass(NamedTuple):
    """The leading right singular vectors of N."""

    basis: np.ndarray  # V, items × rank
    eigenvalues: np.ndarray  # σ² of each column of V, from which an update derives a new item's row.


def most_frequent_items(matrix: Interactions) -> np.ndarray:
    """Return the sorted indices of the items with the largest degrees, on which V is found.

    The other, *rare* items hardly change V, and their rows would be most of every shuffle.
    """
    by_falling_degree = np.argsort(-matrix.degrees, kind="stable")
    return np.sort(by_falling_degree[:_MAX_FREQUENT_ITEMS])


def singular_vectors(
    matrix: Interactions,
    graph: Csr,
    frequent_items: np.ndarray,
    rank: int,
    passes: int,
    seed: int,
    earlier_basis: np.ndarray | None,
) -> LowPass:
    """Compute V and σ² by subspace iteration: each pass replaces Q by an orthonormal basis of Nᵀ N Q.

    Q has rows only for `frequent_items`, and starts from `earlier_basis` or else from noise. The other items
    get their rows from the `graph` G. V has fewer than `rank` columns if N's own rank is lower.

    `matrix` is W with its degrees. V is the basis of the low-pass term of a score.
    """
    blocks = _normalised_blocks(matrix, frequent_items)
    basis = _initial_basis(len(frequent_items), rank, seed, earlier_basis)
    for _ in range(passes):
        product = _summed_gram_times(blocks, basis)
        basis = orthonormalise(product)
    # Q has extra columns, which only speed up the convergence. The strongest directions come first.
    basis = np.ascontiguousarray(basis[:, :rank])
    eigenvalues = estimated_eigenvalues(product, basis)

    item_count = graph.height
    has_rare_items = len(frequent_items) < item_count
    if has_rare_items and basis.size > 0:
        exact_eigenvalues = _squared_singular_values(blocks, basis)
        # With all items, V may be too large for the driver's memory, and so is stacked on its disk.
        extended = blocks.stack(extend_to_all_items(graph, frequent_items, basis, exact_eigenvalues))
        basis = blocks.stack(orthonormalise_in_pieces(extended))
        # Orthonormalising has mixed the directions, and each new one gets the mean σ² of its parts.
        mixture = (basis.T @ extended) ** 2
        eigenvalues = mixture @ exact_eigenvalues / mixture.sum(axis=1)

    blocks.uncache()
    # A basis without columns gets its rows only here.
    return LowPass(basis.reshape(item_count, basis.shape[1]), eigenvalues.astype(np.float32))


def _initial_basis(item_count: int, rank: int, seed: int, earlier_basis: np.ndarray | None) -> np.ndarray:
    """Return the first Q of the iteration: Gaussian noise, with any earlier V in its first columns."""
    column_count = min(rank + _EXTRA_COLUMNS, item_count)
    basis = np.random.default_rng(seed).standard_normal((item_count, column_count), np.float32)
    if earlier_basis is not None:
        # The columns get a length of about 1, as the earlier V's have.
        basis /= np.float32(np.sqrt(item_count))
        # A little noise stays, so that no column is all zeros if the items with its entries are gone.
        reused = slice(0, earlier_basis.shape[1])
        basis[:, reused] = earlier_basis + np.float32(0.01) * basis[:, reused]
    is_nearly_orthogonal = item_count >= 4 * column_count  # Long random columns are.
    return basis if is_nearly_orthogonal else orthonormalise(basis)


def _normalised_blocks(matrix: Interactions, frequent_items: np.ndarray) -> Blocks[Csr]:
    """Compute N's columns of the frequent items, in few blocks of users.

    Blocks are merged because each one sends a whole items × rank matrix in every pass.

    `matrix` is W with its degrees. `frequent_items` are the items on which V is found.
    """
    broadcast = matrix.blocks.broadcast((matrix.degrees, frequent_items))

    def frequent_columns(weights: Csr) -> Csr:
        degrees, columns = broadcast.value
        block = normalised(weights, degrees)
        if len(columns) == block.width:
            return block
        return sparse.from_scipy(block.scipy()[:, columns])

    blocks = matrix.blocks.map(frequent_columns)
    # `matrix.rows` counts, for each item, the rows of W that hold it.
    entry_count = matrix.rows[frequent_items].sum()
    merged_count = blocks.block_count(entry_count, _ENTRIES_PER_BLOCK)
    if merged_count >= blocks.count:
        return blocks

    def send_to_merged_block(numbered: tuple[int, Csr]) -> list[tuple[int, Csr]]:
        number, block = numbered
        return [(number % merged_count, block)]

    received = blocks.numbered().shuffle(merged_count, send_to_merged_block)
    return received.map(sparse.stack).cache("N by user")


def _summed_gram_times(blocks: Blocks[Csr], basis: np.ndarray) -> np.ndarray:
    """Compute Nᵀ N Q for Q = `basis`, as a sum over N's blocks of users."""
    broadcast = blocks.broadcast(basis)
    products = blocks.map(lambda block: gram_times(block, broadcast.value))
    return products.sum(basis.shape, basis.itemsize)


def _squared_singular_values(blocks: Blocks[Csr], basis: np.ndarray) -> np.ndarray:
    """Compute σ² = vᵀ Nᵀ N v for each column v of `basis`, as a sum over N's blocks of users."""
    broadcast = blocks.broadcast(basis)

    def block_sums(block: Csr) -> np.ndarray:
        return np.einsum("ij,ij->j", gram_times(block, broadcast.value), broadcast.value, dtype=float)

    return blocks.map(block_sums).sum(basis.shape[1:])
