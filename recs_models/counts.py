"""The baselines that only count: popular items, trending items, and a user's own repeats."""

from dataclasses import dataclass, replace

import numpy as np

from recs_core.config import Config
from recs_core.errors import InputError
from recs_core.kernels import EventBlock, Users, decayed_matrix
from recs_core.model import Model
from recs_core.ranking.dense import DenseScorer
from recs_core.rules.seen_items import allows_repeats

_TREND_HALF_LIFE_DAYS = 7  # Fixed, so that tuning a model does not move its rival.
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
    fit=lambda data, *_: SameForAll(data.trend(_TREND_HALF_LIFE_DAYS)).fitted(data),
    load=SameForAll.load,
)
REPEATS = Model(
    name="repeats",
    title="Own repeats",
    check=_check_repeats,
    fit=lambda data, *_: OwnItemsFirst(data.trend(_TREND_HALF_LIFE_DAYS) - 1).fitted(data),
    load=OwnItemsFirst.load,
)
