import numpy as np
import pytest

from recs_core.numerics.ranges import chunks
from recs_core.spark.totals import Totals, combine_totals


@pytest.mark.parametrize(("combine", "blank"), [(np.add, 0), (np.maximum, -np.inf)])
@pytest.mark.parametrize("shape", [(20,), (20, 3), (20, 2, 3)])
def test_totals_combine_as_their_arrays_do_whole_or_by_range(combine, blank, shape):
    random = np.random.default_rng(0)
    arrays = np.where(random.random((4, *shape)) < 0.2, random.standard_normal((4, *shape)), blank)
    arrays[0] = blank
    parts, expected = [Totals.of(array, combine, blank) for array in arrays], combine.reduce(arrays)
    by_range = [combine_totals(part.between(rows) for part in parts) for rows in chunks(20, 7)]
    np.testing.assert_array_equal(combine_totals(parts), expected)
    np.testing.assert_array_equal(np.concatenate(by_range), expected)


def test_only_the_rows_that_a_block_has_are_kept():
    array = np.zeros((1000, 2), np.float32)
    array[[3, 700], [0, 1]] = 5, 1
    totals = Totals.of(array)
    assert (totals.rows.tolist(), totals.values.tolist()) == ([3, 700], [[5, 0], [0, 1]])
    assert combine_totals([totals]).dtype == np.float32
