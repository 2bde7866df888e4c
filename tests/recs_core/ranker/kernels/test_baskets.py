import numpy as np
import pyarrow as pa

from recs_core.config.periods import Period
from recs_core.numerics.events import Timeline, pack_events
from recs_core.numerics.item_index import ItemMapping
from recs_core.ranker.kernels.baskets import baskets_in

TIMELINE = Timeline(Period("", 0, 99), 50, "sum", True)


def test_a_basket_holds_the_items_before_a_cut_and_its_labels_the_rest_of_that_visit():
    times = np.array([1, 2, 2, 2, 3, 9])  # Of the items 0 to 4, and of a repeat.
    rows = {"user": [0] * 6 + [1], "item": [0, 1, 2, 3, 4, 0, 3], "time": [*times, 5], "weight": np.ones(7)}
    held_out = pack_events(pa.table(rows), pa.array(["al", "bo"]), 5, TIMELINE)
    same_items = ItemMapping(np.arange(5, dtype=np.int32), 5)

    baskets, labels = baskets_in(held_out, same_items, TIMELINE, baskets_per_user=4, seed=0)

    chosen = [set(row.indices) for row in labels.weights.scipy()]
    assert (list(map(len, chosen)), chosen[0], chosen[3]) == ([3, 2, 1, 1], {1, 2, 3}, {4})
    for row, wanted in enumerate(chosen):
        own = baskets.user_rows == row
        given, back = baskets.items[own], TIMELINE.latest - baskets.times[own]
        assert not wanted & set(given)
        assert back.tolist() == (times[given].max() - times[given]).tolist()
        np.testing.assert_allclose(baskets.weights[own], 0.7**back)
