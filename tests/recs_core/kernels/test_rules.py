import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from recs_core.kernels.lists import blank_lists
from recs_core.kernels.markets import market_bits
from recs_core.kernels.rules import select
from tests.support.rules import extended, in_order, permitted, random_rules


@given(seed=st.integers(0, 999), items=st.integers(1, 300), top_n=st.integers(1, 40))
def test_selection_equals_filtering_a_full_sort(seed, items, top_n):
    random = np.random.default_rng(seed)
    scores = random.choice(np.float32([-3e38, -2.5, -1, -0.0, 0.0, 1e-30, 1, 7]), (4, items))
    rules, access = random_rules(random, 4, items)
    best = blank_lists(4, rules.longest(top_n))

    select(scores, rules, access, best)

    for row, found in enumerate(best):
        ranked = in_order(scores[row], permitted(rules, access, row), rules.tie_rank)
        assert found[found >= 0].tolist() == extended([], ranked, top_n, rules.categories, rules.cap)


def test_rows_of_bits_meet_where_their_markets_do():
    names = pa.array([str(number) for number in range(130)])
    bits = market_bits(pa.chunked_array([[["0", "129"], ["129"], ["63"], ["unheard of"], [], None]]), names)
    meet = (bits[:, None] & bits).any(axis=2).astype(int).tolist()
    assert meet[:4] == [[1, 1, 0, 0, 1, 1], [1, 1, 0, 0, 1, 1], [0, 0, 1, 0, 1, 1], [0, 0, 0, 1, 1, 1]]
