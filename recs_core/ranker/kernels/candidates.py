"""The candidates that the ranker adds to a model's own, and how candidates are matched with other entries."""

import numpy as np

from recs_core.numerics.compiled import allocating_kernel
from recs_core.numerics.constraints import Constraints, blank_lists, first_permitted, select, select_per_row
from recs_core.numerics.cutting import SMALLEST_POSITIVE, keep_largest
from recs_core.numerics.products import sum_row
from recs_core.numerics.sparse import Csr
from recs_core.numerics.vectors import take_sparse
from recs_core.ranker.kernels.tables import FeatureTables, UserActivity

_CANDIDATES_PER_GRAPH = 30
_CANDIDATES_PER_TREND = 20
_OWN_ITEM_CANDIDATES = 50
_PROMOTED_CANDIDATES = 30


def extra_candidates(
    activity: UserActivity, feature_tables: FeatureTables, constraints: Constraints
) -> np.ndarray:
    """Return the candidates that the ranker adds to the model's own, as a row of items for each user.

    They come from the graphs of visits, the trends, the user's own items, and the items that boosts promote.
    All are permitted. A row may have repeats, and gaps of −1.
    """
    user_count = activity.recent.height
    item_count = activity.recent.width
    parts = []
    # What comes after the items of the user's recent visits, and what comes with or before them.
    for graph in (feature_tables.follows, feature_tables.near):
        linked = blank_lists(user_count, _CANDIDATES_PER_GRAPH)
        fill_best_linked(activity.recent, graph, constraints, linked)
        parts.append(linked)

    for top_items in feature_tables.trending:
        trending = blank_lists(user_count, _CANDIDATES_PER_TREND)
        first_permitted(top_items, constraints, trending)
        parts.append(trending)

    repeated = blank_lists(user_count, _OWN_ITEM_CANDIDATES)
    # The user's own items, by the sum of their events' weights, in which older events count less.
    select_per_row(activity.own_items.matrix("recent_weight", item_count), constraints, repeated)

    promoted = blank_lists(user_count, min(len(constraints.promoted), _PROMOTED_CANDIDATES))
    first_permitted(constraints.promoted, constraints, promoted)
    return np.hstack([*parts, repeated, promoted])


@allocating_kernel
def fill_best_linked(weights: Csr, graph: Csr, constraints: Constraints, lists: np.ndarray) -> None:
    """Fill each user's row of `lists` with the permitted items that score highest in weights · graph.

    `weights` is users × items, and `graph` is items × items.
    """
    sums = np.zeros(graph.width, np.float32)  # One user's row of the product.
    items = np.empty(graph.width, np.int32)
    scores = np.empty(graph.width, np.float32)
    for user, best in enumerate(lists):
        # Twice as many items as the list holds are nearly always enough to fill it, so those are tried first.
        for tried_count in (2 * len(best), graph.width):
            count = sum_row(weights, graph, user, sums, items)
            take_sparse(sums, items[:count], scores)
            count = keep_largest(scores[:count], items, tried_count, SMALLEST_POSITIVE)
            select(scores[:count], items, constraints, user, best)
            is_full = best[-1] >= 0
            if is_full or count < tried_count:
                break


@allocating_kernel
def first_occurrences(pairs: Csr, is_preferred: np.ndarray) -> np.ndarray:
    """For each entry, find the first entry with the same row and item. Preferred entries count as earlier.

    items [3, 4, 3, −1, 3]   is_preferred [no, no, yes, yes, yes]   →   [2, 1, 2, −1, 2]

    `pairs` is users × items, and item −1 is a gap, which gives −1. A shortlist so keeps one entry for an item
    that several sources proposed.
    """
    first_entries = np.full(len(pairs.indices), -1)
    # Never cleared: an entry before the row's start is an earlier row's.
    entry_of_item = np.full(pairs.width, -1)
    for row in range(len(pairs.indptr) - 1):
        start = pairs.indptr[row]
        stop = pairs.indptr[row + 1]
        for takes_preferred in (True, False):
            for entry in range(start, stop):
                item = pairs.indices[entry]
                if item >= 0 and is_preferred[entry] == takes_preferred:
                    if entry_of_item[item] < start:
                        entry_of_item[item] = entry
                    first_entries[entry] = entry_of_item[item]
    return first_entries


@allocating_kernel
def entries_in(matrix: Csr, pairs: Csr) -> np.ndarray:
    """For each entry of `pairs`, find the entry of `matrix` with the same row and item, or else −1.

    Either argument may hold the item −1, but not both, since those entries would match each other.
    """
    matches = np.full(len(pairs.indices), -1)
    # The last cell is for item −1. Cells are never cleared, so an entry before the row's start is stale.
    entry_of_item = np.full(matrix.width + 1, -1)
    for row in range(len(pairs.indptr) - 1):
        row_start = matrix.indptr[row]
        for entry in range(row_start, matrix.indptr[row + 1]):
            entry_of_item[matrix.indices[entry]] = entry
        for pair in range(pairs.indptr[row], pairs.indptr[row + 1]):
            match = entry_of_item[pairs.indices[pair]]
            if match >= row_start:
                matches[pair] = match
    return matches
