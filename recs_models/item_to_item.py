"""The baselines that score by W B: item-kNN, and EASE (Steck, WWW 2019).

W is users × items, and holds each pair's time-decayed weight. B is items × items, and is what a fit finds.
"""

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

# The defaults serve a log that is too small to pick a variant on.
_NO_DECAY = np.inf
_DEFAULT_NEIGHBOURS = 100
_DEFAULT_PENALTY = 500
_HALF_LIVES_IN_DAYS = (_NO_DECAY, 30)
_NEIGHBOUR_COUNTS = (_DEFAULT_NEIGHBOURS, 20)
_PENALTIES = (_DEFAULT_PENALTY, 50)

_ALL_NEIGHBOURS = 0  # Makes `cooccurrence_graph` keep every entry.
_EASE_ITEMS = Limit(
    most=15_000, unit="items", advice="EASE inverts items × items, so take 'ease' out of evaluation.models."
)
_MAX_USER_ITEMS = 5000  # The work for a user is the square of their items, so only the heaviest are linked.


@dataclass(frozen=True)
class ItemToItem(DenseScorer):
    """Scores by W B. Where all scores are zero, as for a new user, the model's trend orders the items."""

    weights: np.ndarray | Csr  # B
    half_life: np.ndarray  # W's half-life in days, as an array of one element, since only arrays are saved.

    def fold_in(self, users: Users, events: EventBlock) -> Users:
        """Set the users' interactions, users × items, to their events' weights at the model's half-life."""
        return replace(users, interactions=decayed_matrix(events, self.half_life.item()))

    def scores(self, users: Users) -> np.ndarray:
        """Return the users' decayed weights times the fitted items × items matrix, as users × items.

        That matrix is sparse for item-kNN, and dense for EASE.
        """
        user_weights = users.interactions.scipy()
        if isinstance(self.weights, Csr):
            return (user_weights @ self.weights.scipy()).toarray()
        return user_weights @ self.weights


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
        days: float = _NO_DECAY,
        neighbours: int = _DEFAULT_NEIGHBOURS,
    ) -> Self:
        """Keep each item's `neighbours` most similar items, by the cosine of their columns of √W.

        W is users × items, and has the events' weights at a half-life of `days`.
        """
        scorer = ItemToItem(nearest_by_cosine(data, days, neighbours), np.array([days], float))
        return cls.from_scorer(scorer, data, trend_half_life_days=days)

    @classmethod
    def variants(cls, data: Dataset) -> dict[str, Variant]:
        """Return the counts of neighbours and the half-lives that a backtest tries, as arguments of `fit`."""
        return _variants("neighbours", _NEIGHBOUR_COUNTS, data.settings)


class Ease(Baseline):
    """B = I − P / diag(P), where P is the inverse of WᵀW + λI, and λ is the penalty."""

    name = "ease"
    title = "EASE"
    scorer_class = ItemToItem

    @classmethod
    def fit(
        cls,
        data: Dataset,
        previous: PreviousRun | None = None,
        days: float = _NO_DECAY,
        penalty: float = _DEFAULT_PENALTY,
    ) -> Self:
        """Fit EASE (Steck, WWW 2019): B = I − P / diag(P), where P is the inverse of WᵀW + penalty · I.

        W is users × items, and has the events' weights at a half-life of `days`. The scores are W B.
        """
        # Refuses a catalogue that is too large for a dense inverse.
        _EASE_ITEMS.check(len(data.catalogue), "The catalogue")
        gram = cooccurrence_graph(_decayed_weights(data, days), _ALL_NEIGHBOURS, _unscaled).scipy().toarray()
        gram[np.diag_indices_from(gram)] += penalty
        # P becomes B in place, since each matrix of items × items may take a gigabyte.
        weights = scipy.linalg.inv(gram, overwrite_a=True, check_finite=False)
        weights /= -np.diag(weights)
        np.fill_diagonal(weights, 0)
        scorer = ItemToItem(np.ascontiguousarray(weights), np.array([days], float))
        return cls.from_scorer(scorer, data, trend_half_life_days=days)

    @classmethod
    def variants(cls, data: Dataset) -> dict[str, Variant]:
        """Return the ridge penalties and the half-lives that a backtest tries, as arguments of `fit`."""
        return _variants("penalty", _PENALTIES, data.settings)


def nearest_by_cosine(data: Dataset, half_life_days: float, neighbours: int = _DEFAULT_NEIGHBOURS) -> Csr:
    """Link each item to its nearest, by the cosines of the columns of √W at this half-life."""
    return cooccurrence_graph(_decayed_weights(data, half_life_days), neighbours, _roots_with_unit_columns)


def _decayed_weights(data: Dataset, half_life_days: float) -> Interactions:
    """Compute W, the users × items matrix of time-decayed weights, in blocks and with its items' degrees.

    Only a user's `_MAX_USER_ITEMS` heaviest items will link items in a graph, since that costs their square.
    """
    matrix_of = partial(decayed_matrix, half_life_days=half_life_days)
    return interactions(data.events, len(data.catalogue), matrix_of, _MAX_USER_ITEMS)


def _unscaled(weights: Csr, _item_degrees: np.ndarray) -> Csr:
    """Leave a block of W as it is, so that `cooccurrence_graph` computes plain WᵀW, which EASE needs."""
    return weights


def _roots_with_unit_columns(weights: Csr, item_degrees: np.ndarray) -> Csr:
    """Scale √W so that each column has length 1. A column's squared length is its item's degree in W.

    `weights` is a block of W's rows. The products of the scaled columns are the cosines that item-kNN needs.
    """
    roots = weights.with_values(np.sqrt(weights.values))
    # Rows by 1, and columns by 1 / √degree.
    return roots.scaled(np.ones(weights.height), sparse.inverse_root(item_degrees))


def _variants(parameter: str, values: tuple[int, ...], settings: Settings) -> dict[str, Variant]:
    """Pair each value of a fit's parameter with each half-life. A log without times has no decay.

    The result has keyword arguments for a baseline's `fit`, by their descriptions, for a backtest to pick
    from.
    """
    half_lives = _HALF_LIVES_IN_DAYS if settings.events.time else (_NO_DECAY,)
    variants = {}
    for days in half_lives:
        decay = "no decay" if days == _NO_DECAY else f"a {days}-day half-life"
        for value in values:
            variants[f"{parameter} {value} and {decay}"] = {"days": days, parameter: value}
    return variants
