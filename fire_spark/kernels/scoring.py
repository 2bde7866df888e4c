"""From the filters to lists: score = (δ3 n(P3) + δ1 n(P1) + δ2 n(P2) + δ5 n(W)) · (t + 0.001)^γ + δ4 t."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fire_spark.kernels.reasons import Reasons, find_reasons, no_places
from fire_spark.kernels.search import (
    Scores,
    Trend,
    find_best,
    find_peaks,
    graph_peak,
    raw_parts,
    score_of,
    share_of,
    source_of,
)
from fire_spark.kernels.signals import (
    HISTORY,
    ITEM_FEATURES,
    REPEAT,
    STRETCH,
    USER_FEATURES,
    ItemFilters,
    Neighbourhood,
    add_entries,
    graph_signal,
    item_feature_signal,
    profile_signal,
)
from recs_core.config.fire import FireSettings
from recs_core.numerics import sparse
from recs_core.numerics.compiled import allocating_kernel, kernel
from recs_core.numerics.constraints import Constraints, blank_lists, select_cold
from recs_core.numerics.sparse import Csr

_TREND_OFFSET = 0.001
_CHUNK_CELLS, _CHUNK_USERS = 1 << 23, 256
_SMALLEST_HEAD = 8 * STRETCH
_PRODUCT_COST = 12  # One ⟨q, v⟩ on its own takes as long as this many in a matrix product.


class Signals(NamedTuple):
    """All that some users' scores are made of."""

    weights: Csr  # W
    profiles: np.ndarray
    neighbours: Neighbourhood
    filters: ItemFilters
    trend: np.ndarray
    settings: FireSettings


class Lists(NamedTuple):
    """A row for each user and a column for each candidate."""

    items: np.ndarray
    scores: np.ndarray
    sources: np.ndarray
    reasons: Reasons


class _Chunk(NamedTuple):
    """A few hundred users, with what their scores need."""

    weights: Csr
    profiles: np.ndarray
    queries: np.ndarray  # α W D^−½ V
    low_pass: np.ndarray  # Of the head.
    neighbours: Neighbourhood
    filters: ItemFilters
    deltas: np.ndarray  # δ, by source.
    is_scaled: bool
    trend: Trend


class _Buffers(NamedTuple):
    """The arrays that hold one user's signals, and then the next one's."""

    signals: np.ndarray
    peaks: np.ndarray
    shares: np.ndarray
    of_profile: np.ndarray  # The part of P1 that the users of a profile share.
    by_item_profile: np.ndarray


def best_items(signals: Signals, constraints: Constraints, explains: bool) -> Iterator[tuple[slice, Lists]]:
    """Yield the lists of a few hundred users at a time, with their rows."""
    length, width = constraints.length, constraints.width
    best_ranks, products = _best_ranks(constraints), [0]
    for rows, chunk in _chunks(signals, products):
        items = blank_lists(rows.stop - rows.start, width)
        lists = Lists(items, np.zeros(items.shape, np.float32), items.copy(), Reasons.none(items.shape))
        products[0] = _fill_lists(chunk, constraints.view(rows), best_ranks, length, explains, lists)
        yield rows, lists


def fill_scores(signals: Signals, pairs: Csr) -> None:
    """Give each entry of a users × items matrix its score."""
    products = [0]
    for rows, chunk in _chunks(signals, products):
        products[0] = _fill_scores(chunk, pairs.view(rows))


def fill_shortlists(signals: Signals, constraints: Constraints, pairs: Csr) -> np.ndarray:
    """Put the best items in each row's first places, and score all entries. Returns their `raw_parts`."""
    parts, best_ranks, products = np.zeros((4, len(pairs.values)), np.float32), _best_ranks(constraints), [0]
    sizes = constraints.length, constraints.width
    for rows, chunk in _chunks(signals, products):
        products[0] = _fill_shortlists(
            chunk, constraints.view(rows), best_ranks, sizes, pairs.view(rows), parts
        )
    return parts


def _best_ranks(constraints: Constraints) -> np.ndarray:
    return np.minimum.reduceat(constraints.tie_rank, np.arange(0, len(constraints.tie_rank), STRETCH))


def _chunks(signals: Signals, products: list[int]) -> Iterator[tuple[slice, _Chunk]]:
    """Cut the users into chunks. The caller leaves in `products` how many ⟨q, v⟩ each took after the head."""
    weights, profiles, neighbours, filters, trend, fire = signals
    by_source = fire.history_weight, fire.user_side.weight, fire.item_side.weight, fire.repeat_weight
    deltas = np.array(by_source, np.float32)
    parts = np.array([(trend + _TREND_OFFSET) ** fire.trend_power, fire.trend_weight * trend], np.float32)
    by_trend = Trend(*parts, *np.maximum.reduceat(parts, np.arange(0, len(trend), STRETCH), axis=1))
    lowered = weights.values * (fire.low_pass * sparse.inverse_root(filters.degrees) ** 2)[weights.indices]
    queries = weights.with_values(lowered).scipy() @ filters.vectors
    start, head = 0, max(weights.width // 8 // STRETCH * STRETCH, _SMALLEST_HEAD)
    while start < weights.height:
        rows = slice(start, min(start + int(np.clip(_CHUNK_CELLS // head, 16, _CHUNK_USERS)), weights.height))
        own = weights.view(rows), profiles[rows], queries[rows], queries[rows] @ filters.vectors[:head].T
        yield rows, _Chunk(*own, neighbours, filters, deltas, fire.blend == "scaled", by_trend)
        start, head = rows.stop, _next_head(head, products[0] / (rows.stop - start))


def _next_head(head: int, products: float) -> int:
    """Grow the head while the items after it cost more than it does, and shrink it if they cost far less."""
    if _PRODUCT_COST * products > head:
        return 2 * head
    is_too_long = 8 * _PRODUCT_COST * products < head
    return max(head // 2 // STRETCH * STRETCH, _SMALLEST_HEAD) if is_too_long else head


@allocating_kernel
def _fill_lists(
    chunk: _Chunk, constraints: Constraints, best_ranks: np.ndarray, length: int, explains: bool, lists: Lists
) -> int:
    """Fill each user's lists. Returns how many ⟨q, v⟩ it took after the head."""
    buffers, products = _buffers(chunk), 0
    places = no_places(chunk.filters)
    for user, best in enumerate(lists.items):
        scores, spent = _score_user(chunk, user, buffers, len(constraints.cold_items))
        products += spent + find_best(scores, constraints, best_ranks, user, best[:length])
        if len(best) > length:
            select_cold(scores.signals[ITEM_FEATURES], constraints, user, best[length:])
        for place, item in enumerate(best):
            if item >= 0:
                lists.scores[user, place] = score_of(scores, item)
                lists.sources[user, place] = source_of(scores, item) if place < length else ITEM_FEATURES
        if explains:
            find_reasons(
                chunk.weights, user, best, chunk.filters, scores.shares, constraints, places, lists.reasons
            )
    return products


@allocating_kernel
def _fill_scores(chunk: _Chunk, pairs: Csr) -> int:
    buffers, products = _buffers(chunk), 0
    for user in range(len(chunk.profiles)):
        scores, spent = _score_user(chunk, user, buffers, np.int64(0))
        products += spent
        for entry in range(pairs.indptr[user], pairs.indptr[user + 1]):
            pairs.values[entry] = score_of(scores, pairs.indices[entry])
    return products


@allocating_kernel
def _fill_shortlists(
    chunk: _Chunk,
    constraints: Constraints,
    best_ranks: np.ndarray,
    sizes: tuple[int, int],
    pairs: Csr,
    parts: np.ndarray,
) -> int:
    length, width = sizes
    buffers, products = _buffers(chunk), 0
    for user in range(len(chunk.profiles)):
        scores, spent = _score_user(chunk, user, buffers, len(constraints.cold_items))
        best = pairs.indices[pairs.indptr[user] : pairs.indptr[user] + width]
        products += spent + find_best(scores, constraints, best_ranks, user, best[:length])
        if width > length:
            select_cold(scores.signals[ITEM_FEATURES], constraints, user, best[length:])
        for entry in range(pairs.indptr[user], pairs.indptr[user + 1]):
            item = pairs.indices[entry]
            if item >= 0:
                pairs.values[entry] = score_of(scores, item)
                parts[0, entry], parts[1, entry], parts[2, entry], parts[3, entry] = raw_parts(scores, item)
    return products


@allocating_kernel
def _buffers(chunk: _Chunk) -> _Buffers:
    stretches = len(chunk.trend.boost_peaks)
    return _Buffers(
        np.zeros((4, stretches * STRETCH), np.float32),
        np.zeros((4, stretches), np.float32),
        np.zeros(4, np.float32),
        np.zeros(chunk.weights.width, np.float32),
        np.zeros(chunk.filters.side.between.width + 1, np.float32),
    )


@allocating_kernel
def _score_user(
    chunk: _Chunk, user: int, buffers: _Buffers, cold_items: int | np.int64
) -> tuple[Scores, int]:
    """Compute the signals of a chunk's next user. Also returns how many ⟨q, v⟩ it took after the head."""
    signals, peaks, shares, of_profile, by_item_profile = buffers
    filters, neighbours, width = chunk.filters, chunk.neighbours, chunk.weights.width
    items, values = _own_entries(chunk.weights, user)
    head = chunk.low_pass.shape[1]
    scores = Scores(
        signals, peaks, shares, chunk.queries[user], filters.vectors, filters.lengths, head, chunk.trend
    )

    graph_signal(items, values, filters.graph, chunk.low_pass[user], signals[HISTORY], peaks[HISTORY])
    find_peaks(signals[HISTORY], peaks[HISTORY])
    peak, products = graph_peak(scores)
    shares[HISTORY] = share_of(chunk.deltas[HISTORY], peak, chunk.is_scaled)

    is_new_profile = user == 0 or chunk.profiles[user] != chunk.profiles[user - 1]
    if is_new_profile:
        profile_signal(chunk.profiles[user], neighbours, of_profile)
    if is_new_profile or neighbours.identity != 0:
        for item in range(width):
            signals[USER_FEATURES, item] = of_profile[item]
        add_entries(items, values, neighbours.identity, signals[USER_FEATURES])
        _weigh(scores, chunk.deltas, chunk.is_scaled, USER_FEATURES)

    has_p2 = len(filters.side.between.values) > 0 or filters.side.identity != 0
    if has_p2 and (
        chunk.deltas[ITEM_FEATURES] or cold_items
    ):  # Cold items are found by P2, whatever its weight.
        p2 = signals[ITEM_FEATURES, :width]
        item_feature_signal(items, values, filters.side, filters.profiles, by_item_profile, p2)
        _weigh(scores, chunk.deltas, chunk.is_scaled, ITEM_FEATURES)

    if chunk.deltas[REPEAT]:
        signals[REPEAT] = 0
        add_entries(items, values, 1.0, signals[REPEAT])
        _weigh(scores, chunk.deltas, chunk.is_scaled, REPEAT)
    return scores, products


@allocating_kernel
def _own_entries(weights: Csr, user: int) -> tuple[np.ndarray, np.ndarray]:
    own = slice(weights.indptr[user], weights.indptr[user + 1])
    return weights.indices[own], weights.values[own]


@kernel
def _weigh(scores: Scores, deltas: np.ndarray, is_scaled: bool, source: int) -> None:
    scores.peaks[source] = 1
    peak = find_peaks(scores.signals[source], scores.peaks[source])
    scores.shares[source] = share_of(deltas[source], peak, is_scaled)
