"""FIRE's scorer. The blend is applied last, so changing it needs no new fit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import starmap
from typing import ClassVar

import numpy as np

from fire_spark.kernels import nearby, scoring
from fire_spark.kernels.reasons import Reasons, fill_reasons
from fire_spark.kernels.signals import SOURCES, ItemFilters, no_neighbours
from recs_core.columns import BECAUSE, SOURCE, STRENGTH
from recs_core.config.fire import FireSettings
from recs_core.numerics import sparse
from recs_core.numerics.constraints import Constraints, blank_lists
from recs_core.numerics.events import EventBlock, decayed_matrix
from recs_core.numerics.sparse import Csr
from recs_core.numerics.users import Users
from recs_core.scorer import Candidates, Scorer, Shortlists
from recs_core.spark.broadcast import Broadcast
from recs_core.tables.similar_items import similar_by

# By source. In a ranked list, like features are a reason only where no item shares users.
_GRAPH_FIRST = np.array([1, 0, 1e-12, 0], np.float32)


@dataclass(frozen=True)
class FireScorer(Scorer):
    """The filters on the items' side, and the trend. Each block of users brings its own neighbourhood."""

    settings: FireSettings
    filters: Broadcast[ItemFilters]
    trend: np.ndarray

    details: ClassVar = {SOURCE: SOURCES, BECAUSE: int, STRENGTH: float}
    parts: ClassVar = {"P3": "history", "low_pass": "history", "P1": "user_features", "P2": "item_features"}

    def recommend(self, users: Users, constraints: Constraints) -> Iterator[Candidates]:
        order, signals = self.signals(users)
        for rows, lists in scoring.best_items(signals, constraints.take(order), explains=True):
            details = {SOURCE: lists.sources, BECAUSE: lists.reasons.items, STRENGTH: lists.reasons.strengths}
            yield Candidates(order[rows], lists.items, lists.scores, details)

    def score_pairs(self, users: Users, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Score the pairs, with zero for an unknown item."""
        order, signals = self.signals(users)
        rows, known = np.argsort(order)[rows], np.flatnonzero(items >= 0)
        pairs, asked = sparse.group_by_row(rows[known], items[known], (len(users), len(self.trend)))
        scoring.fill_scores(signals, pairs)
        scores = np.zeros(len(rows), np.float32)
        scores[known[asked]] = pairs.values
        return scores

    def shortlists(self, users: Users, constraints: Constraints, offered: Csr) -> Shortlists:
        pairs = sparse.prepend_columns(blank_lists(len(users), constraints.width), offered)
        parts = scoring.fill_shortlists(self._signals_as_ordered(users), constraints, pairs)
        return Shortlists(pairs, dict(zip(self.parts, parts, strict=True)))

    def details_of(self, users: Users, lists: np.ndarray, constraints: Constraints) -> dict[str, np.ndarray]:
        reasons = Reasons.none(lists.shape)
        fill_reasons(users.interactions, lists, self.filters.value, _GRAPH_FIRST, constraints, reasons)
        return {BECAUSE: reasons.items, STRENGTH: reasons.strengths}

    def similar_items(self, items: np.ndarray, constraints: Constraints) -> Iterator[Candidates]:
        """Find the best items, less the trend, for a user who has only the given one."""
        return similar_by(self._similar_nearby, self._similar_among_all, items, constraints)

    def _similar_nearby(self, items: np.ndarray, constraints: Constraints) -> Iterator[Candidates]:
        return starmap(
            Candidates, nearby.similar_items(items, self.filters.value, self.settings, constraints)
        )

    def _similar_among_all(self, items: np.ndarray, constraints: Constraints) -> Iterator[Candidates]:
        no_trend = replace(
            self, settings=self.settings.model_copy(update={"trend_weight": 0, "trend_power": 0})
        )
        users = Users.having(sparse.one_hot(items, len(self.trend)))
        for rows, lists in scoring.best_items(no_trend.signals(users)[1], constraints, explains=False):
            yield Candidates(np.arange(rows.start, rows.stop), lists.items, lists.scores)

    def fallback_scores(self, items: int) -> np.ndarray:
        return self.trend

    def item_factors(self) -> np.ndarray:
        """Return D_I^½ V. With the users' W D_I^−½ V, that makes the low-pass term."""
        return self.filters.value.vectors

    def user_factors(self, users: Users) -> np.ndarray:
        filters, weights = self.filters.value, users.interactions
        lowered = weights.scaled(np.ones(weights.height), sparse.inverse_root(filters.degrees) ** 2)
        return lowered.scipy() @ filters.vectors

    def fold_in(self, users: Users, events: EventBlock) -> Users:
        weights = decayed_matrix(events, self.settings.half_life_days, self.settings.decay)
        return replace(users, interactions=weights)

    def signals(self, users: Users) -> tuple[np.ndarray, scoring.Signals]:
        """Put the users of one profile together, since they share work. Returns that order too."""
        signals = self._signals_as_ordered(users)
        order = np.argsort(signals.profiles, kind="stable")
        return order, signals._replace(weights=signals.weights.take(order), profiles=signals.profiles[order])

    def _signals_as_ordered(self, users: Users) -> scoring.Signals:
        neighbours, profiles = users.neighbourhood, users.profiles
        if neighbours is None:
            neighbours = no_neighbours(self.settings.user_side.coefficients[0], len(self.trend))
            profiles = np.full_like(profiles, -1)
        own = users.interactions, profiles
        return scoring.Signals(*own, neighbours, self.filters.value, self.trend, self.settings)
