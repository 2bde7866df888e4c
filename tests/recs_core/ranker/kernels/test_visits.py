import numpy as np
import pyarrow as pa
import pytest

from recs_core.config.periods import DAY, Period
from recs_core.numerics.events import Timeline, pack_events
from recs_core.numerics.own_items import FACTS
from recs_core.ranker.kernels import items, visits
from recs_core.ranker.kernels.signal_set import SignalSet

ITEMS = 12


def block_of(users, chosen, days_ago, weights=1.0):
    rows = {"user": np.int32(users), "item": np.int32(chosen), "time": -DAY * np.int64(days_ago)}
    table = pa.table(rows | {"weight": np.broadcast_to(weights, len(users))})
    timeline = Timeline(Period("all", 0, 1), 0, "log", merges_equal_rows=True)
    return pack_events(table, pa.array(range(max(users) + 1)), ITEMS, timeline)


def test_a_users_facts_count_visits_and_days_back_and_leave_out_what_was_only_seen():
    own = visits.own_items(block_of([0, 0, 0, 0, 0], [7, 2, 7, 3, 4], [10, 0, 0, 4, 1], [1, 1, 1, 1, 0]))
    assert own.items.tolist() == [2, 3, 7]
    assert dict(zip(FACTS, own.facts[2], strict=True)) == pytest.approx(
        {"events": 2, "days": 0, "visits_back": 0, "first_days": 10, "first_visits_back": 2}
        | {"habit": 1 + 0.9**2, "recent_weight": 1 + 2 ** (-10 / 60)}
    )
    assert visits.latest_visits(own, ITEMS, 1).indices.tolist() == [2, 7]
    assert visits.latest_visits(own, ITEMS, 2).values == pytest.approx([1, 0.7, 1])


@pytest.mark.parametrize("seed", range(3))
def test_the_graphs_equal_their_formulas_in_any_blocks(seed):
    random = np.random.default_rng(seed)
    users, chosen, days = (random.integers(most, size=150) for most in (6, ITEMS, 14))
    follows, near, degrees = np.zeros((ITEMS, ITEMS)), np.zeros((ITEMS, ITEMS)), np.zeros(ITEMS)
    for user in range(6):
        in_order = np.unique(days[users == user])[::-1]
        rows = np.array([np.isin(range(ITEMS), chosen[(users == user) & (days == x)]) for x in in_order])
        rows = rows / np.sqrt(rows.sum(axis=1, keepdims=True))
        degrees += (rows**2).sum(axis=0)
        near += rows.T @ rows
        for gap in range(1, 6):
            follows += 0.7**gap * rows[:-gap].T @ rows[gap:]
            near += 0.7**gap * rows[gap:].T @ rows[:-gap]

    matrices = [visits.visit_matrix(block_of(users[x], chosen[x], days[x])) for x in (users < 2, users >= 2)]
    for some in (slice(0, 1), slice(1, ITEMS)):
        found = visits.graph_rows([visits.visits_around(matrix, some) for matrix in matrices], some, degrees)
        for graph, expected in zip(found, (follows, near), strict=True):
            expected = expected / np.sqrt(np.outer(degrees, degrees))
            np.testing.assert_allclose(graph.scipy().toarray(), expected[some], rtol=1e-5)


def test_an_items_signals_tell_a_new_favourite_from_an_old_one():
    block = block_of([0, 1, 2, 3, 0, 1], [0, 0, 0, 0, 1, 1], [50, 50, 50, 50, 1, 0])
    own = visits.own_items(block)
    monthly = SignalSet.for_horizon(30)
    sums = items.item_sums(own, block, monthly)
    signals = items.item_signals(sums, items.item_extremes(own, ITEMS), monthly)
    for name in ("ever", "newcomers_month", "age", "idle"):
        assert signals[name][0] > signals[name][1], name
    for name in ("day", "rising", "in_season"):
        assert signals[name][1] > signals[name][0], name
    assert np.expm1(signals["age"][:3]) == pytest.approx([50, 1, 50])
    assert np.isfinite(list(signals.values())).all()


def test_a_column_becomes_quantiles_whatever_its_scale():
    assert items.as_quantiles(np.array([1e9, -3, np.nan, 5, 5])).tolist() == [0.875, 0.125, 0.5, 0.5, 0.5]
    assert items.as_quantiles(np.array([np.nan])).tolist() == [0.5]
