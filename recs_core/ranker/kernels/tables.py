"""What the ranker's candidates and signals are computed from, besides the model's scores."""

from typing import NamedTuple

import numpy as np

from recs_core.numerics.matrix import keep_entries
from recs_core.numerics.own_items import OwnItems
from recs_core.numerics.sparse import Csr
from recs_core.ranker.kernels.signal_set import SignalSet
from recs_core.ranker.kernels.visits import latest_visits

Signals = dict[str, np.ndarray]  # Each signal's values, under its name `group.name`.

# The top items of each of these signals are candidates, if the log has the signal.
_CANDIDATE_TRENDS = (
    "trend.day",
    "trend.month",
    "trend.newcomers_month",
    "trend.10_minutes",
    "trend.2_hours",
    "trend.freshness",
)
_TRENDING_DEPTH = 2000  # How far down a trend to look for items that a user's list may hold.
_RECENT_VISITS = 10


class FeatureTables(NamedTuple):
    """What the ranker knows of the items, numbered by the model's item index."""

    items: Signals  # The signals that depend only on the item, with a value for each item.
    follows: Csr  # items × items: what comes in the visits after an item.
    near: Csr  # items × items: what comes in the same visit as an item, or in the visits before it.
    features: Csr  # items × features, in rows of length 1.
    trending: list[np.ndarray]  # For each trend that gives candidates, its top items in order.
    signal_set: SignalSet  # The time scales and the kinds of event that `items` has.

    @staticmethod
    def of(items: Signals, follows: Csr, near: Csr, features: Csr) -> "FeatureTables":
        """Build the feature tables from what a saved model stores, and list the top items of a few trends.

        `items` has each item's signals, and `features` its feature vector. The graph `follows` links an item
        to those in later visits, and `near` to those in the same or earlier visits. The ranker adds each
        trend's top items to a user's candidates.
        """
        trending = []
        for name in filter(items.__contains__, _CANDIDATE_TRENDS):
            by_falling_trend = np.argsort(-items[name], kind="stable")
            trending.append(by_falling_trend[:_TRENDING_DEPTH].astype(np.int32))
        return FeatureTables(items, follows, near, features, trending, SignalSet.of(items))

    def leading_only_to(self, is_eligible: np.ndarray) -> "FeatureTables":
        """Take the other items out of the trends and the graphs' rows. Eligible ones keep their signals."""
        return self._replace(
            follows=keep_entries(self.follows, is_eligible[self.follows.indices]),
            near=keep_entries(self.near, is_eligible[self.near.indices]),
            trending=[items[is_eligible[items]] for items in self.trending],
        )


class UserActivity(NamedTuple):
    """What some users have done."""

    own_items: OwnItems
    latest: Csr  # users × items: the items of the latest visit.
    recent: Csr  # users × items: the items of the latest few visits, with less weight for an earlier visit.

    @staticmethod
    def of(own_items: OwnItems, item_count: int) -> "UserActivity":
        """Gather what the ranker's candidates and signals need to know of some users.

        `own_items` says how often and how lately each user had each item. `latest` and `recent` are users ×
        items, for the last visit and for the last few, with less weight for an earlier visit.
        """
        return UserActivity(
            own_items=own_items,
            latest=latest_visits(own_items, item_count, 1),
            recent=latest_visits(own_items, item_count, _RECENT_VISITS),
        )
