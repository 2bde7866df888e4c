"""Similar items: by an exact search in a small catalogue, and among likely candidates in a large one."""

from collections.abc import Callable, Iterator

import numpy as np

from recs_core.numerics.constraints import Constraints
from recs_core.scorer import Candidates

Search = Callable[[np.ndarray, Constraints], Iterator[Candidates]]
EXACT_ITEMS = 65_536  # Up to here, the exact search costs little more.


def similar_by(quick: Search, exact: Search, items: np.ndarray, rules: Constraints) -> Iterator[Candidates]:
    """Find each item's list. One that the rules leave short of candidates gets the exact search after all."""
    is_done = np.zeros(len(items), bool)
    if len(rules.eligible) > EXACT_ITEMS:
        for found in quick(items, rules):
            is_done[found.rows] = is_full = found.items[:, -1] >= 0
            yield Candidates(found.rows[is_full], found.items[is_full], found.scores[is_full])
    if len(rows := np.flatnonzero(~is_done)):
        yield from (x._replace(rows=rows[x.rows]) for x in exact(items[rows], rules.take(rows)))
