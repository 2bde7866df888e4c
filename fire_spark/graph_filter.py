"""The steps that make the graph filter: W, its co-occurrence graph G and its singular vectors V."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from fire_spark.kernels.cooccurrence import graph_rows, touching
from fire_spark.kernels.subspace import gram_times, leading_directions
from fire_spark.settings import FireSettings
from recs_core import limits
from recs_core.data import Dataset
from recs_core.engine import RESULT_BYTES, Blocks
from recs_core.kernels import Csr, EventBlock, decayed_matrix, even_ranges, sparse
from recs_core.kernels.matrix import heaviest, normalised, only

_ENTRIES_PER_ITEM_BLOCK, _SVD_ENTRIES = 25_000_000, 5_000_000
_OVERSAMPLING = 32


@dataclass(frozen=True)
class Interactions:
    """W in blocks of users, with its totals by item."""

    blocks: Blocks[Csr]
    degrees: np.ndarray  # D_I
    users: np.ndarray  # How many each item has.
    reach: np.ndarray  # Per item, the entries of all its users: the work of summing its row of G.


def interactions(data: Dataset, fire: FireSettings) -> Interactions:
    most = fire.max_user_items or len(data.catalogue)

    def with_item_totals(events: EventBlock) -> tuple[Csr, np.ndarray]:
        weights = decayed_matrix(events, fire.half_life_days, fire.decay)
        sizes = np.diff(weights.indptr)
        per_entry = (weights.values, np.ones(len(weights.values)), np.repeat(sizes.clip(max=most), sizes))
        totals = [np.bincount(weights.indices, x, weights.width) for x in per_entry]
        return weights, np.stack(totals, axis=1, dtype=float)

    blocks, totals = data.events.cache_each("W by user", with_item_totals, 2)
    degrees, users, reach = totals.sum((len(data.catalogue), 3)).T.copy()
    return Interactions(blocks, degrees, users, reach)


def cooccurrence_graph(
    matrix: Interactions,
    neighbours: int,
    max_user_items: int,
    normalise: Callable[[Csr, np.ndarray], Csr] = normalised,
) -> Csr:
    """Compute G = NᵀN, each row cut to its largest entries. `normalise` makes N of W and D_I.

    A user's row goes once to every block of items that it touches. With items {0, 1} and {2, 3} as blocks,
    the row {0, 1} goes to the first alone and {1, 3} to both. A block can then sum its rows of G whole.
    """
    count = len(matrix.degrees)
    row_sizes = np.minimum(matrix.reach, min(neighbours or count, count))
    limits.GRAPH_ENTRIES.check(row_sizes.sum(), "With this fire.neighbours, the co-occurrence graph")
    load = matrix.users / _ENTRIES_PER_ITEM_BLOCK + 8 * row_sizes / RESULT_BYTES
    work = matrix.reach / matrix.reach.sum() + load / load.sum()
    ranges = even_ranges(work, matrix.blocks.block_count(load.sum(), 1))
    degrees, reach = map(matrix.blocks.broadcast, (matrix.degrees, matrix.reach))

    def to_item_blocks(weights: Csr) -> Iterator[tuple[int, Csr]]:
        rows = only(normalise(weights, degrees.value), heaviest(weights, max_user_items))
        return enumerate(touching(rows, items) for items in ranges)

    def rows_of(received: tuple[int, Iterable[Csr]]) -> Csr:
        return graph_rows(received[1], ranges[received[0]], reach.value, neighbours)

    item_blocks = matrix.blocks.shuffle(len(ranges), to_item_blocks).numbered()
    return sparse.stack(item_blocks.map(rows_of).collect(8 * row_sizes.sum()))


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
    count = matrix.blocks.block_count(matrix.users.sum(), _SVD_ENTRIES)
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
