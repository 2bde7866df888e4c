"""The baselines that only count: popular items, trending items, and a user's own repeats."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from recs_core.config.settings import Settings
from recs_core.dataset.dataset import Dataset
from recs_core.errors import InputError
from recs_core.numerics.events import EventBlock, decayed_matrix
from recs_core.numerics.users import Users
from recs_core.runs.warm_start import PreviousRun
from recs_models.baseline import Baseline, Variant
from recs_models.dense import DenseScorer

_DEFAULT_HALF_LIFE_DAYS = 7  # Of the trend, on a log that is too small to pick a variant on.
_HALF_LIVES_IN_DAYS = (_DEFAULT_HALF_LIFE_DAYS, 1, 3, 15, 30)
_REPEATS_HALF_LIFE_DAYS = 60


@dataclass(frozen=True)
class SameForAll(DenseScorer):
    """Gives every user the same scores."""

    item_scores: np.ndarray

    links_items: ClassVar = False

    def scores(self, users: Users) -> np.ndarray:
        """Return users × items, with the same row of scores for every user."""
        return np.tile(self.item_scores, (len(users), 1))


class OwnItemsFirst(SameForAll):
    """Scores a user's own items by their decayed counts, and the others by `item_scores`, which are ≤ 0."""

    def fold_in(self, users: Users, events: EventBlock) -> Users:
        """Set each user's interactions to the time-decayed sum of their events' weights on each item."""
        return replace(users, interactions=decayed_matrix(events, _REPEATS_HALF_LIFE_DAYS, repeats="sum"))

    def scores(self, users: Users) -> np.ndarray:
        """Return users × items: the decayed count of each of a user's own items, and `item_scores` elsewhere.

        `item_scores` are at most zero, so the user's own items come first.
        """
        decayed_counts = users.interactions.scipy().toarray()
        return np.where(decayed_counts > 0, decayed_counts, self.item_scores)


class Popular(Baseline):
    """The items with the most users."""

    name = "popular"
    title = "Popular items"
    scorer_class = SameForAll

    @classmethod
    def fit(cls, data: Dataset, previous: PreviousRun | None = None) -> Self:
        """Score each item by its count of users, which is its trend with no decay, for every user alike."""
        return cls.from_scorer(SameForAll(data.trend(np.inf)), data)


class Trending(Baseline):
    """The items with the most users lately."""

    name = "trending"
    title = "Trending items"
    scorer_class = SameForAll

    @classmethod
    def fit(
        cls, data: Dataset, previous: PreviousRun | None = None, days: float = _DEFAULT_HALF_LIFE_DAYS
    ) -> Self:
        """Score each item by its trend with a half-life of `days`, for every user alike."""
        return cls.from_scorer(SameForAll(data.trend(days)), data)

    @classmethod
    def variants(cls, settings: Settings) -> dict[str, Variant]:
        """Return the half-lives that a backtest tries, as `fit`'s arguments. A log without times has none."""
        if not settings.events.time:
            return {}
        return {f"a {days}-day half-life": {"days": days} for days in _HALF_LIVES_IN_DAYS}


class Repeats(Baseline):
    """The user's own items, and then the trending ones."""

    name = "repeats"
    title = "Own repeats"
    scorer_class = OwnItemsFirst

    @classmethod
    def fit(cls, data: Dataset, previous: PreviousRun | None = None) -> Self:
        """Make the baseline that lists a user's own items first, and then the trending ones."""
        # A trend is at most 1, so these scores are at most 0. A user's own items score above 0.
        below_own_items = data.trend(_DEFAULT_HALF_LIFE_DAYS) - 1
        return cls.from_scorer(OwnItemsFirst(below_own_items), data)

    @classmethod
    def check(cls, settings: Settings) -> None:
        """Refuse settings that keep a user's own items out of every list, since this baseline lists those."""
        if not settings.allows_repeats:
            raise InputError("The model 'repeats' needs output.exclude_seen = false, or exclude_seen_days.")
