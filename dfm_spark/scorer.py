"""DFM's scorer: the best items by code, put in order by the real-valued model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import starmap
from typing import ClassVar

import numpy as np
import pyarrow as pa

from dfm_spark.kernels import scoring
from dfm_spark.kernels.features import FeatureSpace
from dfm_spark.kernels.fold_in import folded_in
from dfm_spark.kernels.hamming import CodedItems
from dfm_spark.kernels.neighbours import clusters_of, nearest_in_code
from dfm_spark.kernels.queries import context_indices, latest_items, queries_of
from dfm_spark.machine import Parameters
from recs_core.config.dfm import DfmSettings
from recs_core.numerics.clusters import Clusters
from recs_core.numerics.constraints import Constraints
from recs_core.numerics.events import EventBlock
from recs_core.numerics.users import Users
from recs_core.scorer import Candidates, Scorer
from recs_core.tables.similar_items import EXACT_ITEMS, Search, similar_by

USER_VECTORS = ("session", "code", "real")  # The latest items, and the user's factor in each model.


@dataclass(frozen=True)
class DfmScorer(Scorer):
    """Both models, less their users."""

    settings: DfmSettings
    space: FeatureSpace
    ratings: tuple[float, float]  # The lowest and the highest.
    items: scoring.ItemSide
    for_similarity: CodedItems
    clusters: Clusters | None  # Of those codes, in a large catalogue.

    details: ClassVar = {"code_score": float}

    def recommend(self, users: Users, constraints: Constraints) -> Iterator[Candidates]:
        for rows, lists in scoring.recommend(
            self.requests(users), self.items, constraints, self.settings.rerank
        ):
            yield Candidates(rows, lists.items, lists.scores, {"code_score": lists.code_scores})

    def score_pairs(self, users: Users, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        return scoring.pair_scores(self.requests(users), self.items, self.settings.rerank > 0, rows, items)

    def details_of(self, users: Users, lists: np.ndarray, constraints: Constraints) -> dict[str, np.ndarray]:
        rows = np.repeat(np.arange(len(users)), lists.shape[1])
        scores = scoring.pair_scores(self.requests(users), self.items, False, rows, lists.ravel())
        return {"code_score": scores.reshape(lists.shape)}

    def similar_items(self, items: np.ndarray, constraints: Constraints) -> Iterator[Candidates]:
        """Find the nearest items in code, scored from 1 for the same code to −1 for its opposite."""

        def among(clusters: Clusters | None) -> Search:
            search = partial(nearest_in_code, self.for_similarity, clusters=clusters)
            return lambda some, rules: starmap(Candidates, search(some, rules))

        return similar_by(among(self.clusters), among(None), items, constraints)

    def fallback_scores(self, items: int) -> np.ndarray:
        return self.items.codes.items[:, -1]

    def item_factors(self) -> np.ndarray:
        """Return the real-valued model's q, less its weight."""
        return self.items.real.items[:, :-1]

    def user_factors(self, users: Users) -> np.ndarray:
        towers = scoring.query_towers(self.requests(users), self.items, real=True)
        return self.items.real.objective.scale * towers[:, :-1]

    def fold_in(self, users: Users, events: EventBlock) -> Users:
        """Fit the users' own factors. Their events count as in the usual context, and as top ratings."""
        dfm, count = self.settings, len(events.items)
        weights = (
            np.full_like(events.weights, self.ratings[1]) if dfm.objective == "rating" else events.weights
        )
        events = replace(events, weights=weights, contexts=self._usual_contexts(count))
        queries = queries_of(events, users.profiles, self.space, dfm, self.ratings)
        factors = [
            folded_in(queries, x, self.items.coded.scales > 0) for x in (self.items.codes, self.items.real)
        ]
        return replace(
            users, vectors=dict(zip(USER_VECTORS, [latest_items(events, dfm), *factors], strict=True))
        )

    def empty_user_vectors(self) -> dict[str, np.ndarray]:
        factors = np.zeros((0, self.settings.bits + 1), np.float32)
        return {"session": np.zeros((0, self.settings.session), np.int32), "code": factors, "real": factors}

    def requests(self, users: Users) -> scoring.Requests:
        sessions, codes, real = (users.vectors[name] for name in USER_VECTORS)
        contexts = self._usual_contexts(len(users)) if users.contexts is None else users.contexts.flatten()
        situations = self.space.situations(context_indices(contexts, self.space, len(users)), sessions)
        return scoring.Requests(codes, real, users.profiles, situations)

    def _usual_contexts(self, count: int) -> list[pa.Array]:
        usual = self.settings.default_context(self.space.contexts)
        return [pa.repeat(pa.scalar(value, pa.string()), count) for value in usual.values()]


def scorer_of(
    dfm: DfmSettings,
    profiles: np.ndarray,
    space: FeatureSpace,
    ratings: tuple[float, float],
    codes: Parameters,
    real: Parameters,
) -> DfmScorer:
    features = space.item_profiles.take(profiles)
    sides = space.item_profiles.scipy() @ codes.factors.shared[:, :-1]
    by_code, by_real = (
        scoring.ItemTowers(
            x.objective, x.factors.shared, x.factors.towers(features, x.objective), x.factors.intercept
        )
        for x in (codes, real)
    )
    coded = scoring.coded_items(codes.factors.items, codes.objective.scale, profiles % len(sides))
    items = scoring.ItemSide(
        coded, by_code, by_real, space.user_profiles, sides if sides.any() else sides[:0]
    )
    # An item without events takes the signs of its features' sum. With no known feature it has no code.
    own, sums = codes.factors.items, by_code.items
    signs = np.where(sums > 0, np.float32(1), np.float32(-1)) * sums[:, :-1].any(axis=1, keepdims=True)
    for_similarity = scoring.coded_items(np.where(own[:, :1] != 0, own, signs), 1, coded.profiles)
    clusters = clusters_of(for_similarity) if len(own) > EXACT_ITEMS else None
    return DfmScorer(dfm, space, ratings, items, for_similarity, clusters)
