import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fire_spark.kernels.filters import ItemFilters, SideFilter
from fire_spark.kernels.similar import best_by_side_term, walk_term
from recs_core.config.fire import FireSettings
from recs_core.numerics import sparse
from tests.support.dense_fire import normalised
from tests.support.rules import best_of, random_rules

ITEMS = 60
PROFILES = 8
ASKED = np.arange(5, 30)
RAW = FireSettings(blend="raw", item_side={"weight": 1})


def random_filters(random):
    """Return W, Ŝ between the items, and filters with random low-pass vectors."""
    weights = random.random((40, ITEMS)) * (random.random((40, ITEMS)) < 0.3)
    graph = sparse.from_scipy(normalised(weights).T @ normalised(weights))
    links = random.integers(-1, 3, (PROFILES, PROFILES))
    profiles = random.integers(-1, PROFILES, ITEMS, np.int32)
    vectors = random.random((ITEMS, 2), np.float32)
    filters = ItemFilters.of(
        graph, vectors, weights.sum(0), SideFilter(0, sparse.from_scipy(links)), profiles
    )
    membership = profiles[:, None] == np.arange(PROFILES)
    return weights, membership @ links @ membership.T, filters


def test_the_walk_is_the_chance_of_a_step_to_a_user_and_a_step_to_their_item():
    weights, _, filters = random_filters(np.random.default_rng(0))
    to_user = weights.T / weights.sum(0)[:, None]
    to_item = weights / weights.sum(1)[:, None]
    all_pairs = sparse.from_scipy(np.ones((len(ASKED), ITEMS)))
    found = walk_term(ASKED, all_pairs, filters, RAW)
    np.testing.assert_allclose(found, (to_user @ to_item)[ASKED].ravel(), atol=1e-6)


@given(seed=st.integers(0, 999))
def test_the_best_by_features_equal_scoring_everything_filtering_and_sorting(seed):
    random = np.random.default_rng(seed)
    _, side, filters = random_filters(random)
    rules = random_rules(random, 0, ITEMS, 7)._replace(category_cap=0).for_similar_items(ASKED)
    found = best_by_side_term(ASKED, filters, RAW, rules)
    for row, item in enumerate(ASKED):
        listed = found.take([row])
        assert listed.indices.tolist() == best_of(side[item], rules, row, among=side[item] > 0)
        assert listed.values.tolist() == side[item, listed.indices].tolist()
