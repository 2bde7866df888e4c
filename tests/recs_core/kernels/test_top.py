import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from recs_core.kernels.top import by_priority, select_top_unseen, top


@given(seed=st.integers(0, 999), length=st.integers(1, 300), count=st.integers(1, 40), share=st.floats(0, 1))
def test_top_equals_a_full_sort(seed, length, count, share):
    random = np.random.default_rng(seed)
    scores = random.choice([-3e38, -2.5, -1, -0.0, 0.0, 1e-30, 1, 7], length)
    priority, allowed = random.integers(3, size=length), random.random(length) < share
    in_order = np.lexsort((np.arange(length), -priority, -scores))

    found = top(scores, by_priority(allowed, priority), count)

    assert found.tolist() == in_order[allowed[in_order]][:count].tolist()


def test_seen_items_are_left_out_and_the_mask_is_given_back():
    candidates, best = by_priority(np.array([True, True, False, True]), np.zeros(4)), np.zeros(3, np.int32)
    count = select_top_unseen(np.float32([4, 3, 2, 1]), candidates, np.int32([0, 2]), best)
    assert (count, best.tolist()) == (2, [1, 3, -1])
    assert candidates.allowed.tolist() == [True, True, False, True]
