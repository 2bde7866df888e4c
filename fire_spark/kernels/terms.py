"""The personal terms of one user's scores: P3, P1, P2 and W itself. Each is a row with a number per item.

`items` and `weights` are always the entries of that user's row of W.
"""

import numpy as np

from fire_spark.kernels.filters import ItemFilters, Neighbourhood, SideFilter
from recs_core.numerics import sparse
from recs_core.numerics.compiled import kernel
from recs_core.numerics.sparse import Csr
from recs_core.numerics.vectors import add_sparse

# The values of the column `source`. The numbers below index this list, and every array with a row per term.
SOURCES = ["history", "user_features", "item_features", "repeat", "trend"]
HISTORY = 0  # P3
USER_FEATURES = 1  # P1
ITEM_FEATURES = 2  # P2
REPEAT = 3  # W
TREND = 4
PERSONAL_TERMS = 4  # How many terms come before the trend.

# A *segment* is this many consecutive items. The search bounds the scores of a whole segment at once.
SEGMENT_SIZE = 128
_MAX_ENTRIES_PER_SEGMENT = 4  # With more entries of G than this, nearly every segment has an entry.


def low_pass_queries(weights: Csr, filters: ItemFilters, alpha: float) -> np.ndarray:
    """Compute α W D_I^−½ V, users × rank. A user's row is their *query* q.

    The low-pass term of P3 for that user and an item is then ⟨q, v⟩, where v is the item's row of D_I^½ V.

    `weights` is W, D_I holds the items' degrees, and α = `alpha` is the weight of the low-pass term.
    """
    degrees = filters.degrees[weights.indices]
    scales = alpha * sparse.inverse(degrees)  # α / D_I, as the vectors hold a D_I^½.
    scaled_weights = weights.with_values(weights.values * scales)
    return scaled_weights.scipy() @ filters.vectors


@kernel
def history_term(
    items: np.ndarray,
    weights: np.ndarray,
    graph: Csr,
    head_low_pass: np.ndarray,
    row: np.ndarray,
    segment_in_use: np.ndarray,
) -> None:
    """Fill `row` with one user's P3 = W G + α W D_I^−½ V Vᵀ D_I^½.

    The second, low-pass term is added only for the *head*: the first items, for which `head_low_pass` has it.
    `row` still holds the previous user's P3. Both before and after the call, `segment_in_use` is zero only
    where a segment of `row` is all zeros. In a large catalogue most segments are, and need no clearing.

    `items` and `weights` are the entries of the user's row of W, and `graph` is G.
    """
    head_size = len(head_low_pass)
    for segment in range(len(segment_in_use)):
        if segment * SEGMENT_SIZE < head_size:
            segment_in_use[segment] = 1
        elif segment_in_use[segment]:
            segment_in_use[segment] = 0
            for offset in range(SEGMENT_SIZE):
                row[np.uint64(segment * SEGMENT_SIZE + offset)] = 0  # Unsigned, to skip numba's sign check.
    for item in range(head_size):
        row[item] = head_low_pass[item]
    for entry in range(len(items)):
        _add_scaled_row(graph, items[entry], weights[entry], row)
    _mark_segments_in_use(graph, items, segment_in_use)


@kernel
def _mark_segments_in_use(graph: Csr, items: np.ndarray, segment_in_use: np.ndarray) -> None:
    """Mark the segments where these items' rows of G have entries. With many entries, just mark them all.

    A segment is a fixed number of consecutive items. One that stays unmarked gets nothing from G for a user
    with these `items`, and so needs no scan for its maximum and no clearing for the next user.
    """
    entry_count = 0
    for item in items:
        entry_count += graph.indptr[item + 1] - graph.indptr[item]
    if entry_count > _MAX_ENTRIES_PER_SEGMENT * len(segment_in_use):
        segment_in_use[:] = 1
        return
    for item in items:
        for neighbour in graph.indices[graph.indptr[item] : graph.indptr[item + 1]]:
            segment_in_use[np.uint32(neighbour) // np.uint32(SEGMENT_SIZE)] = 1


@kernel
def similar_users_term(
    items: np.ndarray,
    weights: np.ndarray,
    neighbourhood: Neighbourhood,
    profile: int,
    is_new_profile: bool,
    profile_row: np.ndarray,
    row: np.ndarray,
) -> None:
    """Fill `row` with P1 = Ŝ_users W for one user, whose `profile` is −1 if they have no features.

    All users of a profile have the same P1, apart from their own items. That common part stays in
    `profile_row` between calls, and is computed again only if `is_new_profile`.

    `items` and `weights` are the entries of the user's row of W. `neighbourhood` has the links of Ŝ_users
    between profiles, W summed over each profile's users, and the weight of a user's link to themselves.
    """
    if is_new_profile:
        profile_row[:] = 0
        if profile >= 0:
            links = neighbourhood.profile_links
            for link in range(links.indptr[profile], links.indptr[profile + 1]):
                _add_scaled_row(
                    neighbourhood.profile_sums, links.indices[link], links.values[link], profile_row
                )
    for item in range(len(profile_row)):
        row[item] = profile_row[item]
    _add_own_weights(items, weights, neighbourhood.self_weight, row)


@kernel
def similar_items_term(
    items: np.ndarray,
    weights: np.ndarray,
    side: SideFilter,
    item_profiles: np.ndarray,
    by_profile: np.ndarray,
    row: np.ndarray,
) -> None:
    """Fill `row` with one user's P2 = W Ŝ_items, by summing per profile and copying to the profile's items.

    `by_profile` is scratch space. Profile p has cell p + 1, and cell 0 stays zero for items without a
    profile.

    `items` and `weights` are the entries of the user's row of W. `side` is Ŝ_items: its links between
    profiles, and the weight of an item's link to itself.
    """
    by_profile[:] = 0
    for entry in range(len(items)):
        profile = item_profiles[items[entry]]
        if profile >= 0:
            _add_scaled_row(side.profile_links, profile, weights[entry], by_profile[1:])
    for item in range(len(row)):
        row[item] = by_profile[np.uint32(item_profiles[item] + 1)]  # Unsigned, to skip numba's sign check.
    _add_own_weights(items, weights, side.self_weight, row)


@kernel
def repeat_term(items: np.ndarray, weights: np.ndarray, row: np.ndarray) -> None:
    """Fill the dense `row` with one user's own row of W, whose entries are `items` and `weights`.

    This term of the blend favours the items that the user has had before.
    """
    row[:] = 0
    _add_own_weights(items, weights, 1.0, row)


@kernel
def _add_own_weights(items: np.ndarray, weights: np.ndarray, factor: float, total: np.ndarray) -> None:
    """Add `factor` times a user's sparse row of W to the dense row `total`."""
    for entry in range(len(items)):
        total[items[entry]] += factor * weights[entry]


@kernel
def _add_scaled_row(matrix: Csr, row: int, factor: np.float32, total: np.ndarray) -> None:
    """Add `factor` times one row of a sparse matrix to the dense row `total`."""
    entries = slice(matrix.indptr[row], matrix.indptr[row + 1])
    add_sparse(total, factor, matrix.indices[entries], matrix.values[entries])
