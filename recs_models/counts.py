"""The baselines that only count: popular items, trending items, and a user's own repeats."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from recs_core.config.settings import Settings
from recs_core.dataset.dataset import Dataset
from recs_core.errors import InputError
from recs_core.numerics.events import EventBlock, decayed_matrix
from recs_core.numerics.sparse import Csr
from recs_core.numerics.users import Users
from recs_core.ranker.kernels.visits import own_items
from recs_core.runs.warm_start import PreviousRun
from recs_models.baseline import Baseline, Variant
from recs_models.dense import DenseScorer
from recs_models.half_lives import DEFAULT_HALF_LIFE_DAYS, PICKING_PERIODS, trend_variants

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
    picking_periods = PICKING_PERIODS

    @classmethod
    def fit(
        cls, data: Dataset, previous: PreviousRun | None = None, days: float = DEFAULT_HALF_LIFE_DAYS
    ) -> Self:
        """Score each item by its trend with a half-life of `days`, for every user alike."""
        return cls.from_scorer(SameForAll(data.trend(days)), data)

    @classmethod
    def variants(cls, data: Dataset) -> dict[str, Variant]:
        """Return the half-lives that a backtest tries, as `fit`'s arguments."""
        return trend_variants(data)


class Repeats(Baseline):
    """The user's own items, and then the trending ones."""

    name = "repeats"
    title = "Own repeats"
    scorer_class = OwnItemsFirst
    picking_periods = PICKING_PERIODS

    @classmethod
    def fit(
        cls,
        data: Dataset,
        previous: PreviousRun | None = None,
        latest_first: bool = False,
        kind: str | None = None,
    ) -> Self:
        """Make the baseline that lists a user's own items first, and then the trending ones.

        A variant orders the own items by their latest event, and may put those with an event of one `kind`
        first. That holds for the dataset's users. Baskets, which have no kinds, keep the default order.
        """
        # A trend is at most 1, so these scores are at most 0. A user's own items score above 0.
        scorer = OwnItemsFirst(data.trend(DEFAULT_HALF_LIFE_DAYS) - 1)
        if not latest_first:
            return cls.from_scorer(scorer, data)

        def in_order_of_recency(users: Users, events: EventBlock) -> Users:
            return replace(users, interactions=_recency_scores(events, kind))

        return cls.from_scorer(scorer, data, data.users.zip_with(data.events, in_order_of_recency))

    @classmethod
    def variants(cls, data: Dataset) -> dict[str, Variant]:
        """Return the orders of a user's own items that a backtest tries: by count, by recency and by kind."""
        if not data.settings.events.time:
            return {}
        variants: dict[str, Variant] = {
            "the most chosen first": {},
            "the latest first": {"latest_first": True},
        }
        for kind in data.kinds:
            variants[f'the latest of the kind "{kind}" first'] = {"latest_first": True, "kind": kind}
        return variants

    @classmethod
    def check(cls, settings: Settings) -> None:
        """Refuse settings that keep a user's own items out of every list, since this baseline lists those."""
        if not settings.allows_repeats:
            raise InputError("The model 'repeats' needs output.exclude_seen = false, or exclude_seen_days.")


def _recency_scores(events: EventBlock, kind: str | None) -> Csr:
    """Score each user's own items from 0 to 1 by their latest event, plus 1 for an event of this `kind`."""
    own = own_items(events, [kind] if kind else [])
    ages = own.matrix("days", events.catalogue_size)
    return ages.with_values(1 / (1 + ages.values) + own.has_kind(0))
