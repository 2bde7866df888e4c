import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fire_spark.kernels.blend import trend_terms
from fire_spark.kernels.filters import ItemFilters, Neighbourhood, SideFilter, row_lengths
from fire_spark.kernels.scoring import ScoreInputs, best_items, fill_scores
from recs_core.config.fire import FireSettings
from recs_core.numerics import sparse
from tests.support.rules import best_of, filled, is_cold, random_rules

USERS, ITEMS, RANK, PROFILES, TOP_N = 12, 1500, 4, 5, 7


def sparse_quarters(random, share, *shape):
    """Fill a share of the cells with multiples of 1/4, whose sums and products, and so ties, are exact."""
    return random.integers(1, 5, shape) / 4 * (random.random(shape) < share)


@given(seed=st.integers(0, 9999), blend=st.sampled_from(["raw", "scaled"]))
def test_the_bounded_search_equals_scoring_everything_filtering_and_sorting(seed, blend):
    random = np.random.default_rng(seed)
    rules = random_rules(random, USERS, ITEMS, TOP_N)
    weights, graph = (
        sparse_quarters(random, 0.003, USERS, ITEMS),
        sparse_quarters(random, 0.004, ITEMS, ITEMS),
    )
    vectors = random.integers(-4, 5, (ITEMS, RANK)) / random.choice([4, 16, 64], (ITEMS, 1))
    vectors = vectors[np.argsort(-row_lengths(vectors))].astype(np.float32)
    user_profiles, item_profiles = (random.integers(-1, PROFILES, n, np.int32) for n in (USERS, ITEMS))
    between, alike = sparse_quarters(random, 0.5, 2, PROFILES, PROFILES)
    sums, trend = (
        sparse_quarters(random, 0.1, PROFILES, ITEMS),
        sparse_quarters(random, 0.5, ITEMS).astype(np.float32),
    )
    identity, repeat, low_pass = random.choice([0, 0.5, 2], 3)
    sides = {"user_side": {"weight": 0.25}, "item_side": {"weight": 0.5}}
    fire = FireSettings(
        blend=blend, low_pass=low_pass, repeat_weight=repeat, trend_weight=0.25, trend_power=0, **sides
    )

    side = SideFilter(-identity, sparse.from_scipy(alike))
    filters = ItemFilters.of(sparse.from_scipy(graph), vectors, np.ones(ITEMS), side, item_profiles)
    neighbours = Neighbourhood(identity, sparse.from_scipy(between), sparse.from_scipy(sums))
    inputs = ScoreInputs(
        sparse.from_scipy(weights), user_profiles, neighbours, filters, trend_terms(trend, fire), fire
    )
    [(_, lists)] = best_items(inputs, rules, with_reasons=True)
    pairs = sparse.from_scipy(sparse_quarters(random, 0.02, USERS, ITEMS))
    fill_scores(inputs, pairs)

    of_users, of_items = (x[:, None] == np.arange(PROFILES) for x in (user_profiles, item_profiles))
    p2 = weights @ of_items @ alike @ of_items.T - identity * weights
    p3 = weights @ graph + low_pass * weights @ vectors @ vectors.T
    scores = 0.25 * trend.astype(float)
    for signal, weight in [
        (p3, 1),
        (of_users @ between @ sums + identity * weights, 0.25),
        (p2, 0.5),
        (weights, repeat),
    ]:
        peaks = signal.max(axis=1, keepdims=True) if blend == "scaled" else 1
        scores = scores + weight * signal / np.where(peaks > 0, peaks, np.inf)
    np.testing.assert_allclose(pairs.values, scores[pairs.rows, pairs.indices], atol=1e-5)
    for user, (found, values) in enumerate(zip(lists.items, lists.scores, strict=True)):
        expected = best_of(scores[user], rules, user)
        expected += best_of(p2[user], rules, user, among=is_cold(rules) & (p2[user] > 0))
        found, values = filled(found), values[found >= 0]
        np.testing.assert_allclose([values, scores[user, found]], [scores[user, expected]] * 2, atol=1e-5)
        assert found == expected or blend == "scaled"  # A division breaks ties by its rounding.


@given(seed=st.integers(0, 9999))
def test_when_all_scores_are_zero_the_tie_ranks_make_the_list(seed):
    rules = random_rules(np.random.default_rng(seed), USERS, ITEMS, TOP_N)
    vectors, side = np.ones((ITEMS, RANK), np.float32), SideFilter(0.0, sparse.empty(0, 0))
    none, zeros = np.full(ITEMS, -1, np.int32), np.zeros(ITEMS, np.float32)
    filters = ItemFilters.of(sparse.empty(ITEMS, ITEMS), vectors, np.ones(ITEMS), side, none)
    inputs = ScoreInputs(
        sparse.empty(USERS, ITEMS),
        none[:USERS],
        Neighbourhood.without_links(0, ITEMS),
        filters,
        trend_terms(zeros, FireSettings()),
        FireSettings(),
    )

    [(_, lists)] = best_items(inputs, rules, with_reasons=False)

    assert list(map(filled, lists.items)) == [best_of(zeros, rules, user) for user in range(USERS)]
