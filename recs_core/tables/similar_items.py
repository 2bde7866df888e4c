"""Similar items: by an exact search in a small catalogue, and among likely candidates in a large one."""

from collections.abc import Callable, Iterator

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.constraints import Constraints
from recs_core.numerics.sparse import Csr
from recs_core.scorer import Candidates, Scorer

# Takes item indices and constraints with a row for each, and yields those items' lists of similar items.
Search = Callable[[np.ndarray, Constraints], Iterator[Candidates]]

EXACT_ITEMS = 65_536  # In a catalogue up to this size, the exact search costs little more than the quick one.


def search_similar(
    quick: Search, exact: Search, items: np.ndarray, constraints: Constraints
) -> Iterator[Candidates]:
    """Yield each item's list of similar items, from the approximate search `quick` if the catalogue is large.

    The rules may permit too few of that search's candidates. An item whose list is then short gets the
    `exact` search after all.
    """
    has_list = np.zeros(len(items), bool)
    is_large_catalogue = len(constraints.eligible) > EXACT_ITEMS
    if is_large_catalogue:
        for candidates in quick(items, constraints):
            # An unfilled place holds −1, so a list is full if its last place has an item.
            is_full = candidates.items[:, -1] >= 0
            has_list[candidates.rows] = is_full
            yield Candidates(candidates.rows[is_full], candidates.items[is_full], candidates.scores[is_full])

    remaining_rows = np.flatnonzero(~has_list)
    if len(remaining_rows) > 0:
        for candidates in exact(items[remaining_rows], constraints.take(remaining_rows)):
            # The exact search numbers only the items that it was given. Number its lists among all of
            # `items`.
            yield candidates._replace(rows=remaining_rows[candidates.rows])


def neighbour_rows(scorer: Scorer, items: np.ndarray, constraints: Constraints) -> Csr:
    """Return a sparse row for each item, with its similar items that score above zero, best first."""
    similar = Candidates.concatenate(scorer.similar_items(items, constraints.for_similar_items(items)))
    is_neighbour = (similar.items >= 0) & (similar.scores > 0)
    return sparse.csr(
        indptr=sparse.offsets(is_neighbour.sum(axis=1)),
        indices=similar.items[is_neighbour],
        values=similar.scores[is_neighbour],
        width=len(constraints.eligible),
    )
