"""Some rows of G = NᵀN from the rows of N that touch them, in memory that does not grow with the users.

If those rows of N are few, they are held, and each row of G is summed and cut in turn. Otherwise a few rows
of G are held whole, and the rows of N pass by in batches.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.matrix import keep_entries
from recs_core.numerics.products import add_product, cut_product
from recs_core.numerics.ranges import batches, bounded_ranges
from recs_core.numerics.sparse import Csr

_HELD_ENTRIES, _HELD_CELLS = 10_000_000, 40_000_000
_ENOUGH_ENTRIES, _FEWEST_USERS = 3000, 30  # For one row of G.


class Terms(NamedTuple):
    """Some users' part of G, which is factorsᵀ · rows. Unless they are sampled, both are those users' N."""

    factors: Csr
    rows: Csr

    def of(self, items: slice) -> "Terms":
        """Keep what adds to these rows of G."""
        factors = self.factors.between(items)
        users = np.flatnonzero(factors.filled)
        return Terms(factors.take(users), self.rows.take(users))


def budgets_of(reach: np.ndarray, users: np.ndarray) -> np.ndarray:
    """Say how many entries of its users' rows each row of G is summed from, of the `reach` that it has."""
    enough = np.maximum(np.sqrt(_ENOUGH_ENTRIES * reach), _FEWEST_USERS * reach / np.maximum(users, 1))
    return np.minimum(reach, enough)


def sampled(rows: Csr, weights: np.ndarray, rates: np.ndarray, hashes: np.ndarray) -> Terms:
    """Keep each term with the chance rate · W / the row's length, and divide by it, so that G is unbiased.

    That favours the users who add much and cost little. An item's rate is its budget over its degree, or
    infinite to keep all. `hashes` has a number in [0, 1) for each row.
    """
    owners = rows.rows
    chances = np.minimum(rates[rows.indices] * np.maximum(weights, 1e-30) / np.diff(rows.indptr)[owners], 1)
    is_kept = hashes[owners] < chances
    factors = keep_entries(rows, is_kept)
    return Terms(factors.with_values(factors.values / chances[is_kept]), rows)


def graph_rows(blocks: Iterable[Terms], reach: np.ndarray, width: int, keep: int) -> Csr:
    """Compute the rows of G that the terms are of.

    `reach` counts the entries of each one's users. `blocks` is read many times.
    """
    if sum(map(_entries, blocks)) <= _HELD_ENTRIES:
        return _from_held_users(blocks, keep)
    parts = []
    for some in bounded_ranges(reach, _HELD_ENTRIES, _HELD_CELLS // width):
        terms = (block.of(some) for block in blocks)
        if reach[some].sum() <= _HELD_ENTRIES:
            parts.append(_from_held_users(terms, keep))
        else:
            parts.append(_from_passing_users(terms, (some.stop - some.start, width), keep))
    return sparse.stack(parts)


def _from_held_users(blocks: Iterable[Terms], keep: int) -> Csr:
    return cut_product(*_operands(blocks), keep)


def _from_passing_users(blocks: Iterable[Terms], shape: tuple[int, int], keep: int) -> Csr:
    total = np.zeros(shape, np.float32)
    for some in batches(blocks, _entries, _HELD_ENTRIES // 2):
        add_product(*_operands(some), total)
    return cut_product(sparse.empty(shape[0], 0), sparse.empty(0, shape[1]), keep, dense=total.__getitem__)


def _operands(blocks: Iterable[Terms]) -> tuple[Csr, Csr]:
    factors, rows = map(sparse.stack, zip(*blocks, strict=True))
    return factors.transposed(), rows


def _entries(terms: Terms) -> int:
    return len(terms.rows.values)
