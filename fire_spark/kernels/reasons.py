"""FIRE's reasons: for each listed item, the user's own item that added most to it through G and Ŝ_items.

recs_core/numerics/reasons.py says which items and links qualify. A link's strength is its cosine.
"""

from typing import NamedTuple

import numpy as np

from fire_spark.kernels.filters import ItemFilters
from fire_spark.kernels.terms import HISTORY, ITEM_FEATURES
from recs_core.numerics.compiled import allocating_kernel, kernel
from recs_core.numerics.constraints import Constraints
from recs_core.numerics.reasons import Reasons, is_strong_enough, is_supported, may_be_reason, set_reason
from recs_core.numerics.sparse import Csr


class ListPositions(NamedTuple):
    """Scratch space for positions in the list being explained. Between lists, all cells are −1."""

    of_items: np.ndarray  # Each item's position in the list.
    # The position of one listed item of each profile. The last cell is for profile −1.
    of_profiles: np.ndarray


@allocating_kernel
def empty_positions(filters: ItemFilters) -> ListPositions:
    """Make the scratch space in which `find_reasons` looks up where an item or a profile is in a list.

    −1 means that it is not in the list. The extra last cell is for profile −1, of items without features.
    """
    profile_count = filters.side.profile_links.width
    return ListPositions(
        of_items=np.full(len(filters.profiles), -1, np.int32),
        of_profiles=np.full(profile_count + 1, -1, np.int32),
    )


@allocating_kernel
def fill_reasons(
    weights: Csr,
    lists: np.ndarray,
    filters: ItemFilters,
    factors: np.ndarray,
    constraints: Constraints,
    reasons: Reasons,
) -> None:
    """Fill `reasons` for all `lists`, users × positions, with the same blend `factors` for every user.

    A listed item's *reason* is the user's own item that adds most to its score. `weights` is W, and `factors`
    weighs the terms of the score, of which P3 and P2 count here.
    """
    positions = empty_positions(filters)
    for user in range(len(lists)):
        find_reasons(weights, user, lists[user], filters, factors, constraints, positions, reasons)


@allocating_kernel
def find_reasons(
    weights: Csr,
    user: int,
    listed_items: np.ndarray,
    filters: ItemFilters,
    factors: np.ndarray,
    constraints: Constraints,
    positions: ListPositions,
    reasons: Reasons,
) -> None:
    """Fill one user's row of `reasons`, for their `listed_items`, in which −1 is an empty position.

    The user's own item j contributes W[user, j] · (f3 G[j, i] + f2 Ŝ_items[j, i]) to the listed item i, where
    f3 and f2 are the blend `factors` of P3 and P2. A link that is too weak counts as zero, and so does a link
    in G that too few users support. The own item with the largest contribution is the reason.

    `weights` is W. A link's strength is its cosine: its entry times the *scales* of both its ends.
    `positions` is scratch space that maps items and profiles to their places in the list, and holds only −1
    before and after the call.
    """
    profiles = filters.profiles
    graph_scales = filters.graph_scales
    side_scales = filters.side_scales
    min_strength = constraints.min_reason_strength
    for position, item in enumerate(listed_items):
        if item >= 0:
            positions.of_items[item] = position
            positions.of_profiles[profiles[item]] = position

    # Each of these has a number for each position of the list.
    best_contributions, graph_links, side_links = _three_zero_rows(len(listed_items))
    for entry in range(weights.indptr[user], weights.indptr[user + 1]):
        own_item = weights.indices[entry]
        is_listed = positions.of_items[own_item] >= 0
        # An own item's row of G is skipped if even its strongest link is too weak, unless the item is listed.
        uses_graph = is_listed or is_strong_enough(filters.strongest_links[own_item], min_strength)
        own_profile = profiles[own_item] if factors[ITEM_FEATURES] != 0 else -1
        has_links = uses_graph or own_profile >= 0
        if not (has_links and may_be_reason(own_item, constraints, user)):
            continue
        # Copy the own item's links to the listed items into `graph_links` and `side_links`. Row −1 is empty.
        _gather_row(filters.graph, own_item if uses_graph else -1, positions.of_items, graph_links)
        _gather_row(filters.side.profile_links, own_profile, positions.of_profiles, side_links)

        for position, item in enumerate(listed_items):
            graph_link = graph_links[position]
            # Listed items of one profile share one place in `side_links`.
            side_link = side_links[positions.of_profiles[profiles[item]]]
            is_linked = graph_link != 0 or side_link != 0 or item == own_item
            if item < 0 or not is_linked:
                continue
            graph_cosine = graph_link * graph_scales[own_item] * graph_scales[item]
            side_cosine = side_link * side_scales[profiles[own_item]] * side_scales[profiles[item]]
            is_strong_in_graph = graph_link != 0 and is_strong_enough(graph_cosine, min_strength)
            if not (is_strong_in_graph and is_supported(own_item, item, constraints)):
                graph_link = np.float32(0)
            if not is_strong_enough(side_cosine, min_strength):
                side_link = np.float32(0)
            self_link = filters.side.self_weight if item == own_item else 0.0
            through_graph = factors[HISTORY] * graph_link
            through_side = factors[ITEM_FEATURES] * (side_link + self_link)
            contribution = np.float32(weights.values[entry] * (through_graph + through_side))
            if contribution > best_contributions[position]:
                best_contributions[position] = contribution
                cosine = graph_cosine if through_graph >= through_side else side_cosine
                set_reason(reasons, user, position, own_item, 1.0 if item == own_item else cosine)

    for item in listed_items:
        positions.of_items[item] = -1
        positions.of_profiles[profiles[item]] = -1


@allocating_kernel
def _three_zero_rows(length: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Make three arrays of zeros with a single allocation, since this happens for every user.

    `find_reasons` uses them as scratch space, with a cell for each place of the user's list.
    """
    rows = np.zeros((3, length), np.float32)
    return rows[0], rows[1], rows[2]


@kernel
def _gather_row(matrix: Csr, row: int, positions: np.ndarray, gathered: np.ndarray) -> None:
    """Set gathered[positions[c]] = matrix[row, c] for each column c with a position, and the rest to zero.

    Row −1 is taken to be empty.

    `positions` has each column's place in a list, or −1. So this reads the links from one of a user's own
    items, or from its profile, to the listed items, among which the reasons are found.
    """
    gathered[:] = 0
    if row >= 0:
        # Unsigned indices spare numba its check for negative ones.
        for entry in range(np.uint64(matrix.indptr[row]), np.uint64(matrix.indptr[row + 1])):
            position = positions[np.uint32(matrix.indices[entry])]
            if position >= 0:
                gathered[position] = matrix.values[entry]
