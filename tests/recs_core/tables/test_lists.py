from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from recs_core.numerics.users import Users
from recs_core.rules.new_item_slots import NewItemSlots
from recs_core.tables.lists import ListMaker
from recs_models.dense import DenseScorer
from tests.support.frames import lists
from tests.support.rules import expected_list, in_order, is_cold, permitted, random_rules

USERS, ITEMS, TOP_N = 6, 400, 7


@dataclass(frozen=True)
class Given(DenseScorer):
    matrix: np.ndarray

    def scores(self, users):
        return self.matrix[users.ids]


@given(seed=st.integers(0, 999), slots=st.sampled_from([2, 5]))
def test_lists_with_slots_equal_scoring_everything_filtering_and_sorting(seed, slots):
    random = np.random.default_rng(seed)
    scores, rules = (
        np.float32(random.integers(-9, 9, (USERS, ITEMS))),
        random_rules(random, USERS, ITEMS, TOP_N),
    )
    users = replace(
        Users.unknown(pa.array(range(USERS)), ITEMS), excluded=rules.excluded, markets=rules.row_markets
    )
    rule = NewItemSlots(slots)

    [batch] = ListMaker(Given(scores), pa.array(range(ITEMS)), [rule], rules, rules).recommendations(users)

    found = lists(table := batch.to_pandas())
    np.testing.assert_array_equal(table.score, scores[table.user, table.item])
    for user, own in enumerate(scores):
        ranked = in_order(own, permitted(rules, user), rules.tie_rank)
        cold = in_order(own, permitted(rules, user) & is_cold(rules) & (own > 0), rules.tie_rank)
        assert found.get(user, []) == expected_list(
            ranked, cold, TOP_N, rules.categories, rules.category_cap, slots
        )
