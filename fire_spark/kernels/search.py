"""A user's exact top N, with the low-pass term computed for few of the items.

For an item that term is ⟨q, v⟩, which is at most |q| |v|. Items come in the order of falling |v|. A matrix
product has scored the first of them, the *head*. Any other gets its ⟨q, v⟩ only if the bound lets it reach
the list.
"""

from typing import NamedTuple

import numpy as np

from fire_spark.kernels.signals import HISTORY, ITEM_FEATURES, REPEAT, STRETCH, TREND, USER_FEATURES
from recs_core.numerics.compiled import allocating_kernel, kernel
from recs_core.numerics.constraints import Constraints, enter, permits
from recs_core.numerics.heap import bar_of, drain, loses_tie, new_heap
from recs_core.numerics.vectors import dot

_MARGIN = np.float32(1e-5)  # For rounding, which a bound and its score do differently.


class Trend(NamedTuple):
    """The trend's two terms for each item, and their largest in each stretch."""

    boost: np.ndarray  # (t + 0.001)^γ
    bonus: np.ndarray  # δ4 t
    boost_peaks: np.ndarray
    bonus_peaks: np.ndarray


class Scores(NamedTuple):
    """One user's scores, in parts. Rows of `signals` are numbered as the sources are."""

    signals: np.ndarray
    peaks: np.ndarray  # Of each stretch of each signal.
    shares: np.ndarray  # The factors that make δ n(P) of each P.
    query: np.ndarray  # q
    vectors: np.ndarray
    lengths: np.ndarray
    head: int
    trend: Trend


@kernel
def find_peaks(row: np.ndarray, peaks: np.ndarray) -> np.float32:
    """Find each stretch's largest entry, and return the largest of all. A peak that is zero stays so."""
    # Positive floats order as their bits do, and a maximum of integers compiles to vector instructions.
    bits, found, overall = row.view(np.int32), peaks.view(np.int32), np.int32(0)
    for stretch in range(len(peaks)):
        largest = np.int32(0)
        if found[stretch]:
            for place in range(STRETCH):
                largest = max(largest, bits[np.uint64(stretch * STRETCH + place)])
        found[stretch], overall = largest, max(overall, largest)
    return np.int32(overall).view(np.float32)


@kernel
def graph_peak(scores: Scores) -> tuple[np.float32, int]:
    """Return the largest entry of P3, and how many ⟨q, v⟩ it took."""
    row, peaks, reach = scores.signals[HISTORY], scores.peaks[HISTORY], reach_of(scores.query)
    peak, products = np.float32(0), 0
    for stretch in range(len(peaks)):
        start = stretch * STRETCH
        if start < scores.head:
            peak = max(peak, peaks[stretch])
        elif peaks[stretch] + reach * scores.lengths[start] > peak:
            for item in range(start, min(start + STRETCH, len(scores.lengths))):
                if row[item] + reach * scores.lengths[item] > peak:
                    peak, products = max(peak, _history(scores, item)), products + 1
    return peak, products


@allocating_kernel
def find_best(
    scores: Scores, constraints: Constraints, best_ranks: np.ndarray, row: int, best: np.ndarray
) -> int:
    """Fill `best`, and return how many ⟨q, v⟩ it took. `best_ranks` has each stretch's smallest tie rank."""
    signals, peaks, shares, trend = scores.signals, scores.peaks, scores.shares, scores.trend
    keys, bar, products = new_heap(len(best)), np.float32(-np.inf), 0
    bounds, reach = np.empty(STRETCH, np.float32), shares[HISTORY] * reach_of(scores.query)
    for stretch in range(peaks.shape[1]):
        start = stretch * STRETCH
        slack = reach if start >= scores.head else np.float32(0)
        most = _blended(peaks, shares, np.uint64(stretch)) + slack * scores.lengths[start]
        most = most * trend.boost_peaks[stretch] + trend.bonus_peaks[stretch]
        if most < bar or loses_tie(most, best_ranks[stretch], keys):
            continue
        size, contenders = min(STRETCH, len(scores.lengths) - start), np.int32(0)
        for place in range(size):
            at = np.uint64(start + place)
            bound = (_blended(signals, shares, at) + slack * scores.lengths[at]) * trend.boost[at]
            bounds[place] = bound + trend.bonus[at]
            contenders = np.int32(contenders + np.int32(bounds[place] >= bar))
        for place in range(size if contenders else 0):
            item = start + place
            if bounds[place] < bar or loses_tie(bounds[place], constraints.tie_rank[item], keys):
                continue
            if constraints.eligible[item]:
                score, products = score_of(scores, item), products + int(slack > 0)
                if score >= bar and permits(constraints, row, item):
                    enter(keys, best, score, item, constraints)
                    bar = bar_of(keys) - _MARGIN * abs(bar_of(keys))
    drain(keys, best)
    return products


@kernel
def score_of(scores: Scores, item: int) -> np.float32:
    history, by_users, by_items, repeat = _parts(scores, item)
    return (history + by_users + by_items + repeat) * scores.trend.boost[item] + scores.trend.bonus[item]


@kernel
def source_of(scores: Scores, item: int) -> int:
    """Name the largest part of a score. With nothing personal, it is the trend."""
    source, largest = TREND, max(scores.trend.bonus[item], np.float32(0))
    for index, part in enumerate(_parts(scores, item)):
        if part * scores.trend.boost[item] > largest:
            source, largest = index, part * scores.trend.boost[item]
    return source


@kernel
def raw_parts(scores: Scores, item: int) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    """Return P3, its low-pass term, P1 and P2."""
    low_pass, signals = _low_pass(scores, item), scores.signals
    history = signals[HISTORY, item] + (low_pass if item >= scores.head else np.float32(0))
    return history, low_pass, signals[USER_FEATURES, item], signals[ITEM_FEATURES, item]


@kernel
def _parts(scores: Scores, item: int) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    signals, shares = scores.signals, scores.shares
    return (
        shares[HISTORY] * _history(scores, item),
        shares[USER_FEATURES] * signals[USER_FEATURES, item],
        shares[ITEM_FEATURES] * signals[ITEM_FEATURES, item],
        shares[REPEAT] * signals[REPEAT, item],
    )


@kernel
def _history(scores: Scores, item: int) -> np.float32:
    return scores.signals[HISTORY, item] + (_low_pass(scores, item) if item >= scores.head else np.float32(0))


@kernel
def _low_pass(scores: Scores, item: int) -> np.float32:
    return dot(scores.query, scores.vectors[np.uint64(item)])


@kernel
def share_of(delta: np.float32, peak: np.float32, is_scaled: bool) -> np.float32:
    """Return the factor that makes δ n(P) of a P with this largest entry."""
    if not is_scaled:
        return delta
    return np.float32(delta / peak if peak > 1e-30 else 0)


@kernel
def _blended(rows: np.ndarray, shares: np.ndarray, at: np.uint64) -> np.float32:
    return (
        shares[0] * rows[0, at] + shares[1] * rows[1, at] + shares[2] * rows[2, at] + shares[3] * rows[3, at]
    )


@kernel
def reach_of(query: np.ndarray) -> np.float32:
    return np.sqrt(dot(query, query)) * (np.float32(1) + _MARGIN)
