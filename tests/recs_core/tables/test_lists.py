from dataclasses import replace

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from recs_core.numerics.users import Users
from recs_core.rules.new_item_slots import NewItemSlots
from recs_core.tables.lists import ListMaker
from tests.support.frames import lists
from tests.support.rules import GivenScores, expected_list, in_order, is_cold, permitted, random_rules

USERS = 6
ITEMS = 400
TOP_N = 7


@given(seed=st.integers(0, 999), slots=st.sampled_from([2, 5]))
def test_lists_with_slots_equal_scoring_everything_filtering_and_sorting(seed, slots):
    random = np.random.default_rng(seed)
    scores = np.float32(random.integers(-9, 9, (USERS, ITEMS)))
    rules = random_rules(random, USERS, ITEMS, TOP_N)
    users = replace(
        Users.unknown(pa.array(range(USERS)), ITEMS), excluded=rules.excluded, markets=rules.row_markets
    )
    rule = NewItemSlots(slots)

    [batch] = ListMaker(GivenScores(scores), pa.array(range(ITEMS)), [rule], rules, rules).recommendations(
        users
    )

    table = batch.to_pandas()
    items_by_user = lists(table)
    np.testing.assert_array_equal(table.score, scores[table.user, table.item])
    for user, user_scores in enumerate(scores):
        ranked = in_order(user_scores, permitted(rules, user), rules.tie_rank)
        cold = in_order(
            user_scores, permitted(rules, user) & is_cold(rules) & (user_scores > 0), rules.tie_rank
        )
        assert items_by_user.get(user, []) == expected_list(
            ranked, cold, TOP_N, rules.categories, rules.category_cap, slots
        )
