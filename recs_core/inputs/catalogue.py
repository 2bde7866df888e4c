"""The items. The driver holds them, numbered in the order of their ids."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recs_core.columns import ELIGIBLE, FINGERPRINT, ID, LABEL
from recs_core.errors import InputError
from recs_core.kernels.arrow import positions, sorted_unique, take_or_null
from recs_core.kernels.profiles import ProfileIndex


@dataclass(frozen=True)
class Catalogue:
    ids: pa.Array
    labels: pa.Array
    eligible: np.ndarray
    profiles: np.ndarray  # −1 without features.

    def __len__(self) -> int:
        return len(self.ids)

    def labels_of(self, ids: list) -> list[str]:
        labels = take_or_null(self.labels, positions(pa.array(ids, self.ids.type), self.ids)).to_pylist()
        return [label or str(item) for item, label in zip(ids, labels, strict=True)]


def catalogue_of_events(items: pa.Array) -> Catalogue:
    count = len(items)
    return Catalogue(
        items.sort(), pa.nulls(count, pa.string()), np.ones(count, bool), np.full(count, -1, np.int32)
    )


def catalogue_with_table(items: pa.Array, listed: pa.Table, index: ProfileIndex, has_rule: bool) -> Catalogue:
    """Under a rule for eligibility, an item that the table does not list cannot meet it."""
    listed_ids = listed[ID].combine_chunks()
    ids = sorted_unique(pa.concat_arrays([items, listed_ids]))
    if len(ids) == len(items) + len(listed_ids):
        raise no_match("items", listed_ids[0].as_py(), items[0].as_py())
    row = positions(ids, listed_ids)
    eligible = np.where(row >= 0, listed[ELIGIBLE].to_numpy()[row], not has_rule)
    if not eligible.any():
        raise InputError("No item meets items.eligible, so every list would be empty. Check the rule.")
    profiles = np.where(row >= 0, index.find(listed[FINGERPRINT])[row], -1).astype(np.int32)
    return Catalogue(ids, take_or_null(listed[LABEL].combine_chunks(), row), eligible, profiles)


def no_match(section: str, in_table: object, in_events: object) -> InputError:
    return InputError(
        f"No id in [{section}] occurs in the events: the table has ids such as {in_table!r}, and the events "
        f"such as {in_events!r}. Check {section}.id, and that both write the ids alike."
    )
