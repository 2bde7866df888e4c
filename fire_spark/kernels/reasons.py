"""`because`: for each listed item, the user's own item that gave it most through G and Ŝ_items.

Only an eligible item counts, and only through a link that is strong enough. A link's strength is its cosine.
"""

from typing import NamedTuple

import numpy as np

from fire_spark.kernels.signals import HISTORY, ITEM_FEATURES, ItemFilters
from recs_core.numerics.compiled import allocating_kernel, kernel
from recs_core.numerics.constraints import Constraints
from recs_core.numerics.sparse import Csr


class Reasons(NamedTuple):
    """A row for each list, with −1 and NaN where a place has no reason."""

    items: np.ndarray
    strengths: np.ndarray

    @staticmethod
    def none(shape: tuple[int, ...]) -> "Reasons":
        return Reasons(np.full(shape, -1, np.int32), np.full(shape, np.nan, np.float32))


class Places(NamedTuple):
    """Where each item, and each profile, stands in the list at hand. Between lists, all hold −1."""

    of_items: np.ndarray
    of_profiles: np.ndarray


@allocating_kernel
def no_places(filters: ItemFilters) -> Places:
    profiles = filters.side.between.width + 1
    return Places(np.full(len(filters.profiles), -1, np.int32), np.full(profiles, -1, np.int32))


@allocating_kernel
def fill_reasons(
    weights: Csr,
    lists: np.ndarray,
    filters: ItemFilters,
    shares: np.ndarray,
    constraints: Constraints,
    reasons: Reasons,
) -> None:
    """Find the reasons for each user's list, with the same `shares` for all."""
    places = no_places(filters)
    for user in range(len(lists)):
        find_reasons(weights, user, lists[user], filters, shares, constraints, places, reasons)


@allocating_kernel
def find_reasons(
    weights: Csr,
    user: int,
    best: np.ndarray,
    filters: ItemFilters,
    shares: np.ndarray,
    constraints: Constraints,
    places: Places,
    reasons: Reasons,
) -> None:
    """Fill one user's row of `reasons`, for the items in `best`, gaps aside."""
    profiles, side, weakest = filters.profiles, filters.side, constraints.min_reason_strength
    for place, item in enumerate(best):
        if item >= 0:
            places.of_items[item] = places.of_profiles[profiles[item]] = place
    cells = np.zeros((3, len(best)), np.float32)
    most, via_graph, via_side = cells[0], cells[1], cells[2]
    for entry in range(weights.indptr[user], weights.indptr[user + 1]):
        own = weights.indices[entry]
        has_links = filters.strongest_links[own] >= weakest or places.of_items[own] >= 0
        profile = profiles[own] if shares[ITEM_FEATURES] else -1
        if not (constraints.eligible[own] and (has_links or profile >= 0)):
            continue
        _pick_row(filters.graph, own if has_links else -1, places.of_items, via_graph)
        _pick_row(side.between, profile, places.of_profiles, via_side)
        for place, item in enumerate(best):
            shared, alike = via_graph[place], via_side[places.of_profiles[profiles[item]]]
            if item < 0 or not (shared or alike or item == own):
                continue
            by_users = shared * filters.graph_scales[own] * filters.graph_scales[item]
            by_features = alike * filters.side_scales[profiles[own]] * filters.side_scales[profiles[item]]
            from_graph = shares[HISTORY] * shared * (abs(by_users) >= weakest)
            alike = alike * (abs(by_features) >= weakest) + side.identity * (item == own)
            from_side = shares[ITEM_FEATURES] * alike
            given = np.float32(weights.values[entry] * (from_graph + from_side))
            if given > most[place]:
                strength = 1 if item == own else by_users if from_graph >= from_side else by_features
                most[place], reasons.items[user, place] = given, own
                reasons.strengths[user, place] = min(strength, 1)
    for item in best:
        places.of_items[item] = places.of_profiles[profiles[item]] = -1


@kernel
def _pick_row(matrix: Csr, row: int, places: np.ndarray, picked: np.ndarray) -> None:
    picked[:] = 0
    if row >= 0:
        for entry in range(np.uint64(matrix.indptr[row]), np.uint64(matrix.indptr[row + 1])):
            place = places[np.uint32(matrix.indices[entry])]
            if place >= 0:
                picked[place] = matrix.values[entry]
