import numpy as np
import pytest

from dfm_spark.kernels.hamming import CodedQueries, best_by_code, pack_words
from dfm_spark.kernels.scoring import coded_items
from recs_core.kernels import blank_lists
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
