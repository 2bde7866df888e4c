import numpy as np
import pytest

from recs_core.numerics.events import decayed_matrix, recent_users
from recs_core.numerics.holding_out import is_label
from recs_core.ranker.kernels.visits import own_items, visit_matrix
from tests.support.events import histories


@pytest.mark.parametrize(
    ("weights", "net_weights"),
    [
        ([1, -1], [0, 0]),
        ([5, -1], [4, 0]),
        ([2, 3, -4, 1], [1, 0, 0, 1]),
        ([-1, 1], [0, 1]),
        ([1, -3, 1], [0, 0, 1]),
        ([0.1, 0.6, -0.7], [0, 0, 0]),
    ],
)
def test_a_refund_cancels_the_latest_earlier_events_of_its_own_pair(weights, net_weights):
    events = histories([1], weights, [1])
    np.testing.assert_allclose(events.net_weights, [1, *net_weights, 1])


@pytest.mark.parametrize("days_apart", [0, 10])
@pytest.mark.parametrize("repeats", ["log", "sum", "latest"])
def test_a_refunded_purchase_leaves_nothing_whatever_its_age(repeats, days_apart):
    events = histories([1, -1], [1], repeats=repeats, days_apart=days_apart)
    weights = decayed_matrix(events, half_life_days=15)
    assert (weights.values > 0).tolist() == [False, True]
    assert recent_users(events, 7).tolist() == [1]
    assert events.activity.tolist() == [0, 1]
    assert events.user_rows[is_label(events)].tolist() == [1]
    assert own_items(events).indptr.tolist() == [0, 0, 1]
    assert len(visit_matrix(events).values) == 1


def test_what_is_kept_decays_from_its_purchase():
    weights = decayed_matrix(histories([5, -1], repeats="sum"), half_life_days=10)
    assert weights.values.tolist() == [2]


def test_a_split_before_the_refund_still_has_the_purchase():
    events = histories([1, -1])
    assert events.filter(events.times < 0).net_weights.tolist() == [1]
