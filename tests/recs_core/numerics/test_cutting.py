import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from recs_core.numerics.cutting import keep_largest


@given(
    seed=st.integers(0, 999), size=st.integers(0, 300), keep=st.integers(1, 40), levels=st.integers(1, 999)
)
def test_the_largest_entries_stay_and_ties_go_to_the_smaller_column(seed, size, keep, levels):
    random = np.random.default_rng(seed)
    values = (random.integers(-levels, 4 * levels, size) / levels).astype(np.float32)
    columns = random.permutation(size).astype(np.int32)
    best_first = sorted(zip(-values, columns, strict=True))
    expected = [entry for entry in best_first if -entry[0] >= 0.5][:keep]

    count = keep_largest(values, columns, keep, floor=0.5)

    assert sorted(zip(-values[:count], columns[:count], strict=True)) == expected
