"""What carried lists cost beside fresh ones, as measured on a sample, and how many to make anew for that.

A list's *worth* is the sum of its items' present scores, discounted by rank as in DCG. Under the ranker a
score is a chance of being chosen, so that is the DCG to expect. A user counts by their chance of coming back,
which is taken to fall as 1 / (1 + the days since their latest event).
"""

from typing import NamedTuple

import numpy as np

from recs_core.config.periods import DAY

# Of `update.max_loss`. Once more lists must be made, going this far leaves a margin for the sample's error.
_AIMED_SHARE = 0.5


class SampledLists(NamedTuple):
    """The sampled users, with a value for each in every array."""

    latest_times: np.ndarray  # Of each user's latest event.
    fresh_worths: np.ndarray
    carried_worths: np.ndarray  # The same as the fresh one for a user who gets a new list anyway.


class Verdict(NamedTuple):
    """The outcome of the check."""

    loss: float  # The share of the fresh lists' worth that carrying all the others would lose.
    remake_from: int | None  # Users with an event from this time on need a new list too. None for nobody.


def list_worths(list_rows: np.ndarray, ranks: np.ndarray, scores: np.ndarray, list_count: int) -> np.ndarray:
    """Return each list's worth, given the list, the rank and the score of each of their places."""
    return np.bincount(list_rows, np.maximum(scores, 0) / np.log2(ranks + 1), list_count)


def judge(sample: SampledLists, first_time: int, latest: int, max_loss: float) -> Verdict:
    """Measure the loss. If it is too large, find how far back in idle time lists must be made anew.

    The log runs from `first_time` to `latest`. A user without events counts as idle for all of that.
    """
    idle_days = (latest - np.maximum(sample.latest_times, first_time)) / DAY
    chances = 1 / (1 + idle_days)
    total_worth = np.sum(chances * sample.fresh_worths)
    if total_worth == 0:
        return Verdict(loss=0, remake_from=None)
    losses = chances * np.maximum(sample.fresh_worths - sample.carried_worths, 0) / total_worth
    loss = float(losses.sum())
    if loss <= max_loss:
        return Verdict(loss, remake_from=None)

    longest_idle_first = np.argsort(sample.latest_times, kind="stable")
    carried_count = np.searchsorted(np.cumsum(losses[longest_idle_first]), _AIMED_SHARE * max_loss, "right")
    return Verdict(loss, remake_from=int(sample.latest_times[longest_idle_first[carried_count]]))
