"""The items, which the driver holds. Kernels know an item by its position here."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recs_core.columns import ID
from recs_core.numerics.arrow import indices_of, take_or_null
from recs_core.numerics.constraints import Constraints
from recs_core.numerics.item_index import ItemIndex
from recs_core.numerics.markets import NO_MARKETS, all_markets
from recs_core.numerics.users import Users


@dataclass(frozen=True)
class Catalogue:
    """A row for each item. A dataset has them in the order of their ids, and a model may choose another."""

    index: ItemIndex
    labels: pa.Array
    is_new: np.ndarray  # Without events.
    profiles: np.ndarray  # −1 without features.
    numbers: np.ndarray  # A column for each of `ranker.signals`, with NaN where it is missing.
    prices: np.ndarray  # NaN where there is none.
    # The rules fill in the rest. `Constraints` and `Preferences` say what they mean.
    boosts: np.ndarray
    eligible: np.ndarray
    categories: np.ndarray
    markets: np.ndarray
    market_names: pa.Array

    @staticmethod
    def of(ids: pa.Array) -> "Catalogue":
        """Make a catalogue of items that have events, no features and no restrictions."""
        count = len(ids)
        return Catalogue(
            index=ItemIndex(ids),
            labels=pa.nulls(count, pa.string()),
            is_new=np.zeros(count, bool),
            profiles=np.full(count, -1, np.int32),
            numbers=np.zeros((count, 0)),
            prices=np.full(count, np.nan),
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
        """The eligible items that have features and no events."""
        return np.flatnonzero(self.is_new & self.eligible & (self.profiles >= 0)).astype(np.int32)

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, order: np.ndarray) -> "Catalogue":
        arrays = {
            name: column[order] for name, column in vars(self).items() if isinstance(column, np.ndarray)
        }
        return replace(self, index=self.index.take(order), labels=self.labels.take(order), **arrays)

    def without_labels(self) -> "Catalogue":
        """Return the catalogue as workers get it. Only the driver shows labels, and they can be large."""
        return replace(self, labels=pa.nulls(0))

    def unknown_users(self, ids: pa.Array) -> Users:
        """Make users of whom nothing is known, and who may get any of these items."""
        return Users.unknown(ids, len(self), market_words=self.markets.shape[1])

    def constraints(self, trend: np.ndarray, top_n: int) -> Constraints:
        """Return the items' constraints. Ties fall to the higher trend, and then to the smaller id."""
        keys = [("trend", "descending"), (ID, "ascending")]
        tie_rank = np.argsort(pc.sort_indices(pa.table({"trend": trend, ID: self.ids}), keys)).astype(
            np.int32
        )
        return Constraints(top_n, tie_rank, self.eligible, self.markets, self.categories)

    def labels_of(self, ids: list) -> list[str]:
        labels = take_or_null(self.labels, indices_of(pa.array(ids, self.ids.type), self.ids)).to_pylist()
        return [label or str(item) for item, label in zip(ids, labels, strict=True)]
