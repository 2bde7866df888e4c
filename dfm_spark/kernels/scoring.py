"""From factors to lists: find the best items by code, and then re-rank them by the real-valued model."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dfm_spark.kernels.hamming import PackedItems, PackedQueries, best_by_code, pack_words
from dfm_spark.kernels.objective import Objective, predict, sum_towers
from recs_core.numerics import sparse
from recs_core.numerics.compiled import allocating_kernel, kernel
from recs_core.numerics.constraints import Constraints, blank_lists, select
from recs_core.numerics.ranges import chunks
from recs_core.numerics.sparse import Csr

_MAX_CHUNK_NUMBERS = 1 << 23  # In any array of scores that is made for a chunk of requests.
_MIN_CHUNK_REQUESTS = 16
_MAX_CHUNK_REQUESTS = 512
_PAIRS_PER_CHUNK = 65_536


class TowerModel(NamedTuple):
    """The codes or the real-valued model, without its users, and with each item's features summed up."""

    objective: Objective
    shared: np.ndarray  # The factor of each shared feature.
    item_towers: np.ndarray
    intercept: float  # w0. The items' towers include it.


class ScoringModels(NamedTuple):
    """All that scoring needs besides the requests."""

    # These two are in the order in which the search scans the items.
    packed_items: PackedItems  # The codes of the items' ids.
    item_biases: np.ndarray  # The last column of the items' towers in the codes.

    codes: TowerModel
    real: TowerModel
    user_profiles: Csr  # x, as user profiles × shared features.
    # Σ x b over the codes of each item profile's features. It has no rows if items have no features.
    item_profile_vectors: np.ndarray

    @staticmethod
    def of(
        packed_items: PackedItems,
        codes: TowerModel,
        real: TowerModel,
        user_profiles: Csr,
        item_profile_vectors: np.ndarray,
    ) -> "ScoringModels":
        """Arrange the items for the search once, so that no request has to."""
        scan_order = packed_items.scan_order
        item_biases = codes.item_towers[scan_order, -1]
        return ScoringModels(
            packed_items.arranged(scan_order), item_biases, codes, real, user_profiles, item_profile_vectors
        )


class Requests(NamedTuple):
    """The queries to make lists for, with a row for each in every array."""

    code_factors: np.ndarray  # The factor of the user's id among the codes, or zeros.
    real_factors: np.ndarray  # The same in the real-valued model.
    profiles: np.ndarray  # The user's profile.
    context_and_session: Csr  # x, as requests × shared features.

    def take(self, rows: np.ndarray) -> "Requests":
        """Return only the requests in these rows."""
        return Requests(
            code_factors=self.code_factors[rows],
            real_factors=self.real_factors[rows],
            profiles=self.profiles[rows],
            context_and_session=self.context_and_session.take(rows),
        )


class Lists(NamedTuple):
    """Each array is requests × `Constraints.width`: the best items, and then the best cold items."""

    items: np.ndarray  # −1 where a list is not full.
    scores: np.ndarray  # By the model that ordered the list.
    code_scores: np.ndarray


def recommend(
    requests: Requests, models: ScoringModels, constraints: Constraints, rerank: int
) -> Iterator[tuple[np.ndarray, Lists]]:
    """Yield chunks of (rows of `requests`, their lists).

    The real-valued model orders each request's best `rerank` items by code. If `rerank` is 0, the codes do.
    """
    code_model = models.codes
    final_model = models.real if rerank else code_model
    list_length = constraints.length
    list_width = constraints.width
    # `widened` gives the constraints on at least `rerank` candidates. `width` adds places for any cold items.
    candidate_count = constraints.widened(rerank).length

    for rows in _chunks_by_profile(requests.profiles, models):
        chunk_requests = requests.take(rows)
        chunk_constraints = constraints.take(rows)
        candidates = blank_lists(len(rows), candidate_count)
        # Fill `candidates` with each request's best items by code.
        packed_queries = _pack_queries(chunk_requests, models)
        best_by_code(packed_queries, models.packed_items, chunk_constraints.widened(rerank), candidates)

        code_towers = query_towers(chunk_requests, models, real=False)
        final_towers = query_towers(chunk_requests, models, real=True) if rerank else code_towers
        # A request is known if training met its user or any of its features.
        is_known = np.count_nonzero(np.hstack([code_towers, final_towers]), axis=1) > 0
        items = blank_lists(len(rows), list_width)
        # Fill `items` with the best candidates by the final model, and then with the best cold items.
        _rerank(
            candidates, final_towers, is_known, final_model, code_model, chunk_constraints, list_length, items
        )

        scores = _score_lists(items, final_towers, final_model)
        code_scores = _score_lists(items, code_towers, code_model)
        scores[~is_known] = code_scores[~is_known]  # Those lists are in the codes' order.
        yield rows, Lists(items, scores, code_scores)


def score_pairs(
    requests: Requests, models: ScoringModels, rows: np.ndarray, items: np.ndarray, real: bool
) -> np.ndarray:
    """Return ŷ for request `rows[n]` and item `items[n]`, by the real-valued model or else by the codes.

    Item −1 is unknown, and gets only the model's intercept and the query's bias, its tower's last column.
    """
    model = models.real if real else models.codes
    towers = query_towers(requests, models, real)
    scores = np.empty(len(rows), np.float32)
    for pairs in chunks(len(rows), _PAIRS_PER_CHUNK):
        one_item_lists = items[pairs, None].copy()
        scores[pairs] = _score_lists(one_item_lists, towers[rows[pairs]], model).ravel()
    unknown_item_scores = towers[rows, -1] + np.float32(model.intercept)
    return np.where(items >= 0, scores, unknown_item_scores)


def query_towers(requests: Requests, models: ScoringModels, real: bool) -> np.ndarray:
    """Return each request's tower, in the real-valued model or else in the codes."""
    model = models.real if real else models.codes
    id_factors = requests.real_factors if real else requests.code_factors
    features = sparse.add(models.user_profiles.take(requests.profiles), requests.context_and_session)
    return sum_towers(id_factors, features, model.shared, model.objective)


def _chunks_by_profile(user_profiles: np.ndarray, models: ScoringModels) -> Iterator[np.ndarray]:
    """Yield the rows of the requests in chunks, keeping those with the same user profile together.

    `_pack_queries` makes arrays of requests × item profiles and of distinct user profiles × items. Each
    chunk is short enough for both to stay small.

    Requests with the same user profile share a row of the second array.
    """
    item_profile_count = max(len(models.item_profile_vectors), 1)
    affordable_requests = _MAX_CHUNK_NUMBERS // item_profile_count
    max_requests = int(np.clip(affordable_requests, _MIN_CHUNK_REQUESTS, _MAX_CHUNK_REQUESTS))
    max_profiles = max(_MAX_CHUNK_NUMBERS // len(models.codes.item_towers), _MIN_CHUNK_REQUESTS)

    order = np.argsort(user_profiles, kind="stable")
    starts_profile = np.diff(user_profiles[order], prepend=-2) != 0  # −1 is a profile, and −2 is none.
    profiles_so_far = np.cumsum(starts_profile)
    start = 0
    while start < len(order):
        stop_by_profiles = int(np.searchsorted(profiles_so_far, profiles_so_far[start] + max_profiles))
        stop = min(start + max_requests, stop_by_profiles)
        yield order[start:stop]
        start = stop


def _pack_queries(requests: Requests, models: ScoringModels) -> PackedQueries:
    """Prepare the requests for the search by code, which adds up three terms of ŷ that are each cheap.

    The *personal* features of a request are its user's id, its contexts and its session. The terms are:

    1. `base_scores`, distinct user profiles × items: the item's bias, plus the product of the user profile's
       vector with the item's. `profile_rows` has each request's row there.
    2. `item_profile_scores`, requests × item profiles: the product of the personal features' vector with
       that of the item's profile.
    3. The product of each personal feature's code with the code of the item's id. The search computes it by
       XOR and popcount, so these codes are packed into 64-bit words.

    The query's own bias is left out, since it adds to all items alike.
    """
    scale = np.float32(models.codes.objective.scale)
    distinct_profiles, profile_rows = np.unique(requests.profiles, return_inverse=True)
    base_scores = _user_profile_scores(distinct_profiles, models)

    # `code_factors` has the factor of each user's id. `:-1` takes a factor's code without its weight.
    personal_factors = requests.code_factors + requests.context_and_session.times(models.codes.shared)
    personal_vectors = personal_factors[:, :-1]
    item_profile_scores = scale * personal_vectors @ models.item_profile_vectors.T

    # Request n has the factors `indptr[n]` to `indptr[n + 1]`, each with its feature's value x.
    indptr, factors, feature_values = _personal_codes(requests, models.codes.shared)
    return PackedQueries(
        indptr, pack_words(factors), feature_values, base_scores, profile_rows, item_profile_scores
    )


def _user_profile_scores(profiles: np.ndarray, models: ScoringModels) -> np.ndarray:
    """Return user profiles × items, with the part of the codes' ŷ that all users of a profile share.

    It is the item's bias + scale · ⟨the profile's Σ x b, the item's vector⟩. The last column of a factor or a
    tower is its weight or bias, and the other columns are its vector. The items come in their scan order.
    """
    codes = models.codes
    profile_vectors = models.user_profiles.take(profiles).times(codes.shared)[:, :-1]
    scores = np.tile(models.item_biases, (len(profiles), 1))
    if profile_vectors.any():
        products = np.float32(codes.objective.scale) * profile_vectors @ codes.item_towers[:, :-1].T
        scores += products.take(models.packed_items.scan_order, axis=1)
    return scores


def _personal_codes(requests: Requests, shared: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """List the factors of each request's user id, contexts and session, leaving out those without a code.

    Returns (indptr, factors, values x). Request n has the factors `indptr[n]` to `indptr[n + 1]`, with that
    of its user's id first.

    An id has x = 1. `shared` has the factor of each shared feature.
    """
    request_count = len(requests.profiles)
    features = requests.context_and_session
    factors = np.concatenate([requests.code_factors, shared[features.indices]])
    request_rows = np.concatenate([np.arange(request_count), features.rows])
    one_if_coded = np.abs(factors[:, 0])  # A bit is ±1, and a factor without a code has zeros.
    feature_values = np.concatenate([np.ones(request_count, np.float32), features.values]) * one_if_coded

    coded = np.flatnonzero(feature_values)
    by_request = coded[np.argsort(request_rows[coded], kind="stable")]
    indptr = sparse.offsets(np.bincount(request_rows[by_request], minlength=request_count))
    return indptr, factors[by_request], feature_values[by_request]


@allocating_kernel
def _rerank(
    candidates: np.ndarray,
    towers: np.ndarray,
    is_known: np.ndarray,
    final_model: TowerModel,
    code_model: TowerModel,
    constraints: Constraints,
    list_length: int,
    lists: np.ndarray,
) -> None:
    """Fill each query's row of `lists` with its best candidates, and past `list_length` its best cold items.

    The `candidates` were found by code. `final_model` orders them, and `towers` has the queries' towers in
    that model. A query is *known* if training met its user or any of its features. Any other has a tower of
    zeros, is ordered by the items' biases in `code_model`, and gets no cold items.
    """
    wants_cold_items = lists.shape[1] > list_length
    for row, tower in enumerate(towers):
        model = final_model if is_known[row] else code_model
        _select_best(candidates[row], tower, model, constraints, row, lists[row][:list_length])
        if is_known[row] and wants_cold_items:
            _select_best(constraints.cold_items, tower, model, constraints, row, lists[row][list_length:])


@allocating_kernel
def _select_best(
    items: np.ndarray,
    query_tower: np.ndarray,
    model: TowerModel,
    constraints: Constraints,
    row: int,
    best: np.ndarray,
) -> None:
    """Score the `items` for one query, and fill `best` with the best that `constraints` permit in list `row`.

    `items` ends at its first −1, if it has one.
    """
    scores = np.empty(len(items), np.float32)
    count = 0
    while count < len(items) and items[count] >= 0:
        scores[count] = predict(query_tower, model.item_towers[items[count]], model.objective.scale)
        count += 1
    select(scores[:count], items, constraints, row, best)


def _score_lists(lists: np.ndarray, towers: np.ndarray, model: TowerModel) -> np.ndarray:
    """Return ŷ of each item in `lists`, for the query tower of its row. Item −1 gets an arbitrary score."""
    scores = np.empty(lists.shape, np.float32)
    _fill_scores(lists, towers, model.item_towers, model.objective.scale, scores)
    return scores


@kernel
def _fill_scores(
    lists: np.ndarray, towers: np.ndarray, item_towers: np.ndarray, scale: float, scores: np.ndarray
) -> None:
    """Set `scores[row, column]` to ŷ of the query tower `towers[row]` and the item `lists[row, column]`."""
    for row in range(len(lists)):
        for column, item in enumerate(lists[row]):
            scores[row, column] = predict(towers[row], item_towers[item], scale)
