import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dfm_spark.kernels.neighbours import nearest_in_code
from dfm_spark.kernels.objective import Objective, towers
from dfm_spark.kernels.scoring import ItemSide, ItemTowers, Requests, coded_items, recommend
from recs_core.numerics import sparse
from tests.support.rules import best_of, filled, is_cold, no_rules, random_rules

USERS, ITEMS, SHARED, TOP_N = 9, 1100, 6, 7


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
    user_x, item_x, situations = (eighths(random, rows, SHARED).clip(0) for rows in (3, 4, USERS))
    user_profiles, item_profiles = random.integers(3, size=USERS), random.integers(4, size=ITEMS)
    users, items, shared = (codes(random, count, bits) for count in (USERS, ITEMS, SHARED))
    real_users, real_items, real_shared = (
        eighths(random, count, bits + 1) for count in (USERS, ITEMS, SHARED)
    )
    rules = random_rules(random, USERS, ITEMS, TOP_N)
    features, scorers, scores = sparse.from_scipy(item_x[item_profiles]), [], []
    for own, other, common in ((users, items, shared), (real_users, real_items, real_shared)):
        scorers.append(ItemTowers(objective, common, towers(other, features, common, objective), 0.0))
        p, q = own + (user_x[user_profiles] + situations) @ common, other + item_x[item_profiles] @ common
        scores.append(0.25 * p[:, :-1] @ q[:, :-1].T + p[:, -1:] + q[:, -1])
    coded = coded_items(items, 0.25, item_profiles)
    side = ItemSide(coded, *scorers, sparse.from_scipy(user_x), item_x @ shared[:, :-1])
    requests = Requests(users, real_users, user_profiles, sparse.from_scipy(situations))

    [(rows, lists)] = recommend(requests, side, rules, rerank)

    for user, found, final, by_code in zip(rows, *lists, strict=True):
        wider = rules._replace(
            top_n=max(rerank, TOP_N), category_cap=rules.category_cap * max(rerank // TOP_N, 1)
        )
        by, by_code_first = (
            scores[rerank > 0][user],
            np.isin(range(ITEMS), best_of(scores[0][user], wider, user)),
        )
        is_known = np.any([users[user], real_users[user] * (rerank > 0)]) or np.any(
            (user_x[user_profiles[user]] + situations[user]) @ shared
        )
        expected = best_of(by, rules, user, by_code_first) + best_of(
            by, rules, user, is_cold(rules) & is_known
        )
        assert filled(found) == expected
        np.testing.assert_array_equal(final[found >= 0], scores[rerank > 0][user, expected])
        np.testing.assert_array_equal(by_code[found >= 0], scores[0][user, expected])


def others(asked, count):
    return no_rules(len(asked), count, 5)._replace(excluded=sparse.one_hot(asked, count))


def test_similar_items_are_the_nearest_in_code():
    items = np.random.default_rng(0).choice(np.float32([-1, 1]), (50, 17))
    coded = coded_items(items, 1, np.zeros(50))
    [(_, best, scores)] = nearest_in_code(coded, np.arange(10, 20), others(np.arange(10, 20), 50))
    agreement = (items[:, :-1] @ items[:, :-1].T / 16 - 9 * np.eye(50))[10:20]
    np.testing.assert_array_equal(best, np.argsort(-agreement, kind="stable")[:, :5])
    np.testing.assert_array_equal(scores, np.take_along_axis(agreement, best, 1))


def test_an_item_without_a_code_is_like_no_other_and_gets_the_best_tie_ranks():
    random, count = np.random.default_rng(0), 5000
    items = random.choice(np.float32([-1, 1]), (count, 17))
    items[:2], items[2] = 0, -1  # All three pack into the same bits.
    rules = others(np.arange(3), count)._replace(tie_rank=random.permutation(count).astype(np.int32))
    [(_, best, scores)] = nearest_in_code(coded_items(items, 1, np.zeros(count)), np.arange(3), rules)
    assert best[0].tolist() == [item for item in np.argsort(rules.tie_rank) if item != 0][:5]
    assert not scores[:2].any()
    assert not {0, 1} & set(best[2])
