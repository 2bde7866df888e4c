import numpy as np
import pytest

from recs_core.numerics.category_cap import NO_RIVAL, is_category_full, rival_under_cap
from recs_core.numerics.heap import key_of, new_heap

CATEGORIES = np.int32([0, 0, 0, 1, 1, -1, -1, -1])


@pytest.mark.parametrize(
    ("item", "cap", "is_full"),
    [
        pytest.param(2, 2, True, id="at the cap"),
        pytest.param(2, 3, False, id="below the cap"),
        pytest.param(4, 2, False, id="another category"),
        pytest.param(2, 0, False, id="no cap"),
        pytest.param(7, 1, False, id="no category"),
    ],
)
def test_a_category_is_full_once_the_list_has_as_many_of_it_as_the_cap(item, cap, is_full):
    listed = np.int32([0, 3, 5, 1, 6])
    assert is_category_full(item, listed, CATEGORIES, cap) == is_full


def test_the_rival_in_a_heap_is_the_worst_of_the_category_and_vacant_entries_do_not_count():
    items = np.int32([0, 3, 1, 0])
    keys = new_heap(4)
    keys[1:] = [key_of(score, 0) for score in (1.0, 2.0, 3.0)]

    assert rival_under_cap(2, items, keys, CATEGORIES, 2) == 2
    assert rival_under_cap(2, items, keys, CATEGORIES, 3) == NO_RIVAL
