import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from fire_spark.kernels.approximate_similar import approximate_similar_items
from fire_spark.kernels.filters import ItemFilters, SideFilter
from recs_core.config.fire import FireSettings
from recs_core.numerics import sparse
from tests.support.rules import best_of, random_rules

ITEMS, PROFILES, ASKED = 6000, 400, np.arange(0, 6000, 300)


@settings(max_examples=15)
@given(seed=st.integers(0, 9999), blend=st.sampled_from(["raw", "scaled"]))
def test_lists_equal_the_exact_ones_where_late_items_have_short_vectors(seed, blend):
    random = np.random.default_rng(seed)
    rules = random_rules(random, 0, ITEMS, 7)._replace(category_cap=0).for_similar_items(ASKED)
    vectors = np.float32(random.standard_normal((ITEMS, 4)) / (1 + np.arange(ITEMS)[:, None]) ** 0.5)
    vectors = vectors[np.argsort(-np.linalg.norm(vectors, axis=1))]
    graph, between = (
        sparse.from_entries(*random.integers(n, size=(2, 9 * n)), random.random(9 * n) / 9, (n, n))
        for n in (ITEMS, PROFILES)
    )
    profiles = random.integers(-1, PROFILES, ITEMS, np.int32)
    filters = ItemFilters.of(graph, vectors, np.full(ITEMS, 2.0), SideFilter(0.05, between), profiles)
    fire = FireSettings(blend=blend, low_pass=4, item_side={"weight": 0.7})

    [(_, lists, scores)] = approximate_similar_items(ASKED, filters, fire, rules)

    members, own = sparse.one_hot(profiles, PROFILES).scipy(), sparse.one_hot(ASKED, ITEMS).scipy()
    p3 = (own @ graph.scipy()).toarray() + 2 * vectors[ASKED] @ vectors.T
    p2 = (own @ members @ between.scipy() @ members.T + 0.05 * own).toarray()
    p3, p2 = (x / x.max(axis=1, keepdims=True) if blend == "scaled" else x for x in (p3, p2))
    for row, exact in enumerate(p3 + 0.7 * p2):
        listed = lists[row] >= 0
        expected = exact[best_of(exact, rules, row)]
        np.testing.assert_allclose(
            [scores[row, listed], exact[lists[row, listed]]], [expected] * 2, atol=1e-5
        )
