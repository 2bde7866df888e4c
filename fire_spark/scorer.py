"""FIRE's scorer. The blend is applied last, so changing it needs no new fit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from fire_spark.kernels import scoring
from fire_spark.kernels.approximate_similar import approximate_similar_items
from fire_spark.kernels.blend import TrendTerms, trend_terms
from fire_spark.kernels.filters import ItemFilters, Neighbourhood
from fire_spark.kernels.reasons import fill_reasons
from fire_spark.kernels.scoring import ScoreInputs
from fire_spark.kernels.similar import best_by_side_term, side_term, walk_term
from fire_spark.kernels.terms import HISTORY, ITEM_FEATURES, PERSONAL_TERMS, SOURCES, low_pass_queries
from recs_core.columns import SOURCE
from recs_core.config.fire import FireSettings
from recs_core.numerics import sparse
from recs_core.numerics.constraints import Constraints, blank_lists
from recs_core.numerics.events import EventBlock, decayed_matrix
from recs_core.numerics.reasons import REASON_DETAILS, Reasons
from recs_core.numerics.sharing import Shared
from recs_core.numerics.sparse import Csr
from recs_core.numerics.users import Users
from recs_core.scorer import Candidates, Scorer, Shortlists
from recs_core.tables.similar_items import search_similar


@dataclass(frozen=True)
class FireScorer(Scorer):
    """The filters on the items' side, and the trend. What P1 needs comes with each block of users."""

    settings: FireSettings
    filters: Shared[ItemFilters]
    trend: np.ndarray  # t of each item.

    details: ClassVar = {SOURCE: SOURCES, **REASON_DETAILS}
    parts: ClassVar = {"P3": "history", "low_pass": "history", "P1": "user_features", "P2": "item_features"}

    def recommend(self, users: Users, constraints: Constraints) -> Iterator[Candidates]:
        """Yield the users' lists by the fixed blend, for a few hundred users at a time.

        Each listed item comes with its *source*, the term that adds most to its score, and its *reason*, the
        user's own item that leads to it most. `Candidates.rows` are the users' rows as they were given.
        """
        order, inputs = _sorted_by_profile(self._score_inputs(users))
        for rows, lists in scoring.best_items(inputs, constraints.take(order), with_reasons=True):
            details = {SOURCE: lists.sources, **lists.reasons.as_details()}
            yield Candidates(order[rows], lists.items, lists.scores, details)

    def score_pairs(self, users: Users, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Score the pair of user `rows[n]` and item `items[n]`, for each n. An unknown item scores zero."""
        order, inputs = _sorted_by_profile(self._score_inputs(users))
        # `argsort` inverts the order, and so gives each pair's row among the sorted users.
        sorted_rows = np.argsort(order)[rows]
        scorable = np.flatnonzero(items >= 0)
        shape = (len(users), len(self.trend))
        # `pairs` has a matrix entry for each scorable pair, and `pair_of_entry` says for which.
        pairs, pair_of_entry = sparse.group_by_row(sorted_rows[scorable], items[scorable], shape)
        scoring.fill_scores(inputs, pairs)
        scores = np.zeros(len(rows), np.float32)
        scores[scorable[pair_of_entry]] = pairs.values
        return scores

    def shortlists(self, users: Users, constraints: Constraints, added: Csr) -> Shortlists:
        """Give the ranker each user's best items and then the items that it `added`, all scored in one pass.

        `added` is users × items. Each pair also gets the unweighted *parts* of its score, which become the
        ranker's signals: P3, the low-pass term alone, P1 and P2.
        """
        # Each row begins with empty places, which `fill_shortlists` fills with the best and the cold items.
        pairs = sparse.prepend_columns(blank_lists(len(users), constraints.width), added)
        parts = scoring.fill_shortlists(self._score_inputs(users), constraints, pairs)
        return Shortlists(pairs, dict(zip(self.parts, parts, strict=True)))

    def details_of(self, users: Users, lists: np.ndarray, constraints: Constraints) -> dict[str, np.ndarray]:
        """Return the columns `because` and `because_strength` for `lists` that the ranker has ordered.

        A listed item's *reason* is the user's own item that adds most to it through G or through similar
        features. The blend did not order these lists, so fixed factors weigh those two links in its place.
        """
        factors = np.zeros(PERSONAL_TERMS, np.float32)
        factors[HISTORY] = 1
        factors[ITEM_FEATURES] = 1e-12  # Similar features are a reason only where no own item shares users.
        reasons = Reasons.none(lists.shape)
        fill_reasons(users.interactions, lists, self.filters.value, factors, constraints, reasons)
        return reasons.as_details()

    def similarities(self, items: np.ndarray, pairs: Csr) -> np.ndarray:
        """Score each entry of row r of `pairs` by the walk from `items[r]`, and by their features."""
        filters = self.filters.value
        by_users = walk_term(items, pairs, filters, self.settings)
        by_features = side_term(items, pairs, filters, self.settings)
        return by_users + by_features

    def similar_by_features(self, items: np.ndarray, constraints: Constraints) -> Csr:
        """Return a row for each item, with its best items by Ŝ_items alone."""
        return best_by_side_term(items, self.filters.value, self.settings, constraints)

    def similar_items(self, items: np.ndarray, constraints: Constraints) -> Iterator[Candidates]:
        """For each item, yield the list of a user who has only that item, scored without the trend."""
        # A large catalogue gets the approximate search, and the exact one only for lists that stay short.
        return search_similar(self._approximate_similar_items, self._exact_similar_items, items, constraints)

    def _approximate_similar_items(self, items: np.ndarray, constraints: Constraints) -> Iterator[Candidates]:
        """Yield each item's similar items, scoring only likely candidates in place of the whole catalogue."""
        filters = self.filters.value
        for rows, lists, scores in approximate_similar_items(items, filters, self.settings, constraints):
            yield Candidates(rows, lists, scores)

    def _exact_similar_items(self, items: np.ndarray, constraints: Constraints) -> Iterator[Candidates]:
        """Search the whole catalogue, for a made-up user per item who has only that item."""
        users = Users.from_interactions(sparse.one_hot(items, len(self.trend)))
        without_trend = self.settings.model_copy(update={"trend_weight": 0, "trend_power": 0})
        inputs = self._score_inputs(users)._replace(trend=trend_terms(self.trend, without_trend))
        for rows, lists in scoring.best_items(inputs, constraints, with_reasons=False):
            yield Candidates(np.arange(rows.start, rows.stop), lists.items, lists.scores)

    def fallback_scores(self, item_count: int) -> np.ndarray:
        """Score every item by its trend alone, for a visitor of whom nothing is known."""
        return self.trend

    def item_factors(self) -> np.ndarray:
        """Return each item's low-pass vector, D_I^½ V, as items × rank. D_I holds the items' degrees.

        The `pyspark.ml` model shows these as `itemFactors`. Their product with `user_factors` is the low-pass
        term of P3, before the weight `fire.low_pass`.
        """
        return self.filters.value.vectors

    def user_factors(self, users: Users) -> np.ndarray:
        """Return each user's low-pass vector, W D_I^−½ V, as users × rank. D_I holds the items' degrees.

        Its product with `item_factors` is the low-pass term of P3, before the weight `fire.low_pass`.
        """
        return low_pass_queries(users.interactions, self.filters.value, alpha=1)

    def fold_in(self, users: Users, events: EventBlock) -> Users:
        """Give the users their rows of W, which are all the state that FIRE has of a user."""
        weights = decayed_matrix(events, self.settings.half_life_days, self.settings.decay)
        return replace(users, interactions=weights)

    @cached_property
    def _trend_terms(self) -> TrendTerms:
        """How each item's trend enters its score. It is kept, since it takes a pass over the catalogue."""
        return trend_terms(self.trend, self.settings)

    def _score_inputs(self, users: Users) -> ScoreInputs:
        """Gather what these users' scores are computed from, with the users in their given order.

        The block's *neighbourhood* is what P1 needs: the links between profiles, and W summed by profile.
        """
        neighbourhood = users.neighbourhood
        profiles = users.profiles
        if neighbourhood is None:  # Ŝ_users then links no profiles, and only its diagonal term is left.
            self_weight = self.settings.user_side.coefficients[0]
            neighbourhood = Neighbourhood.without_links(self_weight, len(self.trend))
            # Profile −1 is no profile, so the kernels look up no links.
            profiles = np.full_like(profiles, -1)
        return ScoreInputs(
            weights=users.interactions,
            profiles=profiles,
            neighbourhood=neighbourhood,
            filters=self.filters.value,
            trend=self._trend_terms,
            settings=self.settings,
        )


def _sorted_by_profile(inputs: ScoreInputs) -> tuple[np.ndarray, ScoreInputs]:
    """Put the users of one profile next to each other, so that their P1 is computed once.

    Returns the original row of each sorted user, and the sorted inputs.
    """
    order = np.argsort(inputs.profiles, kind="stable")
    return order, inputs._replace(weights=inputs.weights.take(order), profiles=inputs.profiles[order])
