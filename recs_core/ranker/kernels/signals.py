"""The signals that the ranker orders candidates by. docs/ranker.md lists them.

A signal is named `group.name`, and has a value for each entry of `pairs`, a users × items matrix of
candidates.
"""

import numpy as np

from recs_core.numerics.own_items import FACTS, OwnItems
from recs_core.numerics.sparse import Csr
from recs_core.ranker.kernels.candidates import entries_in
from recs_core.ranker.kernels.pairs import feature_scores, graph_scores, reduce_rows
from recs_core.ranker.kernels.signal_set import SignalSet
from recs_core.ranker.kernels.tables import FeatureTables, Signals, UserActivity

_MAX_SHARE = 2  # Only a pair that is no candidate for `recommendations` can score above the yardstick.
_SMALL_SHARE = np.float32(0.02)  # Below this share, the logarithmic signal flattens toward zero.


def group_of(signal: str) -> str:
    """Return the group in a signal's name: "trend" for "trend.day"."""
    group, _, _ = signal.partition(".")
    return group


def compute_signals(
    pairs: Csr,
    personal_scores: Signals,
    yardsticks: np.ndarray,
    own_items: OwnItems,
    feature_tables: FeatureTables,
) -> Signals:
    """Compute every signal for each entry of `pairs`, the shortlists, whose rows must have no repeats.

    Each of the `personal_scores` gives two signals: its share of the user's value in that score's column of
    `yardsticks`, and a logarithm of that share. The rest describe the user, the item, and the user's earlier
    events on the item.
    """
    signals: Signals = {}
    for (name, scores), by_user in zip(personal_scores.items(), yardsticks.T, strict=True):
        signals[name] = _share_of(by_user, scores, pairs)
        signals[f"{name}_log"] = np.log(1 + signals[name] / _SMALL_SHARE)  # `log1p` is not vectorised.

    pairs_per_user = np.diff(pairs.indptr)
    for name, by_user in _user_signals(own_items, feature_tables).items():
        signals[name] = np.repeat(by_user.astype(np.float32), pairs_per_user)
    for name, by_item in feature_tables.items.items():
        signals[name] = by_item.take(pairs.indices)

    # That signal is log(1 + visits), so this recovers the count.
    visit_counts = np.expm1(signals["user.visits"])
    signals |= _repeat_signals(pairs, own_items, visit_counts, feature_tables.signal_set)
    return signals


def visit_scores(
    pairs: Csr, activity: UserActivity, feature_tables: FeatureTables
) -> tuple[Signals, np.ndarray]:
    """Score each entry by both graphs and by features, from the user's latest and from their recent visits.

    Also returns, for each entry, the recent item that contributed most through `follows`, or failing that
    through `near`, or −1.

    `pairs` is the shortlists, users × items. The graph `follows` links an item to those in later visits, and
    `near` to those in the same or earlier visits. `activity.latest` has the items of each user's last visit,
    and `activity.recent` those of the last few, with less weight for an earlier visit.
    """
    scores = {}
    preceding_items = {}
    has_features = len(feature_tables.features.values) > 0
    for visits, weights in (("latest", activity.latest), ("recent", activity.recent)):
        scores[f"sequence.follows_{visits}"], by_follows = graph_scores(
            weights, feature_tables.follows, pairs
        )
        scores[f"sequence.near_{visits}"], by_near = graph_scores(weights, feature_tables.near, pairs)
        preceding_items[visits] = np.where(by_follows >= 0, by_follows, by_near)
        if has_features:
            scores[f"item_features.like_{visits}"] = feature_scores(weights, feature_tables.features, pairs)
    return scores, preceding_items["recent"]


def best_candidate_scores(personal_scores: Signals, pairs: Csr, is_candidate: np.ndarray) -> np.ndarray:
    """Return users × scores: the largest value of each score among the user's candidates in `pairs`."""
    columns = [
        reduce_rows(np.maximum, scores * is_candidate, pairs.indptr) for scores in personal_scores.values()
    ]
    return np.stack(columns, axis=1)


def _share_of(yardsticks: np.ndarray, scores: np.ndarray, pairs: Csr) -> np.ndarray:
    """Divide each entry's score by its user's yardstick, so that users are comparable.

    `pairs` is users × items. A negative score counts as zero. An entry such as a cold item can score above
    the yardstick, so the share is capped.
    """
    divisors = np.repeat(np.maximum(yardsticks, np.float32(1e-20)), np.diff(pairs.indptr))
    return np.minimum(np.maximum(scores, 0) / divisors, _MAX_SHARE)


def _user_signals(own_items: OwnItems, feature_tables: FeatureTables) -> Signals:
    """Compute the signals that depend only on the user, with a value for each user.

    `own_items` has *facts* for each pair of a user and an item: its number of "events", the "days" since the
    latest of them, and the age of the first in days and in visits. Of the items' signals, "trend.ever" is the
    popularity with no decay, and "trend.in_season" compares the week's with that.
    """
    time_unit = feature_tables.signal_set.time_unit
    facts = dict(zip(FACTS, own_items.facts.T, strict=True))
    indptr = own_items.indptr
    item_counts = np.diff(indptr)
    event_counts = reduce_rows(np.add, facts["events"], indptr)
    visit_counts = reduce_rows(np.maximum, facts["first_visits_back"] + 1, indptr)
    days_since_latest = reduce_rows(np.minimum, facts["days"], indptr)
    days_since_first = reduce_rows(np.maximum, facts["first_days"], indptr)

    def mean_over_own_items(signal: str) -> np.ndarray:
        """Average an item signal over each user's items, relative to its mean over the catalogue."""
        values = feature_tables.items[signal]
        deviations = values[own_items.items] - values.mean()
        return reduce_rows(np.add, deviations, indptr) / np.maximum(item_counts, 1)

    return {
        "user.is_new": item_counts == 0,
        "user.events": np.log1p(event_counts),
        "user.visits": np.log1p(visit_counts),
        "user.idle": np.log1p(days_since_latest / time_unit),
        "user.age": np.log1p(days_since_first / time_unit),
        "user.repeats": (event_counts - item_counts) / np.maximum(event_counts, 1),
        "user.popularity": mean_over_own_items("trend.ever"),
        "user.in_season": mean_over_own_items("trend.in_season"),
    }


def _repeat_signals(
    pairs: Csr, own_items: OwnItems, visit_counts: np.ndarray, signal_set: SignalSet
) -> Signals:
    """Compute how often and how lately the user had each entry's item. All are zero if the user never had it.

    `visit_counts` has, for each entry, the number of its user's visits.

    `pairs` is the shortlists, users × items. `own_items` has *facts* for each item that a user had: the
    number of events, their ages in days and in visits, and two decayed sums. Each fact's logarithm is a
    signal, and so is each kind of event that the user had with the item.
    """
    own_entries = entries_in(own_items.matrix("events", pairs.width), pairs)
    repeats = np.flatnonzero(own_entries >= 0)
    repeated_entries = own_entries[repeats]
    facts = dict(zip(FACTS, own_items.facts[repeated_entries].T, strict=True))
    for name in ("days", "first_days"):
        facts[name] = facts[name] / signal_set.time_unit

    values_at_repeats = {name: np.log1p(values) for name, values in facts.items()}
    values_at_repeats["had"] = np.ones(len(repeats))
    values_at_repeats["per_visit"] = facts["events"] / visit_counts[repeats]
    for number, kind in enumerate(signal_set.kinds):
        values_at_repeats[f"kind_{kind}"] = own_items.has_kind(number)[repeated_entries]
    signals = {}
    for name, values in values_at_repeats.items():
        signal = np.zeros(len(own_entries), np.float32)
        signal[repeats] = values
        signals[f"repeat.{name}"] = signal
    return signals
