"""The scan by XOR and popcount, against scoring every item with floats."""

import numpy as np
import pytest

from dfm_spark.kernels.hamming import PackedQueries, best_by_code, pack_items, pack_words
from recs_core.numerics.constraints import blank_lists
from tests.support.rules import best_of, filled, random_rules

QUERIES = 12
ITEMS = 9000
BITS = 8
SCALE = 1 / 16
TOP_N = 30
SIGNS = np.float32([-1, 1])


def search(queries, items, rules, best):
    queries = queries._replace(base_scores=queries.base_scores.take(items.scan_order, axis=1))
    best_by_code(queries, items.arranged(items.scan_order), rules, best)


@pytest.mark.parametrize("steepness", [1, 4, 64])
def test_skipping_the_light_items_loses_none_that_belongs(steepness):
    random = np.random.default_rng(steepness)
    code_counts = np.arange(QUERIES) % 4
    items = random.choice(SIGNS, (ITEMS, BITS + 1))
    codes = random.choice(SIGNS, (code_counts.sum(), BITS + 1))
    items[:, -1] = random.integers(-8, 9, ITEMS) * steepness / 32
    profiles = random.integers(3, size=ITEMS)
    profile_scores = np.float32(random.integers(-4, 5, (QUERIES, 3)) / 4)
    # The heavy items get the worst profile, so that light items have a chance.
    profiles[items[:, -1] > 0] = 0
    profile_scores[:, 0] = -1
    queries = PackedQueries(
        indptr=np.append(0, np.cumsum(code_counts)),
        words=pack_words(codes),
        feature_values=np.full(len(codes), 0.5, np.float32),
        base_scores=np.stack([items[:, -1], -items[:, -1]]),
        base_score_rows=np.arange(QUERIES) // 10,
        item_profile_scores=profile_scores,
    )
    rules = random_rules(random, QUERIES, ITEMS, TOP_N)
    best = blank_lists(QUERIES, rules.length)

    search(queries, pack_items(items, SCALE, profiles), rules, best)

    for row, found in enumerate(best):
        tower = 0.5 * codes[queries.indptr[row] : queries.indptr[row + 1], :-1].sum(axis=0)
        base_scores = queries.base_scores[queries.base_score_rows[row]]
        scores = base_scores + profile_scores[row, profiles] + SCALE * items[:, :-1] @ tower
        assert filled(found) == best_of(scores, rules, row)


@pytest.mark.parametrize("bits", [24, 64, 128, 256])
def test_counting_in_bytes_loses_no_near_code(bits):
    random = np.random.default_rng(bits)
    code_counts = 1 + np.arange(QUERIES) % 2
    codes = random.choice(SIGNS, (code_counts.sum(), bits + 1))
    flips = np.where(random.random((ITEMS, bits + 1)) < 0.25, np.float32(-1), np.float32(1))
    items = codes[random.integers(len(codes), size=ITEMS)] * flips
    items[:, -1] = random.integers(-2, 3, ITEMS) / 16
    items[:9] = 0  # These have no code.
    items[9] = -codes[0]  # This differs from the first query in every bit.
    indptr = np.append(0, np.cumsum(code_counts))
    is_first_code = np.isin(np.arange(len(codes)), indptr)
    queries = PackedQueries(
        indptr=indptr,
        words=pack_words(codes),
        feature_values=np.where(is_first_code, np.float32(1), np.float32(1 / 32)),
        base_scores=items[None, :, -1].copy(),
        base_score_rows=np.zeros(QUERIES, int),
        item_profile_scores=np.zeros((QUERIES, 0), np.float32),
    )
    rules = random_rules(random, QUERIES, ITEMS, 5)
    best = blank_lists(QUERIES, rules.length)

    search(queries, pack_items(items, SCALE, np.zeros(ITEMS)), rules, best)

    towers = np.add.reduceat(queries.feature_values[:, None] * codes[:, :-1], indptr[:-1])
    for row, scores in enumerate(items[:, -1] + SCALE * towers @ items[:, :-1].T):
        assert filled(best[row]) == best_of(scores, rules, row)
