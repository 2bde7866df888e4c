"""The fixed blend: score = (δ3 n(P3) + δ1 n(P1) + δ2 n(P2) + δ5 n(W)) · (t + 0.001)^γ + δ4 t.

Each δ is a weight from the settings, n scales a user's row of a term to a maximum of 1, and t is the trend.
"""

from typing import NamedTuple

import numpy as np

from fire_spark.kernels.terms import HISTORY, ITEM_FEATURES, REPEAT, SEGMENT_SIZE, TREND, USER_FEATURES
from recs_core.config.fire import FireSettings
from recs_core.numerics.compiled import kernel
from recs_core.numerics.vectors import dot

_TREND_OFFSET = 0.001  # Lets an item without recent events keep some of its personal score.


class TrendTerms(NamedTuple):
    """How the trend t enters a score: personal terms · multiplier + addend."""

    multipliers: np.ndarray  # (t + 0.001)^γ of each item.
    addends: np.ndarray  # δ4 t of each item.
    max_multipliers: np.ndarray  # The largest multiplier in each segment of items.
    max_addends: np.ndarray  # The largest addend in each segment.


class UserScores(NamedTuple):
    """One user's scores before they are blended, so that only the items that matter need be finished."""

    terms: np.ndarray  # 4 × items: P3, P1, P2 and W. After the head, P3 lacks its low-pass term ⟨q, v⟩.
    segment_maxima: np.ndarray  # 4 × segments: the largest entry of `terms` in each segment, and at least 0.
    factors: np.ndarray  # Each term's `blend_factor`.
    query: np.ndarray  # q
    vectors: np.ndarray  # Each item's v.
    lengths: np.ndarray  # Each item's |v|, which falls as the index rises.
    head_size: int  # How many of the first items, the *head*, have their whole P3 in `terms`.
    trend: TrendTerms


def term_weights(settings: FireSettings) -> np.ndarray:
    """Return the blend's weights of P3, P1, P2 and the user's own items, in the order of the terms' rows."""
    return np.array(
        [
            settings.history_weight,
            settings.user_side.weight,
            settings.item_side.weight,
            settings.repeat_weight,
        ],
        np.float32,
    )


def trend_terms(trend: np.ndarray, settings: FireSettings) -> TrendTerms:
    """Compute how each item's trend t enters its score, which is personal terms · multiplier + addend.

    The multiplier is (t + 0.001)^`trend_power`, whose offset leaves some personal score to an item without
    recent events. The addend is `trend_weight` · t. Their maxima by segment let the search bound a segment.
    """
    multipliers = np.array((trend + _TREND_OFFSET) ** settings.trend_power, np.float32)
    addends = np.array(settings.trend_weight * trend, np.float32)
    segment_starts = np.arange(0, len(trend), SEGMENT_SIZE)
    return TrendTerms(
        multipliers=multipliers,
        addends=addends,
        max_multipliers=np.maximum.reduceat(multipliers, segment_starts),
        max_addends=np.maximum.reduceat(addends, segment_starts),
    )


@kernel
def blend_factor(weight: np.float32, maximum: np.float32, is_scaled: bool) -> np.float32:
    """Return what one term of a user's scores, such as P3, is multiplied by in the blend.

    That is the term's `weight`. If `is_scaled`, it is divided by the user's `maximum` of the term, so that
    terms of different sizes are comparable. A term with no positive value then counts for nothing.
    """
    if not is_scaled:
        return weight
    return np.float32(weight / maximum if maximum > 1e-30 else 0)


@kernel
def blended_score(scores: UserScores, item: int) -> np.float32:
    """Compute one user's score for an item by the fixed blend.

    The weighted P3, P1, P2 and own weight in W are added up. The sum is multiplied by a power of the item's
    trend, and a multiple of the trend is added.
    """
    history, similar_users, similar_items, repeat = _weighted_terms(scores, item)
    personal = history + similar_users + similar_items + repeat
    return personal * scores.trend.multipliers[item] + scores.trend.addends[item]


@kernel
def largest_source(scores: UserScores, item: int) -> int:
    """Find the term that adds most to one user's score for an item, for the lists' column `source`.

    Returns an index into `SOURCES`: 0 to 3 for P3, P1, P2 and the user's own items, or else `TREND`, which
    also wins ties.
    """
    source = TREND
    largest = max(scores.trend.addends[item], np.float32(0))
    for term, weighted in enumerate(_weighted_terms(scores, item)):
        contribution = weighted * scores.trend.multipliers[item]
        if contribution > largest:
            source = term
            largest = contribution
    return source


@kernel
def unweighted_parts(scores: UserScores, item: int) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    """Return an item's P3, the low-pass term alone, P1 and P2. The ranker learns its own weights for them."""
    low_pass = _low_pass_term(scores, item)
    terms = scores.terms
    # The stored P3 includes the low-pass term only for the items of the head.
    history = terms[HISTORY, item] + (low_pass if item >= scores.head_size else np.float32(0))
    return history, low_pass, terms[USER_FEATURES, item], terms[ITEM_FEATURES, item]


@kernel
def _weighted_terms(scores: UserScores, item: int) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    """Return one user's P3, P1, P2 and own weight in W for an item, each times its factor in the blend."""
    terms = scores.terms
    factors = scores.factors
    return (
        factors[HISTORY] * whole_history_term(scores, item),
        factors[USER_FEATURES] * terms[USER_FEATURES, item],
        factors[ITEM_FEATURES] * terms[ITEM_FEATURES, item],
        factors[REPEAT] * terms[REPEAT, item],
    )


@kernel
def whole_history_term(scores: UserScores, item: int) -> np.float32:
    """Return an item's P3. After the head, the stored value lacks the low-pass term, which is added here."""
    is_after_head = item >= scores.head_size
    return scores.terms[HISTORY, item] + (_low_pass_term(scores, item) if is_after_head else np.float32(0))


@kernel
def _low_pass_term(scores: UserScores, item: int) -> np.float32:
    """Compute the part of P3 that goes through V, for one user and item.

    It is the dot product of the user's *query*, their row of `fire.low_pass` · W D_I^−½ V, with the item's
    row of D_I^½ V. D_I holds the items' degrees.
    """
    return dot(scores.query, scores.vectors[np.uint64(item)])
