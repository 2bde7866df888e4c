"""The items, which the driver holds. Kernels know an item by its position here."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recs_core.columns import ID
from recs_core.kernels.arrow import positions, take_or_null
from recs_core.kernels.constraints import Constraints
from recs_core.kernels.tags import NO_TAGS, untagged


@dataclass(frozen=True)
class Catalogue:
    """A row for each item. A dataset has them in the order of their ids, and a model may choose another."""

    ids: pa.Array
    labels: pa.Array
    is_new: np.ndarray  # Without events.
    profiles: np.ndarray  # −1 without features.
    numbers: np.ndarray  # A column for each of `ranker.signals`, with NaN where it is missing.
    # The rules fill in the rest. `Constraints` says what each means.
    eligible: np.ndarray
    groups: np.ndarray
    tags: np.ndarray
    tag_names: pa.Array

    @staticmethod
    def of(ids: pa.Array) -> "Catalogue":
        """Make a catalogue of items that have events, no features and no restrictions."""
        count = len(ids)
        none, no, labels = np.full(count, -1, np.int32), np.zeros(count, bool), pa.nulls(count, pa.string())
        return Catalogue(ids, labels, no, none, np.zeros((count, 0)), ~no, none, untagged(count), NO_TAGS)

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, order: np.ndarray) -> "Catalogue":
        arrays = {
            name: column[order] for name, column in vars(self).items() if isinstance(column, np.ndarray)
        }
        return replace(self, ids=self.ids.take(order), labels=self.labels.take(order), **arrays)

    def constraints(self, trend: np.ndarray, top_n: int) -> Constraints:
        """Return the items' constraints. Ties fall to the higher trend, and then to the smaller id."""
        keys = [("trend", "descending"), (ID, "ascending")]
        tie_rank = np.argsort(pc.sort_indices(pa.table({"trend": trend, ID: self.ids}), keys)).astype(
            np.int32
        )
        return Constraints(top_n, tie_rank, self.eligible, self.tags, self.groups)

    def labels_of(self, ids: list) -> list[str]:
        labels = take_or_null(self.labels, positions(pa.array(ids, self.ids.type), self.ids)).to_pylist()
        return [label or str(item) for item, label in zip(ids, labels, strict=True)]
