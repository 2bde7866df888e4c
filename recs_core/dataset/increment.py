"""What a dataset adds to an earlier run's, and the one way in which an update uses that.

Degrees, trends and graphs are all sums over users. So an update lets the stored sum decay, takes out the
earlier share of each user who has acted since, and puts in their present share:

    sum now = decay · earlier sum − share(their earlier events) + share(all their events)
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from recs_core.config.periods import DAY, Period
from recs_core.dataset.dataset import Dataset
from recs_core.numerics.events import EventBlock, recent_users
from recs_core.numerics.item_index import ItemIndex, ItemMapping
from recs_core.numerics.sparse import Csr
from recs_core.numerics.stacking import by_pieces
from recs_core.spark.blocks import Blocks


@dataclass(frozen=True)
class Increment:
    """The users who have acted since an earlier run, and what that run's arrays were made of."""

    data: Dataset  # It has at least those users.
    # All events of those users, with `is_new`. The blocks and rows are the dataset's, whose other users have
    # no events here.
    events: Blocks[EventBlock]
    index: ItemIndex  # Numbers the items in `events`, and in every result.
    earlier_index: ItemIndex  # Numbers the items in the earlier run's arrays.
    earlier_period: Period
    earlier_latest: int  # The time of the earlier run's latest event.

    @staticmethod
    def of(
        data: Dataset, earlier_index: ItemIndex, earlier_period: Period, earlier_latest: int
    ) -> "Increment":
        """Find the acting users in a dataset whose new events are marked."""
        events = data.events.map(EventBlock.of_acting_users).cache("acting users' events")
        return Increment(data, events, data.catalogue.index, earlier_index, earlier_period, earlier_latest)

    @property
    def from_earlier(self) -> ItemMapping:
        """The translation of the earlier run's item indices."""
        return self.earlier_index.mapping_to(self.index)

    @property
    def elapsed_days(self) -> float:
        """By how much the earlier events have aged."""
        return (self.data.latest - self.earlier_latest) / DAY

    def in_index(self, index: ItemIndex) -> "Increment":
        """Return the increment for another order of the dataset's items, such as a model's."""
        mapping = self.events.broadcast(self.index.mapping_to(index))
        return replace(
            self, events=self.events.map(lambda events: events.reindexed(mapping.value)), index=index
        )

    def translate_graph(self, earlier: Csr, item_scales: np.ndarray | None = None) -> Csr:
        """Renumber both sides of the earlier run's items × items, on the driver's disk.

        An item that the earlier run lacked has no entries. With `item_scales`, which go by the present
        index, each entry is multiplied by the scales of both its items.
        """
        mapping = self.from_earlier
        earlier_rows = mapping.source_indices

        def rows_of(items: slice) -> Csr:
            rows = mapping.translate_columns(earlier.take_or_empty(earlier_rows[items]))
            return rows if item_scales is None else rows.scaled(item_scales[items], item_scales)

        return by_pieces(self.data.backend.stack_sparse, len(self.index), rows_of)

    def updated_trend_counts(self, earlier_counts: np.ndarray, half_life_days: float) -> np.ndarray:
        """Update each item's decayed count of users, from which the trend is made: `Dataset.recent_users`."""
        decay = 2 ** (-self.elapsed_days / half_life_days)
        remaining = decay * self.from_earlier.translate_rows(earlier_counts)
        counts_of = partial(recent_users, half_life_days=half_life_days)
        added = self.events.map(lambda events: added_share(events, counts_of)).sum(remaining.shape)
        return np.maximum(remaining + added, 0)  # Rounding may leave less than zero.


def added_share(events: EventBlock, share_of: Callable[[EventBlock], np.ndarray]) -> np.ndarray:
    """Return what a block's new events add to a sum over users. `share_of` gives a block's part."""
    return share_of(events) - share_of(events.without_new_events())
