"""Some rows of G = NᵀN from the rows of N that touch them, in memory that does not grow with the users.

If those rows of N are few, they are held, and each row of G is summed and cut in turn. Otherwise a few rows
of G are held whole, and the rows of N pass by in batches.
"""

from collections.abc import Iterable

import numpy as np

from recs_core.kernels import Csr, sparse
from recs_core.kernels.products import add_product, cut_product
from recs_core.kernels.ranges import batches, bounded_ranges

_HELD_ENTRIES, _HELD_CELLS = 10_000_000, 40_000_000


def touching(users: Csr, items: slice) -> Csr:
    """Keep the rows that have any of these items."""
    return users.take(users.between(items).filled)


def graph_rows(blocks: Iterable[Csr], items: slice, reach: np.ndarray, keep: int) -> Csr:
    """Compute these rows of G.

    `reach` counts the entries of each item's users. `blocks` is read many times.
    """
    if sum(map(_entries, blocks)) <= _HELD_ENTRIES:
        return _from_held_users(blocks, items, keep)
    parts = []
    for some in bounded_ranges(reach[items], _HELD_ENTRIES, _HELD_CELLS // len(reach)):
        rows = slice(items.start + some.start, items.start + some.stop)
        users = (touching(block, rows) for block in blocks)
        if reach[rows].sum() <= _HELD_ENTRIES:
            parts.append(_from_held_users(users, rows, keep))
        else:
            parts.append(_from_passing_users(users, rows, len(reach), keep))
    return sparse.stack(parts)


def _from_held_users(blocks: Iterable[Csr], items: slice, keep: int) -> Csr:
    users = sparse.stack(blocks)
    return cut_product(users.between(items).transposed(), users, keep)


def _from_passing_users(blocks: Iterable[Csr], items: slice, width: int, keep: int) -> Csr:
    total = np.zeros((items.stop - items.start, width), np.float32)
    for users in map(sparse.stack, batches(blocks, _entries, _HELD_ENTRIES // 2)):
        add_product(users.between(items).transposed(), users, total)
    return cut_product(sparse.empty(len(total), 0), sparse.empty(0, width), keep, dense=total.__getitem__)


def _entries(users: Csr) -> int:
    return len(users.values)
