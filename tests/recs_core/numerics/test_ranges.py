import numpy as np

from recs_core.numerics.ranges import batches, bounded_ranges


def test_a_range_is_cheap_or_short():
    costs = np.array([50, 9, 9, 1, 2, 3, 4, 1, 20])
    assert bounded_ranges(costs, 10, 2) == [slice(0, 2), slice(2, 4), slice(4, 8), slice(8, 9)]
    assert bounded_ranges(costs[:2], 10, 0) == [slice(0, 1), slice(1, 2)]


def test_a_batch_ends_once_it_has_enough():
    assert list(batches(["abcd", "e", "", "fg", "h"], len, 3)) == [["abcd"], ["e", "", "fg"], ["h"]]
