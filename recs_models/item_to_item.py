"""The baselines that score by W B, where B is items × items: item-kNN, and EASE (Steck, WWW 2019)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.linalg

from recs_core.config import Config
from recs_core.cooccurrence import Interactions, cooccurrence_graph, interactions
from recs_core.data import Dataset
from recs_core.kernels import Csr, EventBlock, Users, decayed_matrix, sparse
from recs_core.limits import Limit
from recs_core.model import Fitted, Model
from recs_core.ranking.dense import DenseScorer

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


def fit_knn(
    data: Dataset, *_: object, days: float = _HALF_LIVES[0], neighbours: int = _NEIGHBOURS[0]
) -> Fitted:
    """Keep each item's nearest neighbours, by the cosine of the columns of √W."""
    return _fitted(data, cooccurrence_graph(_decayed(data, days), neighbours, _unit_columns), days)


def fit_ease(
    data: Dataset, *_: object, days: float = _HALF_LIVES[0], penalty: float = _PENALTIES[0]
) -> Fitted:
    """Compute B = I − P / diag(P), where P is the inverse of WᵀW + λI."""
    _EASE_ITEMS.check(len(data.catalogue), "The catalogue")
    gram = cooccurrence_graph(_decayed(data, days), 0, lambda weights, _: weights).scipy().toarray()
    gram[np.diag_indices_from(gram)] += penalty
    weights = scipy.linalg.inv(gram, overwrite_a=True, check_finite=False)
    weights /= -np.diag(weights)
    np.fill_diagonal(weights, 0)
    return _fitted(data, np.ascontiguousarray(weights), days)


def _decayed(data: Dataset, days: float) -> Interactions:
    return interactions(data, partial(decayed_matrix, half_life_days=days), _USER_ITEMS)


def _unit_columns(weights: Csr, degrees: np.ndarray) -> Csr:
    roots = weights.with_values(np.sqrt(weights.values))
    return roots.scaled(np.ones(weights.height), sparse.inverse_root(degrees))


def _fitted(data: Dataset, weights: np.ndarray | Csr, days: float) -> Fitted:
    return replace(ItemToItem(weights, np.array([days], float)).fitted(data), trend=data.trend(days))


def _variants(
    fit: Callable[..., Fitted], name: str, values: tuple[int, ...], settings: Config
) -> dict[str, Callable[..., Fitted]]:
    decays = {days: f"a {days}-day half-life" if days < np.inf else "no decay" for days in _HALF_LIVES}
    return {
        f"{name} {value} and {decay}": partial(fit, days=days, **{name: value})
        for days, decay in decays.items()
        for value in values
        if settings.events.time or days == np.inf
    }


KNN = Model(
    "knn",
    "Item-kNN",
    fit_knn,
    ItemToItem.load,
    variants=partial(_variants, fit_knn, "neighbours", _NEIGHBOURS),
)
EASE = Model(
    "ease", "EASE", fit_ease, ItemToItem.load, variants=partial(_variants, fit_ease, "penalty", _PENALTIES)
)
