"""The items and their properties, which the driver holds. Kernels know an item by its index here."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recs_core.columns import ID
from recs_core.numerics.arrow import take_or_null
from recs_core.numerics.constraints import Constraints
from recs_core.numerics.events import NEVER
from recs_core.numerics.item_index import ItemIndex
from recs_core.numerics.markets import NO_MARKETS, all_markets
from recs_core.numerics.users import Users


@dataclass(frozen=True)
class Catalogue:
    """An item index, and arrays with a row for each item.

    A dataset has its items in the order of their ids, and a model may choose another order.
    """

    index: ItemIndex
    labels: pa.Array  # The text to show for an item, or null.
    is_new: np.ndarray  # Whether the item has no events.
    profiles: np.ndarray  # The item's profile, or −1 if it has no features.
    numbers: np.ndarray  # items × the columns that `ranker.signals` names, with NaN for a missing value.
    prices: np.ndarray  # NaN for an item without a price.
    published: np.ndarray  # The time in `items.published`, or `NEVER` for an item that has always been there.
    # The rules fill in the rest. `Constraints` and `Preferences` say what these fields mean.
    boosts: np.ndarray
    eligible: np.ndarray
    categories: np.ndarray
    markets: np.ndarray
    market_names: pa.Array  # One for each market, in the order of the bits of `markets`.
    # For each `[lists.NAME]`, each item's value of `per`. It is "" without `per`, and null off that list.
    list_groups: Mapping[str, pa.Array] = field(default_factory=dict)

    @staticmethod
    def of(ids: pa.Array) -> "Catalogue":
        """Make a catalogue of items that have events, no features and no restrictions.

        A profile or a category of −1 is none, and a boost of 1 leaves a score as it is. `numbers` has no
        columns until the items table supplies those of `ranker.signals`.
        """
        count = len(ids)
        return Catalogue(
            index=ItemIndex(ids),
            labels=pa.nulls(count, pa.string()),
            is_new=np.zeros(count, bool),
            profiles=np.full(count, -1, np.int32),
            numbers=np.zeros((count, 0)),
            prices=np.full(count, np.nan),
            published=np.full(count, NEVER),
            boosts=np.ones(count, np.float32),
            eligible=np.ones(count, bool),
            categories=np.full(count, -1, np.int32),
            markets=all_markets(count),
            market_names=NO_MARKETS,
        )

    @property
    def ids(self) -> pa.Array:
        return self.index.ids

    @property
    def cold_items(self) -> np.ndarray:
        """The indices of the eligible items that have features and no events."""
        has_features = self.profiles >= 0
        return np.flatnonzero(self.is_new & self.eligible & has_features).astype(np.int32)

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, order: np.ndarray) -> "Catalogue":
        """Return a catalogue of the items with these indices, numbered in this order."""
        arrays = {name: array[order] for name, array in vars(self).items() if isinstance(array, np.ndarray)}
        list_groups = {name: groups.take(order) for name, groups in self.list_groups.items()}
        labels = self.labels.take(order)
        return replace(self, index=self.index.take(order), labels=labels, list_groups=list_groups, **arrays)

    def on_list(self, name: str) -> "Catalogue":
        """Return the catalogue in which only the items that `[lists.NAME]` may hold are eligible."""
        return replace(self, eligible=self.eligible & np.array(self.list_groups[name].is_valid()))

    def as_of(self, time: int) -> "Catalogue":
        """Return the catalogue in which no item that is published after this time is eligible."""
        return replace(self, eligible=self.eligible & (self.published <= time))

    def was_published_by(self, time: int) -> np.ndarray:
        """Mark the items that have a time in `items.published`, which is no later than this one."""
        return (self.published != NEVER) & (self.published <= time)

    def without_labels(self) -> "Catalogue":
        """Return the catalogue as workers get it, without the labels: the items' titles for display.

        Only the driver shows labels, and they can be large.
        """
        return replace(self, labels=pa.nulls(0))

    def blank_users(self, ids: pa.Array) -> Users:
        """Make users of whom nothing is known, and who may get any of these items."""
        # A user's market bits must take as many 64-bit words as an item's.
        return Users.unknown(ids, len(self), market_words=self.markets.shape[1])

    def constraints(self, trend: np.ndarray, top_n: int) -> Constraints:
        """Return the constraints that the items set on lists of `top_n` places, with no category cap.

        Of two items with equal scores, the one with the higher `trend` wins, and then the smaller id. The
        caller adds each list's excluded items and markets with `for_rows`.
        """
        tie_breakers = pa.table({"trend": trend, ID: self.ids})
        winners_first = pc.sort_indices(tie_breakers, [("trend", "descending"), (ID, "ascending")])
        return Constraints(
            top_n=top_n,
            # Sorting an order inverts it, which gives each item's position in `winners_first`.
            tie_rank=np.argsort(winners_first).astype(np.int32),
            eligible=self.eligible,
            item_markets=self.markets,
            categories=self.categories,
        )

    def labels_of(self, ids: list) -> list[str]:
        """Return each item id's title for display, or the id as text if the item is unknown or has none."""
        indices = self.index.find(pa.array(ids, self.ids.type))
        labels = take_or_null(self.labels, indices).to_pylist()
        return [label or str(item_id) for item_id, label in zip(ids, labels, strict=True)]
