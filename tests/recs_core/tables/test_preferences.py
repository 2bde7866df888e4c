"""Boosts and variety, from their definitions."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from recs_core.numerics import sparse
from recs_core.numerics.preferences import Preferences
from recs_core.numerics.users import Users
from recs_core.tables.lists import ListMaker
from tests.support.frames import lists
from tests.support.rules import GivenScores, extended, in_order, no_rules, permitted, random_rules

USERS = 5
TOP_N = 7


def recommend(scores, rules, preferences):
    items = scores.shape[1]
    users = replace(
        Users.unknown(pa.array(range(USERS)), items), excluded=rules.excluded, markets=rules.row_markets
    )
    maker = ListMaker(GivenScores(scores), pa.array(range(items)), [], rules, rules, preferences)
    return pa.Table.from_batches(maker.recommendations(users)).to_pandas()


@given(seed=st.integers(0, 999))
def test_a_list_takes_the_best_item_that_is_left_after_boosts_and_crowding(seed):
    random = np.random.default_rng(seed)
    items = 14
    scores = np.float32(random.integers(-9, 9, (USERS, items)))
    rules = random_rules(random, USERS, items, TOP_N)
    factors = np.float32(random.choice([0, 0.5, 1, 4], items))
    crowding = random.choice([0, 0.5], (items, items))

    table = recommend(scores, rules, Preferences(factors, sparse.from_scipy(crowding)))

    for user, user_scores in enumerate(scores + abs(scores) * (factors - 1)):
        expected = []
        for _ in range(TOP_N):
            ranked = in_order(user_scores, permitted(rules, user), rules.tie_rank)
            longer = extended(expected, ranked, len(expected) + 1, rules.categories, rules.category_cap)
            if longer == expected:
                break
            expected = longer
            user_scores = user_scores - abs(user_scores) * crowding[expected[-1]]
        assert lists(table).get(user, []) == expected
    assert (table.groupby("user").score.diff().dropna() <= 0).all()


def test_a_boost_lifts_an_item_from_far_below_the_pool():
    scores = np.tile(np.linspace(1, 0.1, 500, dtype=np.float32), (USERS, 1))
    rules = no_rules(USERS, 500, TOP_N)._replace(promoted=np.int32([499]))
    table = recommend(scores, rules, Preferences.none(500)._replace(factors=np.float32([1] * 499 + [20])))
    assert lists(table)[0] == [499, 0, 1, 2, 3, 4, 5]
    assert table.score[0] == np.float32(2)
