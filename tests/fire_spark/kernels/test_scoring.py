import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fire_spark.kernels.scoring import Task, score_users
from fire_spark.kernels.signals import ItemFilters, Neighbourhood, lengths_of, no_neighbours
from fire_spark.kernels.similarity import SideFilter
from recs_core.kernels import sparse
from recs_core.kernels.audience import Audience, Histories
from recs_core.settings import FireSettings
from tests.support.rules import expected_list, in_order, permitted, random_rules

USERS, ITEMS, RANK, PROFILES, TOP_N = 12, 1500, 4, 5, 7


def some(random, share, *shape):
    """Sums and products of these are exact, so ties are too."""
    return random.integers(1, 5, shape) / 4 * (random.random(shape) < share)


@given(seed=st.integers(0, 9999), blend=st.sampled_from(["raw", "scaled"]))
def test_the_bounded_search_equals_scoring_everything_filtering_and_sorting(seed, blend):
    random = np.random.default_rng(seed)
    rules, access = random_rules(random, USERS, ITEMS)
    weights, graph = some(random, 0.003, USERS, ITEMS), some(random, 0.004, ITEMS, ITEMS)
    vectors = random.integers(-4, 5, (ITEMS, RANK)) / random.choice([4, 16, 64], (ITEMS, 1))
    vectors = vectors[np.argsort(-lengths_of(vectors))].astype(np.float32)
    user_profiles, item_profiles = (random.integers(-1, PROFILES, n, np.int32) for n in (USERS, ITEMS))
    between, alike = some(random, 0.5, 2, PROFILES, PROFILES)
    sums, trend = some(random, 0.1, PROFILES, ITEMS), some(random, 0.5, ITEMS).astype(np.float32)
    identity, repeat, low_pass = random.choice([0, 0.5, 2], 3)
    sides = {"user_side": {"weight": 0.25}, "item_side": {"weight": 0.5}}
    fire = FireSettings(
        blend=blend, low_pass=low_pass, repeat_weight=repeat, trend_weight=0.25, trend_power=0, **sides
    )

    side = SideFilter(-identity, sparse.from_scipy(alike))
    filters = ItemFilters(
        sparse.from_scipy(graph), vectors, lengths_of(vectors), np.ones(ITEMS), side, item_profiles
    )
    block = Histories(Audience(None, user_profiles, access, None), sparse.from_scipy(weights))
    neighbours = Neighbourhood(identity, sparse.from_scipy(between), sparse.from_scipy(sums))
    [(_, lists)] = score_users(block, neighbours, filters, trend, fire, Task(rules, TOP_N, explains=True))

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
    for user, (found, values) in enumerate(zip(lists.items, lists.scores, strict=True)):
        allowed, found, values = permitted(rules, access, user), found[found >= 0], values[found >= 0]
        newcomers = in_order(
            p2[user], allowed & np.isin(range(ITEMS), rules.newcomers) & (p2[user] > 0), rules.tie_rank
        )
        ranked = in_order(scores[user], allowed, rules.tie_rank)
        expected = expected_list(ranked, newcomers, TOP_N, rules.categories, rules.cap, rules.slots)
        np.testing.assert_allclose([values, scores[user, found]], [scores[user, expected]] * 2, atol=1e-5)
        assert found.tolist() == expected or blend == "scaled"  # A division breaks ties by its rounding.


@given(seed=st.integers(0, 9999))
def test_when_all_scores_are_zero_the_tie_ranks_make_the_list(seed):
    rules, access = random_rules(np.random.default_rng(seed), USERS, ITEMS)
    vectors, side = np.ones((ITEMS, RANK), np.float32), SideFilter(0.0, sparse.empty(0, 0))
    none, zeros = np.full(ITEMS, -1, np.int32), np.zeros(ITEMS, np.float32)
    filters = ItemFilters(
        sparse.empty(ITEMS, ITEMS), vectors, lengths_of(vectors), np.ones(ITEMS), side, none
    )
    block = Histories(Audience(None, none[:USERS], access, None), sparse.empty(USERS, ITEMS))
    task = Task(rules.plain(), TOP_N)

    [(_, lists)] = score_users(block, no_neighbours(0, ITEMS), filters, zeros, FireSettings(), task)

    for user, found in enumerate(lists.items):
        ranked = in_order(zeros, permitted(rules, access, user), rules.tie_rank)
        assert found[found >= 0].tolist() == list(ranked[:TOP_N])
