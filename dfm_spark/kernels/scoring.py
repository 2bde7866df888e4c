"""From factors to lists: the best items by code, and then their order by the real-valued model."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dfm_spark.kernels.hamming import CodedItems, CodedQueries, best_by_code, pack_words
from dfm_spark.kernels.objective import Objective, predict, towers
from recs_core.numerics import sparse
from recs_core.numerics.compiled import allocating_kernel, kernel
from recs_core.numerics.constraints import Constraints, blank_lists, select
from recs_core.numerics.ranges import chunks
from recs_core.numerics.sparse import Csr

_CHUNK_CELLS, _CHUNK_QUERIES = 1 << 23, 512


class ItemTowers(NamedTuple):
    """One of the two models, less its users."""

    objective: Objective
    shared: np.ndarray
    items: np.ndarray
    intercept: float  # The items' towers hold it too.


class ItemSide(NamedTuple):
    """All that scoring needs besides the users."""

    coded: CodedItems
    codes: ItemTowers
    real: ItemTowers
    user_profiles: Csr  # x
    item_profiles: np.ndarray  # The sum of x b over each profile's features. No rows if items have none.


class Requests(NamedTuple):
    """The queries to make lists for, a row each."""

    codes: np.ndarray  # The user's own factor, or zeros.
    real: np.ndarray
    profiles: np.ndarray
    situations: Csr  # x of the context and the session.

    def take(self, rows: np.ndarray) -> "Requests":
        return Requests(self.codes[rows], self.real[rows], self.profiles[rows], self.situations.take(rows))


class Lists(NamedTuple):
    """A row for each request and a column for each candidate."""

    items: np.ndarray
    scores: np.ndarray
    code_scores: np.ndarray


def coded_items(factors: np.ndarray, scale: float, profiles: np.ndarray) -> CodedItems:
    words, scales = np.ascontiguousarray(pack_words(factors).T), np.float32(scale) * np.abs(factors[:, 0])
    by_weight = np.argsort(-factors[:, -1], kind="stable").astype(np.int32)
    return CodedItems(words, scales, profiles.astype(np.int32), by_weight, factors.shape[1] - 1)


def recommend(
    requests: Requests, side: ItemSide, constraints: Constraints, rerank: int
) -> Iterator[tuple[np.ndarray, Lists]]:
    """Yield the lists of some requests at a time, with those requests' rows."""
    codes, final = side.codes, side.real if rerank else side.codes
    length, width, first_length = constraints.length, constraints.width, constraints.widened(rerank).length
    in_order = np.argsort(requests.profiles, kind="stable")
    for chunk in _chunks(requests.profiles[in_order], len(codes.items), len(side.item_profiles)):
        rows = in_order[chunk]
        some, theirs = requests.take(rows), constraints.take(rows)
        found, items = blank_lists(len(rows), first_length), blank_lists(len(rows), width)
        best_by_code(_coded_queries(some, side), side.coded, theirs.widened(rerank), found)
        by_code = query_towers(some, side, real=False)
        own = query_towers(some, side, real=True) if rerank else by_code
        is_known = np.count_nonzero(np.hstack([by_code, own]), axis=1) > 0
        _rerank(found, own, is_known, final, codes, theirs, length, items)
        lists = Lists(items, *np.zeros((2, *items.shape), np.float32))
        _score(items, own, final.items, final.objective.scale, lists.scores)
        _score(items, by_code, codes.items, codes.objective.scale, lists.code_scores)
        lists.scores[~is_known] = lists.code_scores[~is_known]
        yield rows, lists


def pair_scores(
    requests: Requests, side: ItemSide, real: bool, rows: np.ndarray, items: np.ndarray
) -> np.ndarray:
    """Compute ŷ of these requests, each with its item. Item −1 is unknown."""
    queries, model = query_towers(requests, side, real), side.real if real else side.codes
    scores = np.empty((len(rows), 1), np.float32)
    for some in chunks(len(rows), 65_536):
        _score(
            items[some, None].copy(), queries[rows[some]], model.items, model.objective.scale, scores[some]
        )
    return np.where(items >= 0, scores[:, 0], queries[rows, -1] + np.float32(model.intercept))


def query_towers(requests: Requests, side: ItemSide, real: bool) -> np.ndarray:
    features = side.user_profiles.scipy()[requests.profiles] + requests.situations.scipy()
    model, ids = (side.real, requests.real) if real else (side.codes, requests.codes)
    return towers(ids, sparse.from_scipy(features), model.shared, model.objective)


def _chunks(profiles: np.ndarray, items: int, item_profiles: int) -> Iterator[slice]:
    """Cut the requests into chunks with so few rows and profiles that their shared scores stay small."""
    most_rows = int(np.clip(_CHUNK_CELLS // max(item_profiles, 1), 16, _CHUNK_QUERIES))
    distinct = np.cumsum(np.diff(profiles, prepend=-2) != 0)
    start = 0
    while start < len(profiles):
        most_distinct = distinct[start] + max(_CHUNK_CELLS // items, 16)
        stop = min(start + most_rows, int(np.searchsorted(distinct, most_distinct)))
        yield slice(start, stop)
        start = stop


def _coded_queries(requests: Requests, side: ItemSide) -> CodedQueries:
    """Split ŷ three ways: by user profile, by item profile, and code against code."""
    objective, shared, items, _ = side.codes
    distinct, base_rows = np.unique(requests.profiles, return_inverse=True)
    sides = side.user_profiles.scipy()[distinct] @ shared[:, :-1]
    base = np.tile(items[:, -1], (len(distinct), 1))
    if sides.any():
        base += np.float32(objective.scale) * sides @ items[:, :-1].T

    count, situations = len(requests.profiles), requests.situations
    factors = np.concatenate([requests.codes, shared[situations.indices]])
    owners = np.concatenate([np.arange(count), situations.rows])
    x = np.concatenate([np.ones(count, np.float32), situations.values]) * np.abs(factors[:, 0])
    used = np.flatnonzero(x)[np.argsort(owners[x > 0], kind="stable")]
    personal = requests.codes[:, :-1] + situations.scipy() @ shared[:, :-1]
    by_item_profile = np.float32(objective.scale) * personal @ side.item_profiles.T
    indptr = sparse.offsets(np.bincount(owners[used], minlength=count))
    return CodedQueries(indptr, pack_words(factors[used]), x[used], base, base_rows, by_item_profile)


@allocating_kernel
def _rerank(
    found: np.ndarray,
    queries: np.ndarray,
    is_known: np.ndarray,
    final: ItemTowers,
    codes: ItemTowers,
    constraints: Constraints,
    length: int,
    best: np.ndarray,
) -> None:
    """Make each list from the items found by code. An unknown query keeps the codes' order."""
    for row, query in enumerate(queries):
        _order(found[row], query, final if is_known[row] else codes, constraints, row, best[row][:length])
        if is_known[row] and best.shape[1] > length:
            _order(constraints.cold_items, query, final, constraints, row, best[row][length:])


@allocating_kernel
def _order(
    items: np.ndarray, query: np.ndarray, by: ItemTowers, constraints: Constraints, row: int, best: np.ndarray
) -> None:
    scores, count = np.empty(len(items), np.float32), 0
    while count < len(items) and items[count] >= 0:
        scores[count] = predict(query, by.items[items[count]], by.objective.scale)
        count += 1
    select(scores[:count], items, constraints, row, best)


@kernel
def _score(
    lists: np.ndarray, queries: np.ndarray, items: np.ndarray, scale: float, scores: np.ndarray
) -> None:
    for row in range(len(lists)):
        for place, item in enumerate(lists[row]):
            scores[row, place] = predict(queries[row], items[item], scale)
