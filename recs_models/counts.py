"""The baselines that only count: popular items, trending items, and a user's own repeats."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from recs_core.config import Config
from recs_core.data import Dataset
from recs_core.errors import InputError
from recs_core.kernels import EventBlock, Users, decayed_matrix
from recs_core.model import Fitted, Model
from recs_core.ranking.dense import DenseScorer
from recs_core.rules.seen_items import allows_repeats

_TREND_HALF_LIVES = (7, 1, 3, 15, 30)  # In days. The first serves a log that is too small to pick on.
_REPEATS_HALF_LIFE_DAYS = 60


@dataclass(frozen=True)
class SameForAll(DenseScorer):
    """One order of the items, whoever asks."""

    item_scores: np.ndarray

    def scores(self, users: Users) -> np.ndarray:
        return np.tile(self.item_scores, (len(users), 1))


class OwnItemsFirst(SameForAll):
    """What the user has had most, lately, and then the other items, whose scores are at most zero."""

    def fold_in(self, users: Users, events: EventBlock) -> Users:
        return replace(users, interactions=decayed_matrix(events, _REPEATS_HALF_LIFE_DAYS, repeats="sum"))

    def scores(self, users: Users) -> np.ndarray:
        own = users.interactions.scipy().toarray()
        return np.where(own > 0, own, self.item_scores)


def fit_trending(data: Dataset, *_: object, days: float = _TREND_HALF_LIVES[0]) -> Fitted:
    return SameForAll(data.trend(days)).fitted(data)


def _check_repeats(settings: Config) -> None:
    if not allows_repeats(settings):
        raise InputError("The model 'repeats' needs output.exclude_seen = false, or exclude_seen_days.")


POPULAR = Model(
    name="popular",
    title="Popular items",
    fit=lambda data, *_: SameForAll(data.trend(np.inf)).fitted(data),
    load=SameForAll.load,
)
TRENDING = Model(
    name="trending",
    title="Trending items",
    fit=fit_trending,
    load=SameForAll.load,
    variants=lambda settings: {
        f"a {days}-day half-life": partial(fit_trending, days=days)
        for days in _TREND_HALF_LIVES
        if settings.events.time
    },
)
REPEATS = Model(
    name="repeats",
    title="Own repeats",
    check=_check_repeats,
    fit=lambda data, *_: OwnItemsFirst(data.trend(_TREND_HALF_LIVES[0]) - 1).fitted(data),
    load=OwnItemsFirst.load,
)
