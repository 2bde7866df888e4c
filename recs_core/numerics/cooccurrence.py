"""Computing a range of rows of G = NᵀN, in memory that does not grow with the number of users.

N is users × items, so item i's row of G is the sum of N[u, i] · N[u, :] over the item's users u. Each summand
is a *term*, and costs one product for each entry of the user's row. An item's *product count* is the cost of
all of its terms.

If the terms fit in memory, each row of G is summed and cut in turn. Otherwise a few rows of G are held as a
dense matrix, and the terms are added to it in batches.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.matrix import keep_entries
from recs_core.numerics.products import add_product, cut_product
from recs_core.numerics.ranges import batches, bounded_ranges
from recs_core.numerics.sparse import Csr
from recs_core.numerics.support import NO_SUPPORT_NEEDED, Support, add_user_counts

_MAX_ENTRIES_IN_MEMORY = 10_000_000  # Of the users' rows of N.
_MAX_DENSE_CELLS = 40_000_000  # Of the rows of G that are held as a dense matrix.
_ENOUGH_ENTRIES = 3000  # A row of G with no more products than this is never sampled.
_MIN_SAMPLED_USERS = 30  # For one row of G.


class Terms(NamedTuple):
    """Some users' part of G, which is coefficientsᵀ · user_rows. Both matrices have a row for each user."""

    coefficients: Csr  # N[u, i], with a column for each row of G. In a sample, fewer and larger.
    user_rows: Csr  # N[u, :]
    hashes: np.ndarray | None = None  # Of each row's user, if the users behind an entry are to be counted.

    @staticmethod
    def adding(rows: Csr) -> "Terms":
        """Return terms that add up to these rows of a graph, so that a sum of terms can start from them."""
        return Terms(coefficients=sparse.one_hot(np.arange(rows.height), rows.height), user_rows=rows)

    def for_items(self, items: slice) -> "Terms":
        """Return the terms of these items' rows of G, without the users who have none of the items.

        A term is one user's share of item i's row: `coefficients[u, i]` · `user_rows[u]`. The result is all
        that a task needs to sum this range of G's rows.
        """
        coefficients = self.coefficients.between(items)
        users = np.flatnonzero(coefficients.has_entries)
        hashes = None if self.hashes is None else self.hashes[users]
        return Terms(coefficients.take(users), self.user_rows.take(users), hashes)


def sampling_budgets(product_counts: np.ndarray, user_counts: np.ndarray) -> np.ndarray:
    """Return how many products to spend on each item's row of G, given how many the exact row takes.

    A budget grows with the square root of the exact count, but pays for at least `_MIN_SAMPLED_USERS` of the
    item's users.

    A product is one multiplication, and `user_counts` has each item's number of users. A row with at most
    `_ENOUGH_ENTRIES` products gets them all. Any row with a smaller budget is summed from a sample of users.
    """
    by_square_root = np.sqrt(_ENOUGH_ENTRIES * product_counts)
    for_min_users = _MIN_SAMPLED_USERS * product_counts / np.maximum(user_counts, 1)
    return np.minimum(product_counts, np.maximum(by_square_root, for_min_users))


def sample_terms(user_rows: Csr, weights: np.ndarray, rates: np.ndarray, hashes: np.ndarray) -> Terms:
    """Return a sample of the terms of these rows of N, weighted so that G = NᵀN is unbiased.

    The *term* of user u and item i is N[u, i] · N[u, :], the user's share of the item's row of G. It is kept
    with the probability rates[i] · W[u, i] / the length of u's row, and is divided by that probability. This
    favours the users who add much and cost little. The result has the kept and divided N[u, i], and N whole.

    weights: W at each entry of `user_rows`.

    rates: For each item, the multiplications to spend on its row over its degree, or infinity for all terms.

    hashes: A random number in [0, 1) for each user.
    """
    entry_users = user_rows.rows
    row_lengths = np.diff(user_rows.indptr)
    positive_weights = np.maximum(weights, 1e-30)  # An infinite rate times zero would be NaN.
    probabilities = np.minimum(rates[user_rows.indices] * positive_weights / row_lengths[entry_users], 1)
    is_kept = hashes[entry_users] < probabilities
    kept = keep_entries(user_rows, is_kept)
    coefficients = kept.with_values(kept.values / probabilities[is_kept])
    return Terms(coefficients, user_rows)


def graph_rows(
    blocks: Iterable[Terms], product_counts: np.ndarray, width: int, keep: int, min_users: int = 0
) -> Csr:
    """Sum some items' rows of G = NᵀN, which are `width` wide, and keep the `keep` largest entries of each.

    A *term* is N[u, i] · N[u, :], one user's share of one row. Each of `blocks` has some users' terms, and
    `blocks` is iterated many times. `product_counts` has the multiplications that each row takes, which also
    bound the entries of N that the row needs in memory. A `keep` of 0 keeps all entries.

    With `min_users`, only entries with so many distinct users are kept, and the terms must have `hashes`.
    """
    if sum(_entry_count(block) for block in blocks) <= _MAX_ENTRIES_IN_MEMORY:
        return _sum_in_memory(blocks, keep, min_users)
    parts = []
    # The terms are too many to hold at once. Take the items in ranges whose terms fit in memory, or else
    # whose rows of G fit in a dense matrix.
    max_dense_rows = _MAX_DENSE_CELLS // width
    for items in bounded_ranges(product_counts, _MAX_ENTRIES_IN_MEMORY, max_dense_rows):
        # Only the terms of this range's rows.
        terms = (block.for_items(items) for block in blocks)
        if product_counts[items].sum() <= _MAX_ENTRIES_IN_MEMORY:
            parts.append(_sum_in_memory(terms, keep, min_users))
        else:
            parts.append(_sum_in_batches(terms, items.stop - items.start, width, keep, min_users))
    return sparse.stack(parts)


def _sum_in_memory(blocks: Iterable[Terms], keep: int, min_users: int) -> Csr:
    """Compute rows of G = NᵀN as one sparse product, and keep the `keep` largest entries of each.

    Each of `blocks` has some users' rows of N, and their entries for the wanted items. All are held at once.
    Pairs that fewer than `min_users` users share are dropped.
    """
    left, right, support = _operands(blocks, min_users)
    return cut_product(left, right, keep, support=support)


def _sum_in_batches(blocks: Iterable[Terms], height: int, width: int, keep: int, min_users: int) -> Csr:
    """Compute `height` rows of G = NᵀN in a dense matrix, and keep the `keep` largest entries of each.

    Each of `blocks` has some users' rows of N, and their entries for the wanted items. Only a few blocks are
    in memory at a time, so this suits items with very many users. A row spans all `width` items, and its
    pairs that fewer than `min_users` users share are dropped.
    """
    total = np.zeros((height, width), np.float32)
    # All of a user's rows are in one block, so the batches' counts of distinct users add up. A count stops
    # at `min_users`, so it fits in a byte.
    user_counts = np.zeros((height, width), np.uint8)

    def add_batch(batch: Iterable[Terms]) -> None:
        """Add some blocks' terms. The operands are freed on return, before the next batch is read."""
        # Nᵀ for the wanted items, N, and the user of each of N's rows.
        left, right, support = _operands(batch, min_users)
        add_product(left, right, total)
        if min_users > 0:
            add_user_counts(left, right, support, user_counts)

    for batch in batches(blocks, _entry_count, _MAX_ENTRIES_IN_MEMORY // 2):
        add_batch(batch)
    if min_users > 0:
        total[user_counts < min_users] = 0
    # The product of these two empty matrices is zero, so only `total` is cut.
    return cut_product(sparse.empty(height, 0), sparse.empty(0, width), keep, dense=lambda rows: total[rows])


def _operands(blocks: Iterable[Terms], min_users: int) -> tuple[Csr, Csr, Support]:
    """Stack the blocks' users, and return the two matrices whose product is some items' rows of G = NᵀN.

    The left is those items × users, from N's columns for them. The right is users × all items, from N's rows.
    The third result has the right's users, if entries need `min_users` of them.
    """
    coefficient_blocks, user_row_blocks, hash_blocks = zip(*blocks, strict=True)
    support = Support(min_users, np.concatenate(hash_blocks)) if min_users > 0 else NO_SUPPORT_NEEDED
    coefficients = sparse.stack(coefficient_blocks)
    user_rows = sparse.stack(user_row_blocks)
    del coefficient_blocks, user_row_blocks  # The transpose needs the memory.
    return coefficients.transposed(), user_rows, support


def _entry_count(terms: Terms) -> int:
    """Count the entries in these users' rows of N, as a measure of the memory that they take."""
    return len(terms.user_rows.values)
