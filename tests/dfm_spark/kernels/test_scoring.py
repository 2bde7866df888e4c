import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dfm_spark.kernels.hamming import pack_items
from dfm_spark.kernels.neighbours import nearest_in_code
from dfm_spark.kernels.objective import Objective, sum_towers
from dfm_spark.kernels.scoring import Requests, ScoringModels, TowerModel, recommend
from recs_core.numerics import sparse
from tests.support.rules import best_of, filled, is_cold, no_rules, random_rules

USERS = 9
ITEMS = 1100
SHARED = 6
TOP_N = 7


def eighths(random, *shape):
    """Sums of these are exact, so ties are too."""
    return (random.integers(-8, 9, shape) / 8).astype(np.float32)


def codes(random, count, bits):
    factors = np.hstack([random.choice(np.float32([-1, 1]), (count, bits)), eighths(random, count, 1)])
    return factors * (random.random((count, 1)) < 0.8)


@given(seed=st.integers(0, 999), bits=st.sampled_from([8, 64, 72, 256]), rerank=st.sampled_from([0, 3, 40]))
def test_lists_equal_scoring_everything_filtering_and_sorting(seed, bits, rerank):
    random = np.random.default_rng(seed)
    objective = Objective(True, True, 0.25, 1.0, 0.0, 0.0, 0.0)
    user_x, item_x, context_x = (eighths(random, rows, SHARED).clip(0) for rows in (3, 4, USERS))
    user_profiles = random.integers(3, size=USERS)
    item_profiles = random.integers(4, size=ITEMS)
    users, items, shared = (codes(random, count, bits) for count in (USERS, ITEMS, SHARED))
    real_users, real_items, real_shared = (
        eighths(random, count, bits + 1) for count in (USERS, ITEMS, SHARED)
    )
    rules = random_rules(random, USERS, ITEMS, TOP_N)
    item_features = item_x[item_profiles]
    query_features = user_x[user_profiles] + context_x

    def model_and_scores(user_factors, item_factors, shared_factors):
        """Return a model, and its scores of users × items from dense products."""
        item_towers = sum_towers(item_factors, sparse.from_scipy(item_features), shared_factors, objective)
        p = user_factors + query_features @ shared_factors
        q = item_factors + item_features @ shared_factors
        scores = 0.25 * p[:, :-1] @ q[:, :-1].T + p[:, -1:] + q[:, -1]
        return TowerModel(objective, shared_factors, item_towers, 0.0), scores

    code_model, code_scores = model_and_scores(users, items, shared)
    real_model, real_scores = model_and_scores(real_users, real_items, real_shared)
    final_scores = real_scores if rerank else code_scores
    packed = pack_items(items, 0.25, item_profiles)
    models = ScoringModels.of(
        packed, code_model, real_model, sparse.from_scipy(user_x), item_x @ shared[:, :-1]
    )
    requests = Requests(users, real_users, user_profiles, sparse.from_scipy(context_x))

    [(rows, lists)] = recommend(requests, models, rules, rerank)

    wider_cap = rules.category_cap * max(rerank // TOP_N, 1)
    wider_rules = rules._replace(top_n=max(rerank, TOP_N), category_cap=wider_cap)
    for user, found, found_scores, found_code_scores in zip(rows, *lists, strict=True):
        is_candidate = np.isin(range(ITEMS), best_of(code_scores[user], wider_rules, user))
        has_factor = users[user].any() or (rerank > 0 and real_users[user].any())
        is_known = has_factor or np.any(query_features[user] @ shared)
        best = best_of(final_scores[user], rules, user, is_candidate)
        best_cold = best_of(final_scores[user], rules, user, is_cold(rules) & is_known)
        expected = best + best_cold
        assert filled(found) == expected
        np.testing.assert_array_equal(found_scores[found >= 0], final_scores[user, expected])
        np.testing.assert_array_equal(found_code_scores[found >= 0], code_scores[user, expected])


def excluding_itself(queried, count):
    return no_rules(len(queried), count, 5)._replace(excluded=sparse.one_hot(queried, count))


def test_similar_items_are_the_nearest_in_code():
    items = np.random.default_rng(0).choice(np.float32([-1, 1]), (50, 17))
    packed = pack_items(items, 1, np.zeros(50))
    [(_, best, scores)] = nearest_in_code(packed, np.arange(10, 20), excluding_itself(np.arange(10, 20), 50))
    agreement = (items[:, :-1] @ items[:, :-1].T / 16 - 9 * np.eye(50))[10:20]
    np.testing.assert_array_equal(best, np.argsort(-agreement, kind="stable")[:, :5])
    np.testing.assert_array_equal(scores, np.take_along_axis(agreement, best, 1))


def test_an_item_without_a_code_is_like_no_other_and_gets_the_best_tie_ranks():
    random = np.random.default_rng(0)
    count = 5000
    items = random.choice(np.float32([-1, 1]), (count, 17))
    items[:2] = 0
    items[2] = -1  # This code packs into the same bits as no code does.
    rules = excluding_itself(np.arange(3), count)._replace(
        tie_rank=random.permutation(count).astype(np.int32)
    )
    [(_, best, scores)] = nearest_in_code(pack_items(items, 1, np.zeros(count)), np.arange(3), rules)
    assert best[0].tolist() == [item for item in np.argsort(rules.tie_rank) if item != 0][:5]
    assert not scores[:2].any()
    assert not {0, 1} & set(best[2])
