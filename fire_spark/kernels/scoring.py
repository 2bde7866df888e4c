"""From the filters to lists: score = (δ3 n(P3) + δ1 n(P1) + δ2 n(P2) + δ5 n(W)) · (t + 0.001)^γ + δ4 t."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fire_spark.kernels.reasons import find_reasons
from fire_spark.kernels.search import (
    Scores,
    Trend,
    find_best,
    find_peaks,
    history_peak,
    score_of,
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
    history_signal,
    item_feature_signal,
    profile_signal,
)
from recs_core.kernels import sparse
from recs_core.kernels.audience import Histories
from recs_core.kernels.compiled import allocating_kernel, kernel
from recs_core.kernels.lists import blank_lists
from recs_core.kernels.rules import Access, Rules, enter, fill_slots, permits
from recs_core.kernels.sparse import Csr
from recs_core.kernels.top import drain, new_heap
from recs_core.settings import FireSettings

_TREND_OFFSET = 0.001
_CHUNK_CELLS, _CHUNK_USERS = 1 << 23, 256
_SMALLEST_HEAD = 8 * STRETCH
_PRODUCT_COST = 12  # One ⟨q, v⟩ on its own takes as long as this many in a matrix product.


class Blend(NamedTuple):
    weights: np.ndarray  # δ, by source.
    scaled: bool
    trend: Trend


class Lists(NamedTuple):
    items: np.ndarray
    scores: np.ndarray
    sources: np.ndarray
    because: np.ndarray


class Task(NamedTuple):
    rules: Rules
    top_n: int
    explains: bool = False
    wanted: Csr | None = None  # users × items. Its entries are filled with their scores.


class _Chunk(NamedTuple):
    weights: Csr
    profiles: np.ndarray
    access: Access
    queries: np.ndarray  # α W D^−½ V
    low_pass: np.ndarray  # Of the head.
    wanted: Csr


def blend_of(fire: FireSettings, trend: np.ndarray, tie_rank: np.ndarray) -> Blend:
    weights = fire.history_weight, fire.user_side.weight, fire.item_side.weight, fire.repeat_weight
    parts = np.array([(trend + _TREND_OFFSET) ** fire.trend_power, fire.trend_weight * trend], np.float32)
    starts = np.arange(0, len(trend), STRETCH)
    boost_peaks, bonus_peaks = np.maximum.reduceat(parts, starts, axis=1)
    by_trend = Trend(parts[0], parts[1], boost_peaks, bonus_peaks, np.minimum.reduceat(tie_rank, starts))
    return Blend(np.array(weights, np.float32), fire.blend == "scaled", by_trend)


def score_users(
    block: Histories,
    neighbours: Neighbourhood,
    filters: ItemFilters,
    trend: np.ndarray,
    fire: FireSettings,
    task: Task,
) -> Iterator[tuple[slice, Lists]]:
    """Lists for a few hundred rows of W at a time. Users of one profile share work if they are adjacent."""
    weights, audience = block.weights, block.audience
    blend = blend_of(fire, trend, task.rules.tie_rank)
    wanted = task.wanted or sparse.empty(weights.height, weights.width)
    length = task.rules.longest(task.top_n)
    lowered = weights.values * (fire.low_pass * sparse.inverse_root(filters.degrees) ** 2)[weights.columns]
    queries = weights.with_values(lowered).scipy() @ filters.vectors
    start, head = 0, max(weights.width // 8 // STRETCH * STRETCH, _SMALLEST_HEAD)
    while start < weights.height:
        rows = slice(start, min(start + int(np.clip(_CHUNK_CELLS // head, 16, _CHUNK_USERS)), weights.height))
        own = weights.view(rows), audience.profiles[rows], audience.access.view(rows)
        chunk = _Chunk(*own, queries[rows], queries[rows] @ filters.vectors[:head].T, wanted.view(rows))
        items = blank_lists(rows.stop - start, length)
        lists = Lists(items, np.zeros(items.shape, np.float32), items.copy(), items.copy())
        products = _fill_lists(chunk, neighbours, filters, blend, task.rules, task.explains, lists)
        yield rows, lists
        start, head = rows.stop, _next_head(head, products / len(items))


def _next_head(head: int, products: float) -> int:
    """The head grows while the items after it cost more than it does."""
    if _PRODUCT_COST * products > head:
        return 2 * head
    return (
        max(head // 2 // STRETCH * STRETCH, _SMALLEST_HEAD) if 8 * _PRODUCT_COST * products < head else head
    )


@allocating_kernel
def _fill_lists(
    chunk: _Chunk,
    neighbours: Neighbourhood,
    filters: ItemFilters,
    blend: Blend,
    rules: Rules,
    explains: bool,
    lists: Lists,
) -> int:
    """Returns how many ⟨q, v⟩ it took after the head."""
    width, stretches, head = chunk.weights.width, len(blend.trend.boost_peaks), chunk.low_pass.shape[1]
    signals, peaks = np.zeros((4, stretches * STRETCH), np.float32), np.zeros((4, stretches), np.float32)
    shares, shared = np.zeros(4, np.float32), np.zeros(width, np.float32)
    by_profile = np.zeros(filters.side.between.width + 1, np.float32)
    item_place, profile_place = np.full(width, -1, np.int32), np.full(len(by_profile), -1, np.int32)
    has_p2 = len(filters.side.between.values) > 0 or filters.side.identity != 0
    previous, products = -2, 0
    for user, profile in enumerate(chunk.profiles):
        own = slice(chunk.weights.starts[user], chunk.weights.starts[user + 1])
        items, values = chunk.weights.columns[own], chunk.weights.values[own]
        scores = Scores(
            signals, peaks, shares, chunk.queries[user], filters.vectors, filters.lengths, head, blend.trend
        )

        history_signal(items, values, filters.graph, chunk.low_pass[user], signals[HISTORY], peaks[HISTORY])
        find_peaks(signals[HISTORY], peaks[HISTORY])
        peak, spent = history_peak(scores)
        shares[HISTORY] = _share(peak, blend, HISTORY)
        if profile != previous:
            profile_signal(profile, neighbours, shared)
        if profile != previous or neighbours.identity != 0:
            for item in range(width):
                signals[USER_FEATURES, item] = shared[item]
            add_entries(items, values, neighbours.identity, signals[USER_FEATURES])
            _weigh(scores, blend, USER_FEATURES)
        if has_p2 and (blend.weights[ITEM_FEATURES] or rules.slots):
            p2 = signals[ITEM_FEATURES, :width]
            item_feature_signal(items, values, filters.side, filters.profiles, by_profile, p2)
            _weigh(scores, blend, ITEM_FEATURES)
        if blend.weights[REPEAT]:
            signals[REPEAT] = 0
            add_entries(items, values, 1.0, signals[REPEAT])
            _weigh(scores, blend, REPEAT)

        for entry in range(chunk.wanted.starts[user], chunk.wanted.starts[user + 1]):
            chunk.wanted.values[entry] = score_of(scores, chunk.wanted.columns[entry])
        best = lists.items[user]
        previous, products = profile, products + spent + find_best(scores, rules, chunk.access, user, best)
        slots = _add_newcomers(signals[ITEM_FEATURES], rules, chunk.access, user, best) if rules.slots else 0
        count = _describe(scores, best, slots, lists.scores[user], lists.sources[user])
        if explains:
            because = lists.because[user]
            find_reasons(items, values, best[:count], filters, shares, item_place, profile_place, because)
    return products


@kernel
def _weigh(scores: Scores, blend: Blend, source: int) -> None:
    scores.peaks[source] = 1
    scores.shares[source] = _share(find_peaks(scores.signals[source], scores.peaks[source]), blend, source)


@kernel
def _share(peak: np.float32, blend: Blend, source: int) -> np.float32:
    if not blend.scaled:
        return blend.weights[source]
    return np.float32(blend.weights[source] / peak if peak > 1e-30 else 0)


@allocating_kernel
def _add_newcomers(p2: np.ndarray, rules: Rules, access: Access, row: int, best: np.ndarray) -> int:
    keys, newcomers = new_heap(len(best)), np.empty_like(best)
    for item in rules.newcomers:
        if p2[item] > 0 and permits(rules, access, row, item):
            enter(keys, newcomers, p2[item], item, rules)
    drain(keys, newcomers)
    return fill_slots(best, newcomers, rules)


@kernel
def _describe(scores: Scores, best: np.ndarray, slots: int, values: np.ndarray, sources: np.ndarray) -> int:
    """Fill in a list's scores and sources, and return its length."""
    count = 0
    for item in best:
        if item >= 0:
            values[count], sources[count] = score_of(scores, item), source_of(scores, item)
            count += 1
    sources[count - slots : count] = ITEM_FEATURES
    return count
