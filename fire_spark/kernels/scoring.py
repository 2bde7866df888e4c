"""From the filters to lists: score = (δ3 n(P3) + δ1 n(P1) + δ2 n(P2)) · (t + 0.001)^γ + δ4 t."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fire_spark.kernels.matrix import MatrixBlock
from fire_spark.kernels.similarity import SideFilter
from recs_core.kernels import sparse
from recs_core.kernels.compiled import kernel
from recs_core.kernels.lists import blank_lists
from recs_core.kernels.sparse import Csr
from recs_core.kernels.top import Candidates, select_top_unseen
from recs_core.settings import FireSettings, OutputSettings

SOURCES = ["history", "user_features", "item_features", "trend"]
_TREND_OFFSET = 0.001
_CHUNK_CELLS, _CHUNK_USERS = 1 << 24, 256


class ItemFilters(NamedTuple):
    """All that scoring needs to know of the items."""

    graph: Csr  # G
    basis: np.ndarray  # V
    degrees: np.ndarray  # D_I
    side: SideFilter
    profiles: np.ndarray


class Popularity(NamedTuple):
    trend: np.ndarray  # t
    candidates: Candidates


class Neighbourhood(NamedTuple):
    """P1 of a user is `identity` times their own row, plus the row of `between · sums` for their profile."""

    identity: float
    between: Csr
    sums: Csr  # Of W, within each neighbouring profile.


class Blend(NamedTuple):
    history: float
    user_features: float
    item_features: float
    scaled: bool
    boost: np.ndarray  # (t + 0.001)^γ
    bonus: np.ndarray  # δ4 t


class Lists(NamedTuple):
    items: np.ndarray
    scores: np.ndarray
    sources: np.ndarray
    because: np.ndarray


class _Choice(NamedTuple):
    candidates: Candidates
    hidden: Csr
    wanted: Csr


def blend_of(fire: FireSettings, trend: np.ndarray) -> Blend:
    return Blend(
        float(fire.history_weight),
        float(fire.user_side.weight),
        float(fire.item_side.weight),
        fire.blend == "scaled",
        ((trend + _TREND_OFFSET) ** fire.trend_power).astype(np.float32),
        (fire.trend_weight * trend).astype(np.float32),
    )


def no_neighbours(identity: float, items: int) -> Neighbourhood:
    return Neighbourhood(identity, sparse.empty(0, 0), sparse.empty(0, items))


def score_users(
    block: MatrixBlock,
    neighbours: Neighbourhood,
    filters: ItemFilters,
    popularity: Popularity,
    fire: FireSettings,
    output: OutputSettings,
    wanted: Csr | None = None,
) -> Iterator[tuple[slice, Lists]]:
    """Lists for a few hundred rows of W at a time. Users of one profile share work if they are adjacent.

    The entries of `wanted`, users × items, are filled with their scores on the way.
    """
    weights, blend = block.weights, blend_of(fire, popularity.trend)
    wanted = wanted or sparse.empty(weights.height, weights.width)
    candidates = popularity.candidates._replace(allowed=popularity.candidates.allowed.copy())
    lowered = weights.with_values(
        weights.values * sparse.inverse_root(filters.degrees)[weights.columns]
    ).scipy()
    lift = (fire.low_pass * np.sqrt(filters.degrees)).astype(np.float32)
    size = int(np.clip(_CHUNK_CELLS // weights.width, 16, _CHUNK_USERS))
    buffer = np.empty((size, weights.width), np.float32)
    for rows in sparse.chunks(weights.height, size):
        count = rows.stop - rows.start
        smooth = np.matmul(lowered[rows] @ filters.basis, filters.basis.T, out=buffer[:count])
        items = blank_lists(count, min(output.top_n, weights.width))
        lists = Lists(items, np.zeros(items.shape, np.float32), items.copy(), items.copy())
        some = weights.view(rows)
        seen = some if output.exclude_seen else sparse.empty(count, weights.width)
        choice = _Choice(candidates, seen, wanted.view(rows))
        _fill_lists(some, block.profiles[rows], smooth, lift, neighbours, filters, blend, choice, lists)
        yield rows, lists


@kernel
def _fill_lists(
    weights: Csr,
    profiles: np.ndarray,
    smooth: np.ndarray,
    lift: np.ndarray,
    neighbours: Neighbourhood,
    filters: ItemFilters,
    blend: Blend,
    choice: _Choice,
    lists: Lists,
) -> None:
    width = weights.width
    shared, p1, p2, scores = [np.zeros(width, np.float32) for _ in range(4)]
    by_profile = np.zeros(filters.side.between.width + 1, np.float32)
    item_place, profile_place = np.full(width, -1, np.int32), np.full(len(by_profile), -1, np.int32)
    has_p2 = blend.item_features > 0 and (len(by_profile) > 1 or filters.side.identity != 0)
    previous, p1_share = -2, np.float32(0)
    for user in range(len(profiles)):
        own = slice(weights.starts[user], weights.starts[user + 1])
        items, values = weights.columns[own], weights.values[own]

        p3 = smooth[user]
        history_signal(items, values, filters.graph, lift, p3)
        if profiles[user] != previous:
            profile_signal(profiles[user], neighbours, shared)
        if profiles[user] != previous or neighbours.identity != 0:
            for item in range(width):
                p1[item] = shared[item]
            _add_entries(items, values, neighbours.identity, p1)
            p1_share = _share(p1, blend.user_features, blend.scaled)
        previous = profiles[user]
        p3_share, p2_share = _share(p3, blend.history, blend.scaled), np.float32(0)
        if has_p2:
            item_feature_signal(items, values, filters.side, filters.profiles, by_profile, p2)
            p2_share = _share(p2, blend.item_features, blend.scaled)

        for item in range(width):
            personal = p3_share * p3[item] + p1_share * p1[item] + p2_share * p2[item]
            scores[item] = personal * blend.boost[item] + blend.bonus[item]
        for entry in range(choice.wanted.starts[user], choice.wanted.starts[user + 1]):
            choice.wanted.values[entry] = scores[choice.wanted.columns[entry]]
        seen = choice.hidden.columns[choice.hidden.starts[user] : choice.hidden.starts[user + 1]]
        best = lists.items[user, : select_top_unseen(scores, choice.candidates, seen, lists.items[user])]

        for place, item in enumerate(best):
            lists.scores[user, place] = scores[item]
            boost = blend.boost[item]
            parts = (p3_share * p3[item] * boost, p1_share * p1[item] * boost, p2_share * p2[item] * boost)
            lists.sources[user, place] = _source(parts, blend.bonus[item])
        _because(
            items, values, best, filters, p3_share, p2_share, item_place, profile_place, lists.because[user]
        )


@kernel
def history_signal(
    items: np.ndarray, values: np.ndarray, graph: Csr, lift: np.ndarray, row: np.ndarray
) -> None:
    """P3 = W (G + α D^−½ V Vᵀ D^½). The row arrives holding W D^−½ V Vᵀ, and `lift` is α D^½."""
    for item in range(len(row)):
        row[item] *= lift[item]
    for entry in range(len(items)):
        _add_row(graph, items[entry], values[entry], row)


@kernel
def profile_signal(profile: int, neighbours: Neighbourhood, row: np.ndarray) -> None:
    """P1 = Ŝ_users W, less its identity term."""
    row[:] = 0
    if profile >= 0:
        between = neighbours.between
        for entry in range(between.starts[profile], between.starts[profile + 1]):
            _add_row(neighbours.sums, between.columns[entry], between.values[entry], row)


@kernel
def item_feature_signal(
    items: np.ndarray,
    values: np.ndarray,
    side: SideFilter,
    profiles: np.ndarray,
    by_profile: np.ndarray,
    row: np.ndarray,
) -> None:
    """P2 = W Ŝ_items. The last cell of `by_profile` stays zero, and serves the items without a profile."""
    by_profile[:] = 0
    for entry in range(len(items)):
        if profiles[items[entry]] >= 0:
            _add_row(side.between, profiles[items[entry]], values[entry], by_profile)
    for item in range(len(row)):
        row[item] = by_profile[profiles[item]]
    _add_entries(items, values, side.identity, row)


@kernel
def _share(row: np.ndarray, weight: float, scaled: bool) -> np.float32:
    """The factor that makes δ n(P) of a row of P."""
    if not scaled:
        return np.float32(weight)
    # Positive floats order as their bits do, and a maximum of integers compiles to vector instructions.
    bits, largest = row.view(np.int32), np.int32(0)
    for item in range(len(bits)):
        largest = max(largest, bits[item])
    peak = np.int32(largest).view(np.float32)
    return np.float32(weight / peak if peak > 1e-30 else 0)


@kernel
def _source(parts: tuple[np.float32, np.float32, np.float32], trend: np.float32) -> int:
    """The largest part of a score, as an index into SOURCES. With nothing personal, it is the trend."""
    source, largest = len(parts), max(trend, np.float32(0))
    for index, part in enumerate(parts):
        if part > largest:
            source, largest = index, part
    return source


@kernel
def _because(
    items: np.ndarray,
    values: np.ndarray,
    best: np.ndarray,
    filters: ItemFilters,
    p3_share: np.float32,
    p2_share: np.float32,
    item_place: np.ndarray,
    profile_place: np.ndarray,
    because: np.ndarray,
) -> None:
    """For each listed item, the user's own item that gave it most through G and Ŝ_items."""
    for place, item in enumerate(best):
        item_place[item] = profile_place[filters.profiles[item]] = place
    most, via_graph, via_side = [np.zeros(len(best), np.float32) for _ in range(3)]
    for entry, own in enumerate(items):
        _pick_row(filters.graph, own, item_place, via_graph)
        _pick_row(filters.side.between, filters.profiles[own] if p2_share else -1, profile_place, via_side)
        for place, item in enumerate(best):
            side = via_side[profile_place[filters.profiles[item]]] + filters.side.identity * (item == own)
            given = np.float32(values[entry] * (p3_share * via_graph[place] + p2_share * side))
            if given > most[place]:
                most[place], because[place] = given, own
    for item in best:
        item_place[item] = profile_place[filters.profiles[item]] = -1


@kernel
def _pick_row(matrix: Csr, row: int, places: np.ndarray, picked: np.ndarray) -> None:
    picked[:] = 0
    if row >= 0:
        for entry in range(np.uint64(matrix.starts[row]), np.uint64(matrix.starts[row + 1])):
            place = places[np.uint32(matrix.columns[entry])]
            if place >= 0:
                picked[place] = matrix.values[entry]


@kernel
def _add_row(matrix: Csr, row: int, factor: np.float32, total: np.ndarray) -> None:
    # Unsigned indices spare numba its check for negative ones.
    for entry in range(np.uint64(matrix.starts[row]), np.uint64(matrix.starts[row + 1])):
        total[np.uint32(matrix.columns[entry])] += factor * matrix.values[entry]


@kernel
def _add_entries(items: np.ndarray, values: np.ndarray, factor: float, total: np.ndarray) -> None:
    for entry in range(len(items)):
        total[items[entry]] += factor * values[entry]
