"""`because`: for each listed item, the user's own item that gave it most through G and Ŝ_items."""

import numpy as np

from fire_spark.kernels.signals import HISTORY, ITEM_FEATURES, ItemFilters
from recs_core.kernels import Csr, allocating_kernel, kernel


@allocating_kernel
def reasons_for(weights: Csr, lists: np.ndarray, filters: ItemFilters, shares: np.ndarray) -> np.ndarray:
    """Find `because` for each user's list, with the same `shares` for all."""
    because = np.full(lists.shape, -1, np.int32)
    item_place = np.full(weights.width, -1, np.int32)
    profile_place = np.full(filters.side.between.width + 1, -1, np.int32)
    for user in range(len(lists)):
        own = slice(weights.indptr[user], weights.indptr[user + 1])
        items, values = weights.indices[own], weights.values[own]
        find_reasons(items, values, lists[user], filters, shares, item_place, profile_place, because[user])
    return because


@allocating_kernel
def find_reasons(
    items: np.ndarray,
    values: np.ndarray,
    best: np.ndarray,
    filters: ItemFilters,
    shares: np.ndarray,
    item_place: np.ndarray,
    profile_place: np.ndarray,
    because: np.ndarray,
) -> None:
    """Fill `because` for the items in `best`, gaps aside. The arrays of places hold −1 before and after."""
    profiles, side = filters.profiles, filters.side
    for place, item in enumerate(best):
        if item >= 0:
            item_place[item] = profile_place[profiles[item]] = place
    cells = np.zeros((3, len(best)), np.float32)
    most, via_graph, via_side = cells[0], cells[1], cells[2]
    for entry, own in enumerate(items):
        _pick_row(filters.graph, own, item_place, via_graph)
        _pick_row(side.between, profiles[own] if shares[ITEM_FEATURES] else -1, profile_place, via_side)
        for place, item in enumerate(best):
            alike = via_side[profile_place[profiles[item]]] + side.identity * (item == own)
            given = values[entry] * (shares[HISTORY] * via_graph[place] + shares[ITEM_FEATURES] * alike)
            if item >= 0 and np.float32(given) > most[place]:
                most[place], because[place] = given, own
    for item in best:
        item_place[item] = profile_place[profiles[item]] = -1


@kernel
def _pick_row(matrix: Csr, row: int, places: np.ndarray, picked: np.ndarray) -> None:
    picked[:] = 0
    if row >= 0:
        for entry in range(np.uint64(matrix.indptr[row]), np.uint64(matrix.indptr[row + 1])):
            place = places[np.uint32(matrix.indices[entry])]
            if place >= 0:
                picked[place] = matrix.values[entry]
