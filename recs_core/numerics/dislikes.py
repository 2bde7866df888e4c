"""The items that a user sent back or disliked. They are never the reason for that user's list.

a user's weights on an item, by time     disliked
1, −1                                    yes: sent back
0.1, 1, −1, 0.1                          yes: only views are left
5, −1                                    no: four of five were kept
1, −1, 1                                 no: bought again
0.1, 0                                   yes: the latest event has no weight
1, on a scale of five stars              yes: a low rating
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.events import EventBlock, run_starts, run_stops
from recs_core.numerics.refunds import cancel_refunds
from recs_core.numerics.sparse import Csr

_RATING_WORDS = {"rating", "ratings", "star", "stars"}
_OTHER_WORDS = {"quantity", "qty", "count", "units", "amount", "case", "if"}  # Of counts, or kinds of event.
_TOP_RATINGS = (5, 10)
# Of the highest weight. People mostly rate what they like, while most quantities and kinds of event are low.
_MIN_MEAN_RATING = 0.65
_MIN_LIKED_RATING = 0.5  # Of the highest rating.


class WeightSummary(NamedTuple):
    """What tells ratings from other weights, of one block or of the whole log."""

    event_count: int
    total: float
    lowest: float
    highest: float
    are_half_steps: bool  # Whether every weight is a multiple of 0.5.

    @staticmethod
    def of(weights: np.ndarray) -> "WeightSummary":
        """Summarise one block's weights."""
        return WeightSummary(
            event_count=len(weights),
            total=float(weights.sum(dtype=float)),
            lowest=float(weights.min(initial=np.inf)),
            highest=float(weights.max(initial=-np.inf)),
            are_half_steps=bool(np.all(weights % 0.5 == 0)),
        )

    @staticmethod
    def combine(blocks: Sequence["WeightSummary"]) -> "WeightSummary":
        """Summarise the weights of all these blocks."""
        return WeightSummary(
            event_count=sum(block.event_count for block in blocks),
            total=sum(block.total for block in blocks),
            lowest=min(block.lowest for block in blocks),
            highest=max(block.highest for block in blocks),
            are_half_steps=all(block.are_half_steps for block in blocks),
        )


def min_liked_rating(weight_sql: str, weights: WeightSummary) -> float | None:
    """Return the lowest rating that is no dislike, or None if the weights are not ratings.

    The names in `weight_sql`, the setting `events.weight`, decide that. Where they say nothing, the weights
    are ratings if they go in half steps up to 5 or 10, and are mostly high.
    """
    without_texts = re.sub(r"'[^']*'", "", weight_sql)
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", without_texts)}
    is_on_a_scale = weights.are_half_steps and weights.lowest >= 0 and weights.highest in _TOP_RATINGS
    is_mostly_high = weights.total >= _MIN_MEAN_RATING * weights.highest * weights.event_count
    looks_like_ratings = is_on_a_scale and is_mostly_high and words.isdisjoint(_OTHER_WORDS)
    if looks_like_ratings or not words.isdisjoint(_RATING_WORDS):
        return _MIN_LIKED_RATING * weights.highest
    return None


def disliked_items(events: EventBlock, min_rating: float | None) -> Csr:
    """Return users × items, with an entry for each item that its user sent back or disliked.

    `min_rating` is the lowest rating that is no dislike, or None if the weights are not ratings.
    """
    user_rows = events.user_rows
    pair_starts = run_starts(user_rows, events.items)
    pair_stops = run_stops(pair_starts, len(user_rows))
    latest_weights = events.weights[pair_stops - 1]

    is_disliked = (latest_weights == 0) | _is_sent_back(events, pair_starts, pair_stops)
    if events.timeline.repeats == "latest":
        is_disliked |= latest_weights < 0
    if min_rating is not None:
        is_disliked |= latest_weights < min_rating
    disliked = pair_starts[is_disliked]
    shape = (len(events.users), events.catalogue_size)
    return sparse.from_entries(user_rows[disliked], events.items[disliked], values=1, shape=shape)


def _is_sent_back(events: EventBlock, pair_starts: np.ndarray, pair_stops: np.ndarray) -> np.ndarray:
    """Mark the pairs with a refund that leaves nothing of the events that are as heavy as the refund.

    Lighter events are left out, since any number of views does not make up for a purchase that was returned.
    """
    weights = events.weights
    largest_refunds = -np.minimum.reduceat(weights, pair_starts)
    is_light = (weights > 0) & (weights < np.repeat(largest_refunds, pair_stops - pair_starts))
    kept_weights = cancel_refunds(pair_starts, events.times, np.where(is_light, np.float32(0), weights))
    return (largest_refunds > 0) & (np.add.reduceat(kept_weights, pair_starts) == 0)
