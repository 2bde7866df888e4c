import numpy as np
import pytest

from recs_core.scorer import Candidates
from recs_core.tables.similar_items import EXACT_ITEMS, search_similar
from tests.support.rules import no_rules


@pytest.mark.parametrize(
    ("size", "expected"), [(EXACT_ITEMS, [105, 106, 107]), (EXACT_ITEMS + 1, [5, 106, 7])]
)
def test_a_small_catalogue_and_a_short_list_get_the_exact_search(size, expected):
    def search(lists_of):
        return lambda items, _: [Candidates(np.arange(len(items)), *[lists_of(items)[:, None]] * 2)]

    quick = search(lambda items: np.where(items == 6, -1, items))
    exact = search(lambda items: items + 100)
    similar = Candidates.concatenate(search_similar(quick, exact, np.array([5, 6, 7]), no_rules(3, size, 1)))
    assert (similar.rows.tolist(), similar.items.ravel().tolist()) == ([0, 1, 2], expected)
