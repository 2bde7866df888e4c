"""A user's candidates beyond the model's own, and the signals of each. docs/ranker.md lists them.

A signal is named `group.name`, and holds a number for each pair of a user and a candidate.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from recs_core.numerics.constraints import Constraints, blank_lists, first_permitted, select_per_row
from recs_core.numerics.own_items import FACTS, OwnItems
from recs_core.numerics.sparse import Csr
from recs_core.ranker.kernels import candidates
from recs_core.ranker.kernels.visits import latest_visits

Signals = dict[str, np.ndarray]

_LINKED, _TRENDING, _OWN = 30, 20, 50  # Candidates from each graph, from each trend, and of the user's own.
_TRENDS_OFFERED = ("trend.day", "trend.month", "trend.newcomers_month")
_TRENDING_DEPTH = 2000  # How far down a trend to look for items that a user may have.
_RECENT_VISITS, _PROMOTED = 10, 30
_SMALL_SHARE = np.float32(0.02)


class FeatureTables(NamedTuple):
    """What the ranker knows of the items, in the model's order."""

    items: Signals  # A number for each item.
    follows: Csr
    near: Csr
    features: Csr
    trending: list[np.ndarray]

    @staticmethod
    def of(items: Signals, follows: Csr, near: Csr, features: Csr) -> "FeatureTables":
        orders = [np.argsort(-items[name], kind="stable")[:_TRENDING_DEPTH] for name in _TRENDS_OFFERED]
        return FeatureTables(items, follows, near, features, [order.astype(np.int32) for order in orders])


class UserActivity(NamedTuple):
    """What some users have done."""

    own: OwnItems
    latest: Csr  # The items of the latest visit.
    recent: Csr  # Those of the latest few.

    @staticmethod
    def of(own: OwnItems, items: int) -> "UserActivity":
        return UserActivity(own, latest_visits(own, items, 1), latest_visits(own, items, _RECENT_VISITS))


def more_candidates(
    activity: UserActivity, feature_tables: FeatureTables, constraints: Constraints
) -> np.ndarray:
    """Return a row of permitted items for each user, with gaps of −1 and perhaps with repeats."""
    found = []

    def places(count: int) -> np.ndarray:
        found.append(blank_lists(activity.recent.height, count))
        return found[-1]

    for graph in (feature_tables.follows, feature_tables.near):
        candidates.best_linked(activity.recent, graph, constraints, places(_LINKED))
    for items in feature_tables.trending:
        first_permitted(items, constraints, places(_TRENDING))
    select_per_row(activity.own.matrix("recent_weight", feature_tables.near.width), constraints, places(_OWN))
    first_permitted(constraints.promoted, constraints, places(min(len(constraints.promoted), _PROMOTED)))
    return np.hstack(found)


def signals_of(
    pairs: Csr,
    is_candidate: np.ndarray,
    scores: Mapping[str, np.ndarray],
    activity: UserActivity,
    feature_tables: FeatureTables,
) -> tuple[Signals, np.ndarray]:
    """Compute distinct pairs' signals, the model's `scores` among them, and the item that each follows."""
    personal = dict(scores)
    for name, weights in (("latest", activity.latest), ("recent", activity.recent)):
        personal[f"sequence.follows_{name}"], followed = candidates.linked_sums(
            weights, feature_tables.follows, pairs
        )
        personal[f"sequence.near_{name}"], beside = candidates.linked_sums(
            weights, feature_tables.near, pairs
        )
        if len(feature_tables.features.values):
            personal[f"item_features.like_{name}"] = candidates.likeness(
                weights, feature_tables.features, pairs
            )
    signals, sizes = {}, np.diff(pairs.indptr)
    for name, values in personal.items():
        largest = row_totals(np.maximum, values * is_candidate, pairs.indptr)
        share = np.maximum(values, 0) / np.repeat(np.maximum(largest, np.float32(1e-20)), sizes)
        signals[name] = np.minimum(share, 2)  # Only a pair that is no candidate can be above 1.
        signals[f"{name}_log"] = np.log1p(signals[name] / _SMALL_SHARE)
    of_users = _user_signals(activity.own, feature_tables.items)
    signals |= {name: np.repeat(values.astype(np.float32), sizes) for name, values in of_users.items()}
    signals |= {name: values.take(pairs.indices) for name, values in feature_tables.items.items()}
    signals |= _repeat_signals(pairs, activity.own, np.expm1(signals["user.visits"]))
    return signals, np.where(followed >= 0, followed, beside)


def row_totals(combine: np.ufunc, values: np.ndarray, indptr: np.ndarray) -> np.ndarray:
    """Combine the values of each row, along the last axis. An empty row gives zero."""
    totals, filled = np.zeros((*values.shape[:-1], len(indptr) - 1), values.dtype), np.diff(indptr) > 0
    totals[..., filled] = combine.reduceat(values, indptr[:-1][filled], axis=-1)
    return totals


def group_of(signal: str) -> str:
    return signal.partition(".")[0]


def _user_signals(own: OwnItems, items: Signals) -> Signals:
    facts, count = dict(zip(FACTS, own.facts.T, strict=True)), np.diff(own.indptr)
    events = row_totals(np.add, facts["events"], own.indptr)

    def mean_of(signal: str) -> np.ndarray:
        against_all = items[signal][own.items] - items[signal].mean()
        return row_totals(np.add, against_all, own.indptr) / np.maximum(count, 1)

    return {
        "user.is_new": count == 0,
        "user.events": np.log1p(events),
        "user.visits": np.log1p(row_totals(np.maximum, facts["first_visits_back"] + 1, own.indptr)),
        "user.idle": np.log1p(row_totals(np.minimum, facts["days"], own.indptr)),
        "user.age": np.log1p(row_totals(np.maximum, facts["first_days"], own.indptr)),
        "user.repeats": (events - count) / np.maximum(events, 1),
        "user.popularity": mean_of("trend.ever"),
        "user.in_season": mean_of("trend.in_season"),
    }


def _repeat_signals(pairs: Csr, own: OwnItems, visits: np.ndarray) -> Signals:
    entries = candidates.entries_in(own.matrix("events", pairs.width), pairs)
    had, facts = np.flatnonzero(entries >= 0), np.zeros((len(FACTS) + 2, len(entries)), np.float32)
    found = own.facts[entries[had]].T
    facts[:, had] = [*np.log1p(found), np.ones(len(had)), found[FACTS.index("events")] / visits[had]]
    return {f"repeat.{name}": x for name, x in zip([*FACTS, "had", "per_visit"], facts, strict=True)}
