"""The rule of thumb for a feed: what goes with a user's latest items, times what is trending."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from recs_core.dataset.dataset import Dataset
from recs_core.numerics.events import EventBlock, weights_by_recency
from recs_core.numerics.sparse import Csr
from recs_core.numerics.users import Users
from recs_core.runs.warm_start import PreviousRun
from recs_models.baseline import Baseline, Variant
from recs_models.dense import DenseScorer
from recs_models.half_lives import DEFAULT_HALF_LIFE_DAYS, PICKING_PERIODS, trend_variants
from recs_models.item_to_item import nearest_by_cosine

# Of the user's strongest link. Every item gets this much, so that the trend orders those without a link.
_BASE_LINK = 0.2


@dataclass(frozen=True)
class LinksTimesTrend(DenseScorer):
    """Scores an item by its links from the user's items, times its trend."""

    links: Csr  # items × items
    trend: np.ndarray
    half_life: np.ndarray  # Of the user's events, in days. It has one element, since only arrays are saved.

    def fold_in(self, users: Users, events: EventBlock) -> Users:
        """Set the users' interactions to their events' weights, in which the latest count most."""
        return replace(users, interactions=weights_by_recency(events, self.half_life.item()))

    def scores(self, users: Users) -> np.ndarray:
        """Return users × items: (the link as a share of the user's strongest + a constant) · trend."""
        links = (users.interactions.scipy() @ self.links.scipy()).toarray()
        links /= np.maximum(links.max(axis=1, keepdims=True), np.finfo(np.float32).tiny)
        links += _BASE_LINK
        links *= self.trend
        return links


class Covisits(Baseline):
    """The items that share users with a user's latest ones, weighted by their trend."""

    name = "covisits"
    title = "Co-visits × trend"
    scorer_class = LinksTimesTrend
    picking_periods = PICKING_PERIODS

    @classmethod
    def fit(
        cls, data: Dataset, previous: PreviousRun | None = None, days: float = DEFAULT_HALF_LIFE_DAYS
    ) -> Self:
        """Link the items as item-kNN does, and take the trend at a half-life of `days`."""
        [model] = cls.fit_variants(data, [{"days": days}])
        return model

    @classmethod
    def variants(cls, data: Dataset) -> dict[str, Variant]:
        """Return the trend's half-lives that a backtest tries, as `fit`'s arguments."""
        return trend_variants(data)

    @classmethod
    def fit_variants(cls, data: Dataset, variants: Iterable[Variant]) -> Iterator[Self]:
        """Fit variants that share their links, which are most of the work. Weights halve in a period."""
        half_life = data.period.days if data.settings.events.time else np.inf
        links = nearest_by_cosine(data, half_life)
        for variant in variants:
            scorer = LinksTimesTrend(links, data.trend(variant["days"]), np.array([half_life]))
            yield cls.from_scorer(scorer, data)
