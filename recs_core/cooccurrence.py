"""The graph of items that share rows of a matrix, whether those rows are users or baskets."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from recs_core import limits
from recs_core.data import Dataset
from recs_core.engine import RESULT_BYTES, Blocks
from recs_core.kernels import Csr, EventBlock, even_ranges, sparse
from recs_core.kernels.cooccurrence import graph_rows, touching
from recs_core.kernels.matrix import heaviest, normalised, only

_ENTRIES_PER_ITEM_BLOCK = 25_000_000


@dataclass(frozen=True)
class Interactions:
    """W in blocks of rows, with its totals by item."""

    blocks: Blocks[Csr]
    longest_row: int  # Only so many of a row's heaviest items link to each other, or all for 0.
    degrees: np.ndarray  # D_I
    rows: np.ndarray  # How many each item is in.
    reach: np.ndarray  # Per item, the entries of all those rows: the work of summing its row of G.


def interactions(data: Dataset, matrix_of: Callable[[EventBlock], Csr], longest_row: int) -> Interactions:
    most = longest_row or len(data.catalogue)

    def with_item_totals(events: EventBlock) -> tuple[Csr, np.ndarray]:
        weights = matrix_of(events)
        sizes = np.diff(weights.indptr)
        per_entry = (weights.values, np.ones(len(weights.values)), np.repeat(sizes.clip(max=most), sizes))
        totals = [np.bincount(weights.indices, x, weights.width) for x in per_entry]
        return weights, np.stack(totals, axis=1, dtype=float)

    blocks, totals = data.events.cache_each("W by row", with_item_totals, 2)
    degrees, rows, reach = totals.sum((len(data.catalogue), 3)).T.copy()
    return Interactions(blocks, longest_row, degrees, rows, reach)


def cooccurrence_graph(
    matrix: Interactions, neighbours: int, normalise: Callable[[Csr, np.ndarray], Csr] = normalised
) -> Csr:
    """Compute G = NᵀN, each row cut to its largest entries. `normalise` makes N of W and D_I.

    A row of N goes once to every block of items that it touches. With items {0, 1} and {2, 3} as blocks,
    the row {0, 1} goes to the first alone and {1, 3} to both. A block can then sum its rows of G whole.
    """
    count, longest_row = len(matrix.degrees), matrix.longest_row
    if not matrix.reach.any():
        return sparse.empty(count, count)
    row_sizes = np.minimum(matrix.reach, min(neighbours or count, count))
    limits.GRAPH_ENTRIES.check(row_sizes.sum(), f"With {neighbours} neighbours, the co-occurrence graph")
    load = matrix.rows / _ENTRIES_PER_ITEM_BLOCK + 8 * row_sizes / RESULT_BYTES
    work = matrix.reach / matrix.reach.sum() + load / load.sum()
    ranges = even_ranges(work, matrix.blocks.block_count(load.sum(), 1))
    degrees, reach = map(matrix.blocks.broadcast, (matrix.degrees, matrix.reach))

    def to_item_blocks(weights: Csr) -> Iterator[tuple[int, Csr]]:
        rows = only(normalise(weights, degrees.value), heaviest(weights, longest_row))
        return enumerate(touching(rows, items) for items in ranges)

    def rows_of(received: tuple[int, Iterable[Csr]]) -> Csr:
        return graph_rows(received[1], ranges[received[0]], reach.value, neighbours)

    item_blocks = matrix.blocks.shuffle(len(ranges), to_item_blocks).numbered()
    return sparse.stack(item_blocks.map(rows_of).collect(8 * row_sizes.sum()))
