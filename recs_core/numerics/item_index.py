"""The numbering of items. Arrays know an item by its index, and only an `ItemIndex` says which id that is.

A dataset numbers its items in the order of their ids. A training split has fewer items, and a model may put
them in an order that suits its scoring. Indices cross from one numbering to another through an `ItemMapping`:

    dataset [egg, jam, tea]     model [tea, egg]     dataset.mapping_to(model): 0 → 1, 1 → −1, 2 → 0
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recs_core.numerics.arrow import indices_of, take_or
from recs_core.numerics.matrix import keep_entries
from recs_core.numerics.sparse import Csr

NO_ITEM = -1  # The index of an item that a numbering lacks, and of an unfilled place in a list.


@dataclass(frozen=True)
class ItemMapping:
    """The translation of indices from one `ItemIndex`, the source, to another, the target."""

    target_indices: np.ndarray  # For each item of the source, its index in the target or `NO_ITEM`.
    target_size: int

    def translate(self, source_indices: np.ndarray) -> np.ndarray:
        """Return each item's index in the target numbering, or −1 if the target lacks the item."""
        return self.target_indices[source_indices]

    @property
    def source_indices(self) -> np.ndarray:
        """For each item of the target, its index in the source or `NO_ITEM`."""
        indices = np.full(self.target_size, NO_ITEM)
        in_both = np.flatnonzero(self.target_indices != NO_ITEM)
        indices[self.target_indices[in_both]] = in_both
        return indices

    def translate_rows(self, by_item: np.ndarray, absent: float = 0) -> np.ndarray:
        """Put an array with a row for each item in the target's order. Its other items' rows are `absent`."""
        return take_or(by_item, self.source_indices, absent)

    def translate_columns(self, matrix: Csr) -> Csr:
        """Renumber a matrix's columns, which are items, and drop those that the target lacks."""
        renumbered = matrix._replace(indices=self.translate(matrix.indices), width=self.target_size)
        return keep_entries(renumbered, renumbered.indices != NO_ITEM)


@dataclass(frozen=True)
class ItemIndex:
    """Item ids in a fixed order. An item's index is its position in `ids`."""

    ids: pa.Array

    def __len__(self) -> int:
        return len(self.ids)

    def find(self, ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """Return the index of each id, with `NO_ITEM` for an unknown one."""
        return indices_of(ids, self.ids)

    def take(self, indices: np.ndarray) -> "ItemIndex":
        """Return a new numbering that has these items, in this order."""
        return ItemIndex(self.ids.take(indices))

    def mapping_to(self, target: "ItemIndex") -> ItemMapping:
        """Return the translation of this numbering's indices into `target`'s, with −1 for items it lacks."""
        return ItemMapping(target.find(self.ids), len(target))
