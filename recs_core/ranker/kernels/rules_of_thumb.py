"""The simple orders that the ranker must beat. Each is a weighted sum of a few of the ranker's signals."""

from typing import NamedTuple

import numpy as np

from recs_core.ranker.kernels.signal_set import SignalSet
from recs_core.ranker.kernels.tables import Signals

# Trends are logarithms, so a sum of signals stands for a product.
_POPULARITY_FOR_TIES = {"trend.ever": 0.001}
_COVISITS = {"sequence.follows_recent_log": 0.25, "sequence.near_recent_log": 0.25}
# The first weight is so large that every own item comes before all others, which the trend then orders.
_OWN_ITEMS_FIRST = {"repeat.had": 20.0, "trend.week": 0.1}
_LATEST_FIRST = {"repeat.days": -1.0}
_MOST_CHOSEN_FIRST = {"repeat.recent_weight": 5.0}
_WEIGHT_OF_A_KIND = 5.0


class RuleOfThumb(NamedTuple):
    """An order that a team could write in an afternoon."""

    description: str
    weights: dict[str, float]  # By signal.

    def scores(self, signals: Signals) -> np.ndarray:
        terms = (weight * signals[name].astype(np.float32) for name, weight in self.weights.items())
        return np.sum(list(terms), axis=0)


def trend_rules(signal_set: SignalSet) -> dict[str, RuleOfThumb]:
    """Return the order by each trend alone, under the name of that trend's signal. The longest is first."""
    rules = {}
    for trend in reversed(signal_set.trends):
        signal = f"trend.{trend}"
        rules[signal] = RuleOfThumb(_describe_trend(trend), _POPULARITY_FOR_TIES | {signal: 1})
    return rules


def personal_rules(signal_set: SignalSet, signals: Signals) -> list[RuleOfThumb]:
    """Return the orders by co-visits and by a user's own items, as far as the `signals` have either."""
    rules = []
    if any(signals[name].any() for name in _COVISITS):
        for description, weights in trend_rules(signal_set).values():
            rules.append(RuleOfThumb(f"co-visits times {description}", weights | _COVISITS))
    if signals["repeat.had"].any():
        latest_first = _OWN_ITEMS_FIRST | _LATEST_FIRST
        rules.append(RuleOfThumb("the user's latest items", latest_first))
        rules.append(RuleOfThumb("the user's most chosen items", _OWN_ITEMS_FIRST | _MOST_CHOSEN_FIRST))
        for kind in signal_set.kinds:
            weights = latest_first | {f"repeat.kind_{kind}": _WEIGHT_OF_A_KIND}
            rules.append(RuleOfThumb(f'the user\'s latest items, favouring the kind "{kind}"', weights))
    return rules


def _describe_trend(trend: str) -> str:
    """Put a key of `HALF_LIVES` in words: "the trend with a half-life of 10 minutes"."""
    if trend == "ever":
        return "popularity"
    span = trend.replace("_", " ") if "_" in trend else f"a {trend}"
    return f"the trend with a half-life of {span}"
