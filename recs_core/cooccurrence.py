"""The graph of items that share rows of a matrix, whether those rows are users or baskets."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from recs_core import limits
from recs_core.data import Dataset
from recs_core.engine import RESULT_BYTES, Blocks, Totals, spool
from recs_core.kernels import Csr, EventBlock, even_ranges, sparse
from recs_core.kernels.cooccurrence import Terms, budgets_of, graph_rows, sampled
from recs_core.kernels.matrix import heaviest, normalised, only

_ENTRIES_PER_ITEM_BLOCK = 25_000_000
_EXACT_PRODUCTS = 500_000_000  # So many take a few seconds.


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

    def with_item_totals(events: EventBlock) -> tuple[Csr, Totals]:
        weights = matrix_of(events)
        sizes = np.diff(weights.indptr)
        per_entry = (weights.values, np.ones(len(weights.values)), np.repeat(sizes.clip(max=most), sizes))
        totals = [np.bincount(weights.indices, x, weights.width) for x in per_entry]
        return weights, Totals.of(np.stack(totals, axis=1, dtype=float))

    blocks, totals = data.events.cache_each("W by row", with_item_totals, 2)
    degrees, rows, reach = totals.reduce((len(data.catalogue), 3)).T.copy()
    return Interactions(blocks, longest_row, degrees, rows, reach)


def cooccurrence_graph(
    matrix: Interactions,
    neighbours: int,
    normalise: Callable[[Csr, np.ndarray], Csr] = normalised,
    draws: Blocks[np.ndarray] | None = None,
) -> Csr:
    """Compute G = NᵀN, each row cut to its largest entries. `normalise` makes N of W and D_I.

    A row of N goes once to every block of items that it touches. With items {0, 1} and {2, 3} as blocks,
    the row {0, 1} goes to the first alone and {1, 3} to both. A block can then sum its rows of G whole.
    Given `draws` for the rows, a large log's popular items get a sample of theirs.
    """
    count, longest_row = len(matrix.degrees), matrix.longest_row
    if not matrix.reach.any():
        return sparse.empty(count, count)
    row_sizes = np.minimum(matrix.reach, min(neighbours or count, count))
    limits.GRAPH_ENTRIES.check(row_sizes.sum(), f"With {neighbours} neighbours, the co-occurrence graph")
    draws = draws if neighbours and matrix.reach.sum() > _EXACT_PRODUCTS else None
    budgets = budgets_of(matrix.reach, matrix.rows) if draws else matrix.reach
    rows = matrix.rows * budgets / np.maximum(matrix.reach, 1)
    load = rows / _ENTRIES_PER_ITEM_BLOCK + 8 * row_sizes / RESULT_BYTES
    work = budgets / budgets.sum() + load / load.sum()
    ranges = even_ranges(work, matrix.blocks.block_count(load.sum(), 1))
    rates = np.where(budgets < matrix.reach, budgets / np.maximum(matrix.degrees, 1e-30), np.inf)
    known = matrix.blocks.broadcast((matrix.degrees, budgets, rates))

    def to_item_blocks(block: tuple[Csr, np.ndarray | None]) -> Iterator[tuple[int, Terms]]:
        (weights, drawn), (degrees, _, rates) = block, known.value
        is_kept = heaviest(weights, longest_row)
        rows = only(normalise(weights, degrees), is_kept)
        terms = Terms(rows, rows) if drawn is None else sampled(rows, weights.values[is_kept], rates, drawn)
        return enumerate(map(terms.of, ranges))

    def rows_of(received: tuple[int, Iterable[Terms]]) -> Csr:
        return graph_rows(received[1], known.value[1][ranges[received[0]]], count, neighbours)

    blocks: Blocks = matrix.blocks.zip(draws) if draws else matrix.blocks.map(lambda x: (x, None))
    parts = blocks.shuffle(len(ranges), to_item_blocks).numbered().map(rows_of).each(8 * row_sizes.sum())
    return spool.stacked(blocks.backend.local_folder, parts)
