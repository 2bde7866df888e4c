"""The graph of items that share rows of a matrix, whether those rows are users or baskets."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from recs_core import limits
from recs_core.dataset.dataset import Dataset
from recs_core.numerics import sparse
from recs_core.numerics.cooccurrence import Terms, budgets_of, graph_rows, sampled
from recs_core.numerics.events import EventBlock
from recs_core.numerics.matrix import keep_entries, mark_heaviest, normalised
from recs_core.numerics.ranges import even_ranges
from recs_core.numerics.sparse import Csr
from recs_core.spark import spool
from recs_core.spark.blocks import RESULT_BYTES, Blocks
from recs_core.spark.totals import Totals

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
    hashes: Blocks[np.ndarray] | None = None,
) -> Csr:
    """Compute G = NᵀN, each row cut to its largest entries. `normalise` makes N of W and D_I.

    A row of N goes once to every block of items that it touches. With items {0, 1} and {2, 3} as blocks,
    the row {0, 1} goes to the first alone and {1, 3} to both. A block can then sum its rows of G whole.
    Given `hashes` for the rows, a large log's popular items get a sample of theirs.
    """
    count, longest_row = len(matrix.degrees), matrix.longest_row
    if not matrix.reach.any():
        return sparse.empty(count, count)
    row_sizes = np.minimum(matrix.reach, min(neighbours or count, count))
    limits.GRAPH_ENTRIES.check(row_sizes.sum(), f"With {neighbours} neighbours, the co-occurrence graph")
    hashes = hashes if neighbours and matrix.reach.sum() > _EXACT_PRODUCTS else None
    budgets = budgets_of(matrix.reach, matrix.rows) if hashes else matrix.reach
    rows = matrix.rows * budgets / np.maximum(matrix.reach, 1)
    load = rows / _ENTRIES_PER_ITEM_BLOCK + 8 * row_sizes / RESULT_BYTES
    work = budgets / budgets.sum() + load / load.sum()
    ranges = even_ranges(work, matrix.blocks.block_count(load.sum(), 1))
    rates = np.where(budgets < matrix.reach, budgets / np.maximum(matrix.degrees, 1e-30), np.inf)
    known = matrix.blocks.broadcast((matrix.degrees, budgets, rates))

    def terms_of(weights: Csr, row_hashes: np.ndarray | None = None) -> Terms:
        degrees, _, rates = known.value
        is_kept = mark_heaviest(weights, longest_row)
        rows = keep_entries(normalise(weights, degrees), is_kept)
        if row_hashes is None:
            return Terms(rows, rows)
        return sampled(rows, weights.values[is_kept], rates, row_hashes)

    def rows_of_range(items: slice, received: Iterable[Terms]) -> Csr:
        _, budgets, _ = known.value
        return graph_rows(received, budgets[items], count, neighbours)

    blocks = matrix.blocks.zip_with(hashes, terms_of) if hashes else matrix.blocks.map(terms_of)
    parts = blocks.shuffle_by_range(ranges, Terms.of, rows_of_range).each(8 * row_sizes.sum())
    return spool.stacked(blocks.backend.local_folder, parts)
