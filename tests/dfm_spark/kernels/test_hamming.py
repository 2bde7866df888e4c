import numpy as np
import pytest

from dfm_spark.kernels.hamming import CodedQueries, best_by_code, pack_words
from dfm_spark.kernels.scoring import coded_items
from recs_core.numerics.constraints import blank_lists
from tests.support.rules import best_of, filled, random_rules

QUERIES, ITEMS, BITS, SCALE, TOP_N = 12, 9000, 8, 1 / 16, 30


@pytest.mark.parametrize("steepness", [1, 4, 64])
def test_skipping_the_light_items_loses_none_that_belongs(steepness):
    random = np.random.default_rng(steepness)
    counts = np.arange(QUERIES) % 4
    items, codes = (random.choice(np.float32([-1, 1]), (size, BITS + 1)) for size in (ITEMS, counts.sum()))
    items[:, -1] = random.integers(-8, 9, ITEMS) * steepness / 32
    profiles, by_profile = (
        random.integers(3, size=ITEMS),
        np.float32(random.integers(-4, 5, (QUERIES, 3)) / 4),
    )
    by_profile[:, 0], profiles[items[:, -1] > 0] = -1, 0  # So that light items have a chance.
    base, base_rows = np.stack([items[:, -1], -items[:, -1]]), np.arange(QUERIES) // 10
    indptr, x = np.append(0, np.cumsum(counts)), np.full(len(codes), 0.5, np.float32)
    rules = random_rules(random, QUERIES, ITEMS, TOP_N)
    best = blank_lists(QUERIES, rules.length)

    queries = CodedQueries(indptr, pack_words(codes), x, base, base_rows, by_profile)
    best_by_code(queries, coded_items(items, SCALE, profiles), rules, best)

    for row, found in enumerate(best):
        tower = 0.5 * codes[indptr[row] : indptr[row + 1], :-1].sum(axis=0)
        scores = base[base_rows[row]] + by_profile[row, profiles] + SCALE * items[:, :-1] @ tower
        assert filled(found) == best_of(scores, rules, row)


@pytest.mark.parametrize("bits", [24, 64, 128, 256])
def test_counting_in_bytes_loses_no_near_code(bits):
    random, counts = np.random.default_rng(bits), 1 + np.arange(QUERIES) % 2
    codes = random.choice(np.float32([-1, 1]), (counts.sum(), bits + 1))
    flips = np.where(random.random((ITEMS, bits + 1)) < 0.25, np.float32(-1), np.float32(1))
    items = codes[random.integers(len(codes), size=ITEMS)] * flips
    items[:, -1], items[:9], items[9] = random.integers(-2, 3, ITEMS) / 16, 0, -codes[0]
    indptr, rules = np.append(0, np.cumsum(counts)), random_rules(random, QUERIES, ITEMS, 5)
    x = np.where(np.isin(np.arange(len(codes)), indptr), np.float32(1), np.float32(1 / 32))
    shared = items[None, :, -1].copy(), np.zeros(QUERIES, int), np.zeros((QUERIES, 0), np.float32)
    best = blank_lists(QUERIES, rules.length)

    queries = CodedQueries(indptr, pack_words(codes), x, *shared)
    best_by_code(queries, coded_items(items, SCALE, np.zeros(ITEMS)), rules, best)

    towers = np.add.reduceat(x[:, None] * codes[:, :-1], indptr[:-1])
    for row, scores in enumerate(items[:, -1] + SCALE * towers @ items[:, :-1].T):
        assert filled(best[row]) == best_of(scores, rules, row)
