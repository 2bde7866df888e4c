import numpy as np
import pytest

from fire_spark.kernels.filters import ItemFilters, SideFilter
from fire_spark.kernels.reasons import fill_reasons
from recs_core.numerics import sparse
from recs_core.numerics.reasons import Reasons
from tests.support.rules import no_rules

LISTED = 3


@pytest.mark.parametrize(
    ("supported", "disliked", "reason", "strength"),
    [([0, 1], [], 0, 0.9), ([1], [], 1, 0.6), ([0, 1], [0], 1, 0.6), ([], [], 2, 1), ([], [2], -1, np.nan)],
)
def test_the_best_item_that_may_be_named_is_the_reason(supported, disliked, reason, strength):
    """The user has items 0 to 2. Two share users with the listed item, and the third its features."""
    graph = np.eye(4)
    graph[:2, LISTED] = 0.9, 0.6
    side = SideFilter(0, sparse.from_scipy(np.ones((1, 1))))
    vectors = np.zeros((4, 1), np.float32)
    filters = ItemFilters.of(sparse.from_scipy(graph), vectors, np.ones(4), side, np.int32([-1, -1, 0, 0]))
    rules = no_rules(1, 4, 1)._replace(
        supported_pairs=sparse.from_entries(supported, [LISTED] * len(supported), 1, (4, 4)),
        disliked=sparse.from_entries([0] * len(disliked), disliked, 1, (1, 4)),
    )
    reasons = Reasons.none((1, 1))

    weights = sparse.from_scipy([[1, 1, 1, 0]])
    fill_reasons(weights, np.int32([[LISTED]]), filters, np.float32([1, 0, 0.1, 0]), rules, reasons)

    assert reasons.items[0, 0] == reason
    np.testing.assert_allclose(reasons.strengths[0, 0], strength)
