"""The baselines that score by W B, where B is items × items: item-kNN, and EASE (Steck, WWW 2019)."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import scipy.linalg

from recs_core.config.settings import Settings
from recs_core.dataset.cooccurrence import Interactions, cooccurrence_graph, interactions
from recs_core.dataset.dataset import Dataset
from recs_core.limits import Limit
from recs_core.numerics import sparse
from recs_core.numerics.events import EventBlock, decayed_matrix
from recs_core.numerics.sparse import Csr
from recs_core.numerics.users import Users
from recs_core.runs.warm_start import PreviousRun
from recs_models.baseline import Baseline, Variant
from recs_models.dense import DenseScorer

# The first of each serves a log that is too small to pick on.
_HALF_LIVES, _NEIGHBOURS, _PENALTIES = (np.inf, 30), (100, 20), (500, 50)
_EASE_ITEMS = Limit(15_000, "items", "EASE inverts items × items, so take 'ease' out of evaluation.models.")
_USER_ITEMS = 5000  # A user costs the square of their items, so only the heaviest count.


@dataclass(frozen=True)
class ItemToItem(DenseScorer):
    """B, and the half-life of W in days. Where all scores are zero, as for a new user, the trend decides."""

    weights: np.ndarray | Csr
    half_life: np.ndarray

    def fold_in(self, users: Users, events: EventBlock) -> Users:
        return replace(users, interactions=decayed_matrix(events, float(self.half_life[0])))

    def scores(self, users: Users) -> np.ndarray:
        own = users.interactions.scipy()
        return (own @ self.weights.scipy()).toarray() if isinstance(self.weights, Csr) else own @ self.weights


class ItemKnn(Baseline):
    """B holds each item's nearest neighbours, by the cosine of the columns of √W."""

    name = "knn"
    title = "Item-kNN"
    scorer_class = ItemToItem

    @classmethod
    def fit(
        cls,
        data: Dataset,
        previous: PreviousRun | None = None,
        days: float = _HALF_LIVES[0],
        neighbours: int = _NEIGHBOURS[0],
    ) -> Self:
        weights = cooccurrence_graph(_decayed(data, days), neighbours, _unit_columns)
        return cls.from_scorer(ItemToItem(weights, np.array([days], float)), data, trend_days=days)

    @classmethod
    def variants(cls, settings: Settings) -> dict[str, Variant]:
        return _variants("neighbours", _NEIGHBOURS, settings)


class Ease(Baseline):
    """B = I − P / diag(P), where P is the inverse of WᵀW + λI."""

    name = "ease"
    title = "EASE"
    scorer_class = ItemToItem

    @classmethod
    def fit(
        cls,
        data: Dataset,
        previous: PreviousRun | None = None,
        days: float = _HALF_LIVES[0],
        penalty: float = _PENALTIES[0],
    ) -> Self:
        _EASE_ITEMS.check(len(data.catalogue), "The catalogue")
        gram = cooccurrence_graph(_decayed(data, days), 0, lambda weights, _: weights).scipy().toarray()
        gram[np.diag_indices_from(gram)] += penalty
        weights = scipy.linalg.inv(gram, overwrite_a=True, check_finite=False)
        weights /= -np.diag(weights)
        np.fill_diagonal(weights, 0)
        scorer = ItemToItem(np.ascontiguousarray(weights), np.array([days], float))
        return cls.from_scorer(scorer, data, trend_days=days)

    @classmethod
    def variants(cls, settings: Settings) -> dict[str, Variant]:
        return _variants("penalty", _PENALTIES, settings)


def _decayed(data: Dataset, days: float) -> Interactions:
    return interactions(data, partial(decayed_matrix, half_life_days=days), _USER_ITEMS)


def _unit_columns(weights: Csr, degrees: np.ndarray) -> Csr:
    roots = weights.with_values(np.sqrt(weights.values))
    return roots.scaled(np.ones(weights.height), sparse.inverse_root(degrees))


def _variants(parameter: str, values: tuple[int, ...], settings: Settings) -> dict[str, Variant]:
    """Pair each value of a fit's parameter with each half-life. A log without times has no decay."""
    variants = {}
    for days in _HALF_LIVES if settings.events.time else [np.inf]:
        decay = "no decay" if days == np.inf else f"a {days}-day half-life"
        for value in values:
            variants[f"{parameter} {value} and {decay}"] = {"days": days, parameter: value}
    return variants
