from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from recs_core.numerics.users import Users
from recs_core.tables.lists import ListMaker
from recs_core.tables.named_lists import GroupedListMaker
from tests.support.rules import GivenScores, best_of, in_order, permitted, random_rules

USERS, ITEMS, TOP_N, GROUPS = 12, 80, 4, 3


@pytest.mark.parametrize("seed", range(12))
def test_each_user_gets_the_best_permitted_items_of_the_groups_with_their_best_items(seed):
    random = np.random.default_rng(seed)
    scores = random.random((USERS, ITEMS), np.float32)
    departments = random.choice([*"abcdef"], ITEMS)
    rules = random_rules(random, USERS, ITEMS, TOP_N)._replace(cold_items=np.zeros(0, np.int32))
    users = replace(
        Users.unknown(pa.array(range(USERS)), ITEMS), excluded=rules.excluded, markets=rules.row_markets
    )
    maker = ListMaker(GivenScores(scores), pa.array(range(ITEMS)), [], rules, rules)

    batches = GroupedListMaker.of(maker, maker, pa.array(departments), GROUPS).recommendations(users)

    found = [row for batch in batches for row in batch.to_pylist()]
    expected = []
    for user in range(USERS):
        ranked = in_order(scores[user], permitted(rules, user), rules.tie_rank)
        for group_rank, group in enumerate(list(dict.fromkeys(departments[ranked]))[:GROUPS], 1):
            items = best_of(scores[user], rules, user, among=departments == group)
            expected += [(user, group_rank, rank, group, item) for rank, item in enumerate(items, 1)]
    columns = ("user", "group_rank", "rank", "group", "item")
    assert sorted(tuple(row[name] for name in columns) for row in found) == expected
