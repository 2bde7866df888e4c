"""The items of a visit in progress, as the events from which a visitor is folded in."""

import numpy as np
import pyarrow as pa

from recs_core.columns import ITEM, SEEN, TIME, USER, WEIGHT
from recs_core.numerics.events import BASKET_FADING, DECAY_FLOOR, EventBlock, Timeline, pack_events


def as_basket(items: np.ndarray, user: pa.Array, item_count: int, timeline: Timeline) -> EventBlock:
    """Make the events of an unknown visitor, as `dataset/baskets.py` does for a basket with these items.

    `items` has item indices, the latest last, and −1 for an item that the model lacks.
    """
    now = timeline.period.start  # Nothing decays from this time on.
    steps_back = np.arange(len(items))[::-1]
    weights = np.maximum(BASKET_FADING**steps_back, DECAY_FLOOR)
    rows = pa.table({ITEM: items, TIME: now - steps_back, WEIGHT: weights}).filter(items >= 0)
    return _packed(rows, user, item_count, timeline._replace(latest=now))


def after_earlier_events(
    items: np.ndarray, earlier: pa.Table, user: pa.Array, item_count: int, timeline: Timeline
) -> EventBlock:
    """Add the items to a known user's `earlier` rows of `model/events`, just after the run's latest event."""
    items = items[items >= 0]
    times = timeline.latest + 1 + np.arange(len(items))
    # A new event counts as the user's usual one does, since a weight of 1 might be the lowest rating.
    earlier_weights = earlier[WEIGHT].to_numpy()
    positive_weights = earlier_weights[earlier_weights > 0]
    weight = np.median(positive_weights) if len(positive_weights) else 1
    new = pa.table({ITEM: items, TIME: times, WEIGHT: np.full(len(items), weight, np.float32)})

    # The user's stored exclusions cover the earlier events already. The new ones have no kind or context.
    rows = pa.concat_tables([earlier.drop_columns(USER), new], promote_options="default")
    rows = rows.append_column(SEEN, [np.arange(len(rows)) >= len(earlier)])
    return _packed(rows, user, item_count, timeline._replace(latest=timeline.latest + len(items)))


def _packed(rows: pa.Table, user: pa.Array, item_count: int, timeline: Timeline) -> EventBlock:
    """Pack rows of events as a block of this one user."""
    return pack_events(rows.append_column(USER, [np.zeros(len(rows), np.int32)]), user, item_count, timeline)
