"""One user's rows of P1 and P2, and the sparse part of P3."""

from typing import NamedTuple

import numpy as np

from fire_spark.kernels.similarity import SideFilter
from recs_core.numerics import sparse
from recs_core.numerics.compiled import kernel
from recs_core.numerics.sparse import Csr

HISTORY, USER_FEATURES, ITEM_FEATURES, REPEAT, TREND = range(5)
SOURCES = ["history", "user_features", "item_features", "repeat", "trend"]
STRETCH = 128  # Items that share one bound.
_ENTRIES_A_STRETCH = 4


class ItemFilters(NamedTuple):
    """All that scoring needs to know of the items, in the order of falling `lengths`."""

    graph: Csr  # G
    vectors: np.ndarray  # D_I^½ V
    lengths: np.ndarray  # Of the vectors.
    degrees: np.ndarray  # D_I
    side: SideFilter
    profiles: np.ndarray
    # What makes a cosine of an entry of G, by item, and of one of Ŝ, by profile with none last.
    graph_scales: np.ndarray
    side_scales: np.ndarray
    strongest_links: np.ndarray  # Each item's largest such cosine in G, with another item.

    @staticmethod
    def of(
        graph: Csr, vectors: np.ndarray, degrees: np.ndarray, side: SideFilter, profiles: np.ndarray
    ) -> "ItemFilters":
        scales = _cosine_scales(graph), np.append(_cosine_scales(side.between), 0)
        strongest = np.zeros(graph.height)
        _find_strongest_links(graph, scales[0], strongest)
        return ItemFilters(graph, vectors, lengths_of(vectors), degrees, side, profiles, *scales, strongest)


class Neighbourhood(NamedTuple):
    """P1 of a user is `identity` times their own row, plus the row of `between · sums` for their profile."""

    identity: float
    between: Csr
    sums: Csr  # Of W, within each neighbouring profile.


def no_neighbours(identity: float, items: int) -> Neighbourhood:
    return Neighbourhood(float(identity), sparse.empty(0, 0), sparse.empty(0, items))


def _cosine_scales(graph: Csr) -> np.ndarray:
    """Go by each row's largest entry. That is usually the diagonal's, which a cut row may lack."""
    peaks = np.zeros(graph.height)
    peaks[graph.filled] = np.maximum.reduceat(graph.values, graph.indptr[:-1][graph.filled])
    return sparse.inverse_root(peaks.clip(0))


@kernel
def _find_strongest_links(graph: Csr, scales: np.ndarray, strongest: np.ndarray) -> None:
    for item in range(len(strongest)):
        for entry in range(graph.indptr[item], graph.indptr[item + 1]):
            other = graph.indices[entry]
            cosine = graph.values[entry] * scales[item] * scales[other]
            strongest[item] = max(strongest[item], abs(cosine) * (other != item))


def lengths_of(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))


@kernel
def graph_signal(
    items: np.ndarray, values: np.ndarray, graph: Csr, low_pass: np.ndarray, row: np.ndarray, used: np.ndarray
) -> None:
    """Compute P3 = W G + α W D^−½ V Vᵀ D^½, with the second term for the first items only.

    Before and after, `used` is zero only for stretches of `row` that are. In a large catalogue most are.
    """
    for stretch in range(len(used)):
        if stretch * STRETCH < len(low_pass):
            used[stretch] = 1
        elif used[stretch]:
            used[stretch] = 0
            for place in range(STRETCH):
                row[np.uint64(stretch * STRETCH + place)] = 0
    for item in range(len(low_pass)):
        row[item] = low_pass[item]
    for entry in range(len(items)):
        _add_row(graph, items[entry], values[entry], row)
    _mark_stretches(graph, items, used)


@kernel
def _mark_stretches(graph: Csr, items: np.ndarray, used: np.ndarray) -> None:
    """Mark the stretches that these rows have entries in, or all if finding out would not pay."""
    entries = 0
    for item in items:
        entries += graph.indptr[item + 1] - graph.indptr[item]
    if entries > _ENTRIES_A_STRETCH * len(used):
        used[:] = 1
        return
    for item in items:
        for column in graph.indices[graph.indptr[item] : graph.indptr[item + 1]]:
            used[np.uint32(column) // np.uint32(STRETCH)] = 1


@kernel
def profile_signal(profile: int, neighbours: Neighbourhood, row: np.ndarray) -> None:
    """Compute P1 = Ŝ_users W, less its identity term."""
    row[:] = 0
    if profile >= 0:
        between = neighbours.between
        for entry in range(between.indptr[profile], between.indptr[profile + 1]):
            _add_row(neighbours.sums, between.indices[entry], between.values[entry], row)


@kernel
def item_feature_signal(
    items: np.ndarray,
    values: np.ndarray,
    side: SideFilter,
    profiles: np.ndarray,
    by_profile: np.ndarray,
    row: np.ndarray,
) -> None:
    """Compute P2 = W Ŝ_items. The first cell of `by_profile` stays zero, for items without a profile."""
    by_profile[:] = 0
    for entry in range(len(items)):
        if profiles[items[entry]] >= 0:
            _add_row(side.between, profiles[items[entry]], values[entry], by_profile[1:])
    for item in range(len(row)):
        row[item] = by_profile[np.uint32(profiles[item] + 1)]
    add_entries(items, values, side.identity, row)


@kernel
def add_entries(items: np.ndarray, values: np.ndarray, factor: float, total: np.ndarray) -> None:
    for entry in range(len(items)):
        total[items[entry]] += factor * values[entry]


@kernel
def _add_row(matrix: Csr, row: int, factor: np.float32, total: np.ndarray) -> None:
    # Unsigned indices spare numba its check for negative ones.
    for entry in range(np.uint64(matrix.indptr[row]), np.uint64(matrix.indptr[row + 1])):
        total[np.uint32(matrix.indices[entry])] += factor * matrix.values[entry]
