"""From factors to lists: the best items by code, and then their order by the real-valued model."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dfm_spark.kernels.hamming import CodedItems, CodedQueries, best_by_code, pack_words
from dfm_spark.kernels.objective import Objective, predict, towers
from recs_core.kernels import sparse
from recs_core.kernels.compiled import allocating_kernel, kernel
from recs_core.kernels.lists import blank_lists
from recs_core.kernels.ranges import chunks
from recs_core.kernels.rules import Access, Rules, enter, fill_slots, others, permits
from recs_core.kernels.sparse import Csr
from recs_core.kernels.top import bar_of, drain, new_heap

_CHUNK_CELLS, _CHUNK_QUERIES = 1 << 23, 512


class Scorer(NamedTuple):
    """One of the two models, less its users."""

    objective: Objective
    shared: np.ndarray
    items: np.ndarray  # Towers.


class Catalogue(NamedTuple):
    coded: CodedItems
    rules: Rules
    codes: Scorer
    real: Scorer
    user_profiles: Csr  # x
    item_profiles: np.ndarray  # The sum of x b over each profile's features. No rows if items have none.


class Requests(NamedTuple):
    """A row per list."""

    codes: np.ndarray  # The user's own factor, or zeros.
    real: np.ndarray
    profiles: np.ndarray
    situations: Csr  # x of the context and the session.
    access: Access

    def take(self, rows: np.ndarray) -> "Requests":
        dense = self.codes[rows], self.real[rows], self.profiles[rows]
        return Requests(*dense, self.situations.take(rows), self.access.take(rows))


class Lists(NamedTuple):
    items: np.ndarray
    scores: np.ndarray
    code_scores: np.ndarray


def coded_items(factors: np.ndarray, scale: float, profiles: np.ndarray) -> CodedItems:
    words, scales = np.ascontiguousarray(pack_words(factors).T), np.float32(scale) * np.abs(factors[:, 0])
    by_weight = np.argsort(-factors[:, -1], kind="stable").astype(np.int32)
    return CodedItems(words, scales, profiles.astype(np.int32), by_weight, factors.shape[1] - 1)


def recommend(
    requests: Requests, catalogue: Catalogue, top_n: int, rerank: int
) -> Iterator[tuple[np.ndarray, Lists]]:
    """Lists for some requests at a time, with those requests' rows."""
    rules, codes, final = catalogue.rules, catalogue.codes, catalogue.real if rerank else catalogue.codes
    # With the cap raised in proportion, the candidates always hold a full list.
    wider = rules._replace(cap=rules.cap * max(rerank // top_n, 1))
    length, candidates = rules.longest(top_n), wider.longest(max(top_n, rerank))
    in_order = np.argsort(requests.profiles, kind="stable")
    for rows in _chunks(requests.profiles[in_order], len(rules.eligible), len(catalogue.item_profiles)):
        some = requests.take(in_order[rows])
        found, items = (blank_lists(len(some.profiles), size) for size in (candidates, length))
        best_by_code(_coded_queries(some, catalogue), catalogue.coded, wider, some.access, found)
        by_code = query_towers(some, catalogue, real=False)
        own = query_towers(some, catalogue, real=True) if rerank else by_code
        is_known = np.count_nonzero(np.hstack([by_code, own]), axis=1) > 0
        _choose(found, own, is_known, final, codes, rules, some.access, items)
        lists = Lists(items, *np.zeros((2, *items.shape), np.float32))
        _score(items, own, final.items, final.objective.scale, lists.scores)
        _score(items, by_code, codes.items, codes.objective.scale, lists.code_scores)
        lists.scores[~is_known] = lists.code_scores[~is_known]
        yield in_order[rows], lists


def pair_scores(
    requests: Requests,
    catalogue: Catalogue,
    real: bool,
    intercept: float,
    rows: np.ndarray,
    items: np.ndarray,
) -> np.ndarray:
    """ŷ of these requests, each with its item. Item −1 is unknown."""
    queries, scorer = query_towers(requests, catalogue, real), catalogue.real if real else catalogue.codes
    scores = np.empty((len(rows), 1), np.float32)
    for some in chunks(len(rows), 65_536):
        _score(
            items[some, None].copy(), queries[rows[some]], scorer.items, scorer.objective.scale, scores[some]
        )
    return np.where(items >= 0, scores[:, 0], queries[rows, -1] + np.float32(intercept))


def query_towers(requests: Requests, catalogue: Catalogue, real: bool) -> np.ndarray:
    features = catalogue.user_profiles.scipy()[requests.profiles] + requests.situations.scipy()
    scorer, ids = (catalogue.real, requests.real) if real else (catalogue.codes, requests.codes)
    return towers(ids, sparse.from_scipy(features), scorer.shared, scorer.objective)


def nearest_in_code(
    items: CodedItems, rules: Rules, rows: slice, top_n: int
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """For these items, the others at the least Hamming distance, and ⟨b, b′⟩ / bits: 0 without a code."""
    width, length = len(items.scales), rules.plain().longest(top_n)
    for chunk in chunks(rows.stop - rows.start, _CHUNK_QUERIES):
        own = np.arange(rows.start + chunk.start, rows.start + chunk.stop)
        words, count = np.ascontiguousarray(items.words[:, own].T), len(own)
        nothing = (
            np.zeros((1, width), np.float32),
            np.zeros(count, np.int64),
            np.zeros((count, 0), np.float32),
        )
        queries = CodedQueries(np.arange(count + 1), words, items.scales[own], *nothing)
        best = blank_lists(count, length)
        best_by_code(queries, items, rules.plain(), others(own, rules), best)
        differing = np.ascontiguousarray(items.words.T[best] ^ words[:, None]).view(np.uint8)
        scores = np.float32(1) - 2 * np.unpackbits(differing, axis=2).sum(2, np.float32) / items.bits
        yield chunk, best, np.where(items.scales[own, None] * items.scales[best], scores, np.float32(0))


def _chunks(profiles: np.ndarray, items: int, item_profiles: int) -> Iterator[slice]:
    """Few enough rows, and few enough distinct profiles, for their shared scores to stay small."""
    most_rows = int(np.clip(_CHUNK_CELLS // max(item_profiles, 1), 16, _CHUNK_QUERIES))
    distinct = np.cumsum(np.diff(profiles, prepend=-2) != 0)
    start = 0
    while start < len(profiles):
        stop = min(
            start + most_rows,
            int(np.searchsorted(distinct, distinct[start] + max(_CHUNK_CELLS // items, 16))),
        )
        yield slice(start, stop)
        start = stop


def _coded_queries(requests: Requests, catalogue: Catalogue) -> CodedQueries:
    """Split ŷ three ways: by user profile, by item profile, and code against code."""
    objective, shared, items = catalogue.codes
    distinct, base_rows = np.unique(requests.profiles, return_inverse=True)
    sides = catalogue.user_profiles.scipy()[distinct] @ shared[:, :-1]
    base = np.tile(items[:, -1], (len(distinct), 1))
    if sides.any():
        base += np.float32(objective.scale) * sides @ items[:, :-1].T

    count, situations = len(requests.profiles), requests.situations
    factors = np.concatenate([requests.codes, shared[situations.columns]])
    owners = np.concatenate([np.arange(count), situations.rows])
    x = np.concatenate([np.ones(count, np.float32), situations.values]) * np.abs(factors[:, 0])
    used = np.flatnonzero(x)[np.argsort(owners[x > 0], kind="stable")]
    personal = requests.codes[:, :-1] + situations.scipy() @ shared[:, :-1]
    by_item_profile = np.float32(objective.scale) * personal @ catalogue.item_profiles.T
    starts = sparse.offsets(np.bincount(owners[used], minlength=count))
    return CodedQueries(starts, pack_words(factors[used]), x[used], base, base_rows, by_item_profile)


@allocating_kernel
def _choose(
    found: np.ndarray,
    queries: np.ndarray,
    is_known: np.ndarray,
    final: Scorer,
    codes: Scorer,
    rules: Rules,
    access: Access,
    best: np.ndarray,
) -> None:
    """Each list from its candidates. A query that the model knows nothing of gets the fallback's order."""
    newcomers = np.empty(best.shape[1], np.int32)
    for row in range(len(found)):
        _order(found[row], queries[row], final if is_known[row] else codes, rules, access, row, best[row])
        if rules.slots and is_known[row]:
            _order(rules.newcomers, queries[row], final, rules, access, row, newcomers)
            fill_slots(best[row], newcomers, rules)


@allocating_kernel
def _order(
    items: np.ndarray, query: np.ndarray, by: Scorer, rules: Rules, access: Access, row: int, best: np.ndarray
) -> None:
    keys, bar = new_heap(len(best)), np.float32(-np.inf)
    for item in items:
        score = np.float32(predict(query, by.items[item], by.objective.scale))
        if item >= 0 and score >= bar and permits(rules, access, row, item):
            enter(keys, best, score, item, rules)
            bar = bar_of(keys)
    drain(keys, best)


@kernel
def _score(
    lists: np.ndarray, queries: np.ndarray, items: np.ndarray, scale: float, scores: np.ndarray
) -> None:
    for row in range(len(lists)):
        for place, item in enumerate(lists[row]):
            scores[row, place] = predict(queries[row], items[item], scale)
