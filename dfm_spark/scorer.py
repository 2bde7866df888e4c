"""DFM's scorer: it finds the best items by code, and re-ranks them by the real-valued model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import pyarrow as pa

from dfm_spark.kernels import scoring
from dfm_spark.kernels.factors import Parameters, has_code
from dfm_spark.kernels.feature_neighbours import ItemFeatures, nearest_in_features
from dfm_spark.kernels.features import FeatureSpace
from dfm_spark.kernels.fold_in import fit_user_factors, trained_items_gram
from dfm_spark.kernels.hamming import PackedItems, pack_items
from dfm_spark.kernels.neighbours import cluster_codes, code_similarities, nearest_in_code
from dfm_spark.kernels.queries import build_queries, context_indices, latest_sessions
from dfm_spark.kernels.scoring import Requests, ScoringModels, TowerModel
from recs_core.config.dfm import DfmSettings
from recs_core.numerics import sparse
from recs_core.numerics.clusters import Clusters
from recs_core.numerics.constraints import Constraints
from recs_core.numerics.events import EventBlock
from recs_core.numerics.ranges import chunks
from recs_core.numerics.sparse import Csr
from recs_core.numerics.stacking import Stack, by_pieces, stack_in_memory
from recs_core.numerics.users import Users
from recs_core.scorer import Candidates, Scorer
from recs_core.tables.similar_items import EXACT_ITEMS, search_similar

# The keys of `Users.vectors`: the user's latest items, and the factor of the user's id in each model.
USER_VECTORS = ("session", "code", "real")

_FEATURE_WEIGHT = 0.2  # Of a cosine in features, beside the similarity of two codes, which says more.
_PAIRS_AT_ONCE = 1 << 16  # Comparing codes takes a byte for each bit.


@dataclass(frozen=True)
class DfmScorer(Scorer):
    """The codes and the real-valued model, without the users' factors, which come in `Users.vectors`."""

    settings: DfmSettings
    space: FeatureSpace
    rating_range: tuple[float, float]  # The lowest and the highest rating in training.
    models: ScoringModels
    similarity_codes: PackedItems  # The codes by which items are compared with each other.
    clusters: Clusters | None  # Of the `similarity_codes`, in a large catalogue.
    hashed_features: ItemFeatures | None  # None if no item has features.

    details: ClassVar = {"code_score": float}

    def recommend(self, users: Users, constraints: Constraints) -> Iterator[Candidates]:
        """Yield the users' lists in chunks, with each item's score by the codes alone as `code_score`.

        The codes find each user's best `dfm.rerank` items, and the real-valued model orders those. If that
        setting is 0, the codes order the list.
        """
        requests = self.requests(users)
        for rows, lists in scoring.recommend(requests, self.models, constraints, self.settings.rerank):
            yield Candidates(rows, lists.items, lists.scores, {"code_score": lists.code_scores})

    def score_pairs(self, users: Users, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return ŷ for the user in row `rows[n]` and the item `items[n]`, by the model that orders the lists.

        That is the real-valued model, or the codes if `dfm.rerank` is 0.
        """
        is_reranked = self.settings.rerank > 0
        return scoring.score_pairs(self.requests(users), self.models, rows, items, real=is_reranked)

    def details_of(self, users: Users, lists: np.ndarray, constraints: Constraints) -> dict[str, np.ndarray]:
        """Return the column `code_score` for lists that the ranker has ordered: each item's ŷ by the codes.

        `lists` is users × places of item indices, and the scores have the same shape.
        """
        rows = np.repeat(np.arange(len(users)), lists.shape[1])
        scores = scoring.score_pairs(self.requests(users), self.models, rows, lists.ravel(), real=False)
        return {"code_score": scores.reshape(lists.shape)}

    def similarities(self, items: np.ndarray, pairs: Csr) -> np.ndarray:
        """Compare the code of `items[r]` with that of each entry of row r of `pairs`, from 1 to −1."""
        queried = items[pairs.rows]
        scores = np.zeros(len(queried), np.float32)
        for chunk in chunks(len(queried), _PAIRS_AT_ONCE):
            others = pairs.indices[chunk, None]  # A list of one item for each pair.
            scores[chunk] = code_similarities(self.similarity_codes, queried[chunk], others).ravel()
        return scores

    def similar_by_features(self, items: np.ndarray, constraints: Constraints) -> Csr:
        """Return a row for each item, with the weighted cosines of the items nearest to it in features."""
        if self.hashed_features is None:
            return sparse.empty(len(items), len(constraints.eligible))
        cosines = nearest_in_features(self.hashed_features, items, constraints)
        return cosines.with_values(_FEATURE_WEIGHT * cosines.values)

    def similar_items(self, items: np.ndarray, constraints: Constraints) -> Iterator[Candidates]:
        """Find the nearest items in code, scored from 1 for the same code to −1 for its opposite.

        In a large catalogue, `search_similar` searches only the nearest clusters of codes, and then all items
        for any list that is still short. In a small one it searches all items at once.
        """

        def search_clusters(queried: np.ndarray, constraints: Constraints) -> Iterator[Candidates]:
            for rows, lists, scores in nearest_in_code(
                self.similarity_codes, queried, constraints, self.clusters
            ):
                yield Candidates(rows, lists, scores)

        def search_all(queried: np.ndarray, constraints: Constraints) -> Iterator[Candidates]:
            for rows, lists, scores in nearest_in_code(self.similarity_codes, queried, constraints):
                yield Candidates(rows, lists, scores)

        return search_similar(search_clusters, search_all, items, constraints)

    def fallback_scores(self, item_count: int) -> np.ndarray:
        """Score every item for a visitor of whom nothing is known: by the bias of its tower in the codes."""
        return self.models.codes.item_towers[:, -1]

    def item_factors(self) -> np.ndarray:
        """Return each item's vector in the real-valued model: its tower without the last column, the bias."""
        return self.models.real.item_towers[:, :-1]

    def user_factors(self, users: Users) -> np.ndarray:
        """Return each user's vector in the real-valued model: the tower without the bias in its last column.

        It is scaled so that its product with an item's vector is ŷ without the two biases.
        """
        towers = scoring.query_towers(self.requests(users), self.models, real=True)
        return self.models.real.objective.scale * towers[:, :-1]

    def fold_in(self, users: Users, events: EventBlock) -> Users:
        """Return the users with their session and their factor in each model, computed from their events."""
        queries = build_queries(events, users.profiles, self.space, self.settings, self.rating_range)
        code_gram, real_gram = self._item_grams
        vectors = {
            "session": latest_sessions(events, self.settings),
            "code": fit_user_factors(queries, self.models.codes, code_gram),
            "real": fit_user_factors(queries, self.models.real, real_gram),
        }
        return replace(users, vectors=vectors)

    def fold_in_baskets(self, baskets: Users, events: EventBlock) -> Users:
        """Fold in baskets as if each item were chosen in the default context, with the highest rating."""
        events = replace(events, contexts=self._default_contexts(len(events.items)))
        if self.settings.objective == "rating":
            _, highest_rating = self.rating_range
            events = replace(events, weights=np.full_like(events.weights, highest_rating))
        return self.fold_in(baskets, events)

    def empty_user_vectors(self) -> dict[str, np.ndarray]:
        """Return DFM's `Users.vectors` for no users, which shows the arrays' widths and types."""
        sessions = np.zeros((0, self.settings.session), np.int32)
        factors = np.zeros((0, self.settings.bits + 1), np.float32)  # The bits, and then the weight.
        return {"session": sessions, "code": factors, "real": factors}

    def requests(self, users: Users) -> Requests:
        """Make each user's query, from their session and their requested or default context."""
        # One array for each context column, with a value for each user.
        columns = self._default_contexts(len(users)) if users.contexts is None else users.contexts.flatten()
        contexts = context_indices(columns, self.space, len(users))
        return Requests(
            code_factors=users.vectors["code"],
            real_factors=users.vectors["real"],
            profiles=users.profiles,
            context_and_session=self.space.context_and_session_features(contexts, users.vectors["session"]),
        )

    @cached_property
    def _item_grams(self) -> tuple[np.ndarray, np.ndarray]:
        """What folding in needs of all items, in the codes and in the real-valued model."""
        packed_items = self.models.packed_items
        is_trained_item = np.zeros(len(packed_items.scales), bool)
        is_trained_item[packed_items.scan_order] = packed_items.scales > 0  # Without a code, the scale is 0.
        code_gram = trained_items_gram(self.models.codes, is_trained_item)
        return code_gram, trained_items_gram(self.models.real, is_trained_item)

    def _default_contexts(self, row_count: int) -> list[pa.Array]:
        """Return a column for each context, filled with its value in `dfm.context`, or with nulls."""
        values = self.settings.default_context(self.space.contexts).values()
        return [pa.repeat(pa.scalar(value, pa.string()), row_count) for value in values]


def build_scorer(
    settings: DfmSettings,
    item_profiles: np.ndarray,
    space: FeatureSpace,
    rating_range: tuple[float, float],
    codes: Parameters,
    real: Parameters,
    stack: Stack = stack_in_memory,
) -> DfmScorer:
    """Prepare the trained parameters for scoring: sum the items' towers, and pack their codes into words.

    It also prepares the search for similar items, by their codes and by their features.

    `space` numbers the shared features, and `item_profiles` has each item's profile, or −1 for none. `stack`
    decides whether the arrays by item lie in memory or on the driver's disk.
    """
    item_features = space.item_profiles.take(item_profiles)
    # Σ x b over each item profile's features. The last column, the weights, is left out.
    profile_vectors = space.item_profiles.scipy() @ codes.factors.shared[:, :-1]
    # Kernels take no negative index, so profile −1 becomes the index of the empty last profile.
    profile_rows = item_profiles % len(profile_vectors)
    models = ScoringModels.of(
        packed_items=pack_items(codes.factors.items, codes.objective.scale, profile_rows),
        codes=tower_model(codes, item_features, stack),
        real=tower_model(real, item_features, stack),
        user_profiles=space.user_profiles,
        # With no rows, the search skips the term of the items' features.
        item_profile_vectors=profile_vectors if profile_vectors.any() else profile_vectors[:0],
    )

    # Similar items are compared by code, so an item without events gets one from its features.
    def similarity_factors_of(items: slice) -> np.ndarray:
        return _with_codes_from_features(codes.factors.items[items], models.codes.item_towers[items])

    similarity_factors = by_pieces(stack, len(item_profiles), similarity_factors_of)
    similarity_codes = pack_items(similarity_factors, scale=1, profiles=profile_rows)
    # A large catalogue is clustered, so that similar items need not be searched among all.
    is_large_catalogue = len(item_profiles) > EXACT_ITEMS
    clusters = cluster_codes(similarity_codes) if is_large_catalogue else None
    hashed_features = ItemFeatures.of(space.item_profiles, profile_rows, is_large_catalogue)
    return DfmScorer(settings, space, rating_range, models, similarity_codes, clusters, hashed_features)


def tower_model(parameters: Parameters, item_features: Csr, stack: Stack) -> TowerModel:
    """Prepare one model for scoring: sum each item's tower. `item_features` is x as items × features."""
    objective, factors = parameters
    item_towers = factors.item_towers(item_features, objective, stack)
    return TowerModel(objective, factors.shared, item_towers, factors.intercept)


def _with_codes_from_features(item_codes: np.ndarray, item_towers: np.ndarray) -> np.ndarray:
    """Return the items' code factors, where an item without events takes the signs of its features' sum.

    An item that has neither events nor a trained feature still has no code.
    """
    has_vector = item_towers[:, :-1].any(axis=1, keepdims=True)  # The last column is the bias.
    signs = np.where(item_towers > 0, np.float32(1), np.float32(-1)) * has_vector
    return np.where(has_code(item_codes)[:, None], item_codes, signs)
