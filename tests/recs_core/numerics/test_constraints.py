import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from recs_core.numerics.constraints import blank_lists, select
from recs_core.numerics.markets import market_bits
from tests.support.rules import best_of, filled, random_rules


@given(seed=st.integers(0, 999), items=st.integers(1, 300), top_n=st.integers(1, 40))
def test_selection_equals_filtering_a_full_sort(seed, items, top_n):
    random = np.random.default_rng(seed)
    scores = random.choice(np.float32([-3e38, -2.5, -1, -0.0, 0.0, 1e-30, 1, 7]), (4, items))
    constraints = random_rules(random, 4, items, top_n)

    for row, best in enumerate(blank_lists(4, constraints.length)):
        select(scores[row], np.arange(items, dtype=np.int32), constraints, row, best)
        assert filled(best) == best_of(scores[row], constraints, row)


def test_rows_of_bits_share_a_bit_where_they_share_a_market():
    names = pa.array([str(number) for number in range(130)])
    bits = market_bits(pa.chunked_array([[["0", "129"], ["129"], ["63"], ["unheard of"], [], None]]), names)
    overlaps = (bits[:, None] & bits).any(axis=2).astype(int).tolist()
    assert overlaps[:4] == [[1, 1, 0, 0, 1, 1], [1, 1, 0, 0, 1, 1], [0, 0, 1, 0, 1, 1], [0, 0, 0, 1, 1, 1]]
