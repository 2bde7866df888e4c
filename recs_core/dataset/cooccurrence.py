"""The graph G of items that share rows of a matrix W, computed on Spark. W's rows are users or baskets.

numerics/cooccurrence.py has the array code, and explains terms and product counts.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from recs_core import limits
from recs_core.numerics import sparse
from recs_core.numerics.cooccurrence import Terms, graph_rows, sample_terms, sampling_budgets
from recs_core.numerics.events import EventBlock
from recs_core.numerics.hash_sampling import hash_ids
from recs_core.numerics.matrix import keep_entries, mark_heaviest, normalised, without_residue
from recs_core.numerics.ranges import even_ranges
from recs_core.numerics.sparse import Csr
from recs_core.spark.blocks import RESULT_BYTES, Blocks
from recs_core.spark.broadcast import Broadcast
from recs_core.spark.totals import Totals

_ENTRIES_PER_ITEM_BLOCK = 25_000_000
_EXACT_PRODUCTS = 500_000_000  # A graph of up to so many products takes a few seconds, and is never sampled.
_BYTES_PER_ENTRY = 8
# The setting `seed` has no say in the sample, so that it does not reshuffle the similar items. This seed is
# unlike any that people set, so the sample is independent of those that `seed` does decide.
_SAMPLE_SEED = 0x9E3779B97F4A7C15


@dataclass(frozen=True)
class Interactions:
    """W in cached blocks of rows, with its totals by item."""

    blocks: Blocks[Csr]
    longest_row: int  # Only so many of a row's heaviest items link to each other in G, or all for 0.
    degrees: np.ndarray  # For each item, the sum of its column of W.
    rows: np.ndarray  # For each item, how many rows of W hold it.
    product_counts: np.ndarray  # For each item, the total length of those rows: the work for its row of G.
    hashes: Blocks[np.ndarray] | None  # The `user_hashes` of each row of W, if they were asked for.


def interactions(
    events: Blocks[EventBlock],
    item_count: int,
    matrix_of: Callable[[EventBlock], Csr],
    longest_row: int,
    hashes_of: Callable[[EventBlock], np.ndarray] | None = None,
) -> Interactions:
    """Cache W, of which `matrix_of` makes each block from its events, and sum W's totals by item.

    An item's totals are its degree, the number of W's rows that hold it, and its product count: the
    multiplications that its row of G = NᵀN takes. Only the `longest_row` heaviest items of a row of W will
    link to each other in G, or all for 0. `hashes_of` gives the `user_hashes` of a block's rows of W.
    """
    max_row_length = longest_row or item_count

    def with_item_totals(events: EventBlock) -> tuple[Csr, Totals, np.ndarray | None]:
        """Make a block of W, and its share of the totals as items × (degree, row count, product count).

        An item's product count is the number of multiplications that its row of G = NᵀN takes. The counts
        decide how that work is shared among tasks, and whether it is sampled.
        """
        weights = matrix_of(events)
        row_lengths = np.diff(weights.indptr)
        products_per_entry = np.repeat(row_lengths.clip(max=max_row_length), row_lengths)
        degrees = np.bincount(weights.indices, weights.values, weights.width)
        row_counts = np.bincount(weights.indices, minlength=weights.width)
        product_counts = np.bincount(weights.indices, products_per_entry, weights.width)
        totals = Totals.of(np.stack([degrees, row_counts, product_counts], axis=1, dtype=float))
        return weights, totals, hashes_of(events) if hashes_of else None

    blocks, totals, hashes = events.cache_parts("W by row", with_item_totals, part_count=3)
    degrees, row_counts, product_counts = totals.reduce((item_count, 3)).T.copy()
    return Interactions(
        blocks, longest_row, degrees, row_counts, product_counts, hashes if hashes_of else None
    )


def user_hashes(events: EventBlock) -> np.ndarray:
    """Return the number by which `cooccurrence_graph` samples each user, and tells the user from others."""
    return hash_ids(events.users, _SAMPLE_SEED)


class GraphUpdate(NamedTuple):
    """How an update sums a graph: from the earlier graph, and with terms that it may negate or leave out."""

    start: Csr  # items × items. It is added to the terms before the rows are cut.
    reweigh: Callable[[Csr], Csr]  # Changes a block's `Terms.coefficients`.


@dataclass(frozen=True)
class _TermsFromStart:
    """A range's terms, preceded by its rows of an earlier graph. It can be iterated many times."""

    start: Csr
    received: Iterable[Terms]

    def __iter__(self) -> Iterator[Terms]:
        return chain([Terms.adding(self.start)], self.received)


class _ItemPlan(NamedTuple):
    """What workers need to know of each item to sum its row of G."""

    degrees: np.ndarray
    budgets: np.ndarray  # The number of products to spend on the row.
    # As `sample_terms` takes them, with infinity for a row that is summed exactly. None if all rows are.
    sampling_rates: np.ndarray | None


def cooccurrence_graph(
    matrix: Interactions,
    neighbours: int,
    normalise: Callable[[Csr, np.ndarray], Csr] = normalised,
    min_users: int = 0,
    may_sample: bool = True,
    update: GraphUpdate | None = None,
) -> Csr:
    """Compute G = NᵀN, items × items, and keep the `neighbours` largest entries of each row, or all for 0.

    `normalise` makes a block of N from a block of W and the items' degrees. If the matrix has `hashes`, and
    with `may_sample`, a popular item's row in a large log is summed from a sample.

    With `min_users`, which needs the hashes, an entry is dropped unless the rows of so many distinct users
    hold both its items. A sample can only count too few.

    With `update`, the sum starts from `update.start`. That has no counts of users, so it must be empty if
    there is a `min_users`.

    Each task takes a range of items, and a row of N goes once to every range that it touches. With the ranges
    {0, 1} and {2, 3}, a row with the items {0, 1} goes to the first alone, and one with {1, 3} to both. A
    task can then sum its rows of G whole.
    """
    item_count = len(matrix.degrees)
    start = update.start if update else sparse.empty(item_count, item_count)
    assert min_users == 0 or len(start.values) == 0
    # An item's product count is the number of multiplications that its exact row of G takes. An item with
    # too few users can have no entry, so nothing is spent on it.
    matrix = replace(matrix, product_counts=np.where(matrix.rows >= min_users, matrix.product_counts, 0))
    if not matrix.product_counts.any():
        return start
    max_neighbours = min(neighbours or item_count, item_count)
    max_row_lengths = np.minimum(matrix.product_counts + np.diff(start.indptr), max_neighbours)
    limits.GRAPH_ENTRIES.check(
        max_row_lengths.sum(), f"With {neighbours} neighbours, the co-occurrence graph"
    )

    is_large = matrix.product_counts.sum() > _EXACT_PRODUCTS
    is_sampled = may_sample and matrix.hashes is not None and neighbours > 0 and is_large
    budgets = sampling_budgets(matrix.product_counts, matrix.rows) if is_sampled else matrix.product_counts
    sampling_rates = _sampling_rates(matrix, budgets) if is_sampled else None
    plan = matrix.blocks.broadcast(_ItemPlan(matrix.degrees, budgets, sampling_rates))
    terms = _terms(matrix, plan, normalise, update.reweigh if update else None, counts_users=min_users > 0)
    earlier_graph = matrix.blocks.broadcast(start) if len(start.values) > 0 else None

    def sum_range(items: slice, received: Iterable[Terms]) -> Csr:
        """Sum and cut this range of G's rows, from the parts of N that all blocks have sent for it."""
        row_budgets = plan.value.budgets[items]
        if earlier_graph is None:
            return graph_rows(received, row_budgets, item_count, neighbours, min_users)
        start_rows = earlier_graph.value.take(items)
        row_budgets = row_budgets + np.diff(start_rows.indptr)
        rows = graph_rows(_TermsFromStart(start_rows, received), row_budgets, item_count, neighbours)
        return without_residue(rows)

    item_ranges = _item_ranges(matrix, budgets, max_row_lengths)
    graph_blocks = terms.shuffle_by_range(item_ranges, Terms.for_items, sum_range)
    parts = graph_blocks.iterate(_BYTES_PER_ENTRY * max_row_lengths.sum())
    return terms.backend.stack_sparse(parts)


def _terms(
    matrix: Interactions,
    plan: Broadcast[_ItemPlan],
    normalise: Callable[[Csr, np.ndarray], Csr],
    reweigh: Callable[[Csr], Csr] | None,
    counts_users: bool,
) -> Blocks[Terms]:
    """Turn each block of W into its *terms* of G: N[u, i] · N[u, :] for each row u and item i.

    Only a row's `matrix.longest_row` heaviest items take part. If the graph `counts_users`, the terms keep
    the hash of each row's user.
    """
    longest_row = matrix.longest_row  # Workers get the function below, so it must not refer to `matrix`.

    def terms_of_block(weights: Csr, row_hashes: np.ndarray | None = None) -> Terms:
        degrees, budgets, sampling_rates = plan.value
        is_kept = mark_heaviest(weights, longest_row) & (budgets[weights.indices] > 0)
        rows = keep_entries(normalise(weights, degrees), is_kept)
        terms = Terms(coefficients=rows, user_rows=rows)
        if sampling_rates is not None:
            assert row_hashes is not None
            terms = sample_terms(rows, weights.values[is_kept], sampling_rates, row_hashes)
        if reweigh:
            terms = terms._replace(coefficients=reweigh(terms.coefficients))
        return terms._replace(hashes=row_hashes) if counts_users else terms

    needs_hashes = counts_users or plan.value.sampling_rates is not None
    if not needs_hashes:
        return matrix.blocks.map(terms_of_block)
    assert matrix.hashes is not None
    return matrix.blocks.zip_with(matrix.hashes, terms_of_block)


def _item_ranges(matrix: Interactions, budgets: np.ndarray, max_row_lengths: np.ndarray) -> list[slice]:
    """Cut the items into a range for each task, given each item's products and the length of its row of G.

    An item's *load* is the share of one task's capacity that its input and its result take. The total load
    decides the number of tasks, and the ranges balance products and load alike.

    `budgets` has the products, or multiplications, to spend on each item's row, and `product_counts` those of
    the exact row. `matrix.rows` counts the rows of W that hold each item.
    """
    sampled_entries = matrix.rows * budgets / np.maximum(matrix.product_counts, 1)
    input_loads = sampled_entries / _ENTRIES_PER_ITEM_BLOCK
    result_loads = _BYTES_PER_ENTRY * max_row_lengths / RESULT_BYTES
    loads = input_loads + result_loads
    costs = budgets / budgets.sum() + loads / loads.sum()
    # A load of 1 fills a task, so there are at least as many tasks as the total load asks for.
    return even_ranges(costs, matrix.blocks.block_count(loads.sum(), block_size=1))


def _sampling_rates(matrix: Interactions, budgets: np.ndarray) -> np.ndarray:
    """Return each item's budget over its degree, or infinity if the budget pays for all of its products.

    A budget is the number of products, or multiplications, to spend on the item's row of G. A user u is
    sampled for item i with the probability rate · W[u, i] / the length of u's row, which on average spends
    about the budget. Infinity keeps every user.
    """
    needs_sample = budgets < matrix.product_counts
    return np.where(needs_sample, budgets / np.maximum(matrix.degrees, 1e-30), np.inf)
