"""The items, which the driver holds. A dataset numbers them in the order of their ids."""

from dataclasses import dataclass, fields, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recs_core.columns import CATEGORY, ELIGIBLE, FINGERPRINT, ID, LABEL, MARKET
from recs_core.errors import InputError
from recs_core.kernels.arrow import positions, sorted_unique, take_or, take_or_null
from recs_core.kernels.markets import everywhere, markets_at
from recs_core.kernels.profiles import ProfileIndex
from recs_core.kernels.rules import Rules
from recs_core.settings import OutputSettings


@dataclass(frozen=True)
class Catalogue:
    ids: pa.Array
    labels: pa.Array
    eligible: np.ndarray
    is_new: np.ndarray  # Without events.
    profiles: np.ndarray  # −1 without features.
    categories: np.ndarray  # −1 for none.
    markets: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, order: np.ndarray) -> "Catalogue":
        columns = [getattr(self, field.name) for field in fields(self)]
        return Catalogue(*(x.take(order) if isinstance(x, pa.Array) else x[order] for x in columns))

    def rules(self, trend: np.ndarray, output: OutputSettings) -> Rules:
        """Ties fall to the higher trend, and then to the smaller id."""
        order = pc.sort_indices(
            pa.table({"trend": trend, ID: self.ids}), [("trend", "descending"), (ID, "ascending")]
        )
        return Rules(
            eligible=self.eligible,
            tie_rank=np.argsort(order.to_numpy()).astype(np.int32),
            markets=self.markets,
            categories=self.categories,
            cap=output.max_per_category or 0,
            newcomers=np.flatnonzero(self.is_new & self.eligible & (self.profiles >= 0)).astype(np.int32),
            slots=output.new_item_slots,
        )

    def labels_of(self, ids: list) -> list[str]:
        labels = take_or_null(self.labels, positions(pa.array(ids, self.ids.type), self.ids)).to_pylist()
        return [label or str(item) for item, label in zip(ids, labels, strict=True)]


def catalogue_of_events(items: pa.Array) -> Catalogue:
    count = len(items)
    labels, nothing = pa.nulls(count, pa.string()), np.full(count, -1, np.int32)
    flags = np.ones(count, bool), np.zeros(count, bool)
    return Catalogue(items.sort(), labels, *flags, nothing, nothing, everywhere(count))


def catalogue_with_table(
    items: pa.Array, listed: pa.Table, index: ProfileIndex, markets: pa.Array, has_rule: bool
) -> Catalogue:
    """Under a rule for eligibility, an item that the table does not list cannot meet it."""
    listed_ids = listed[ID].combine_chunks()
    plain = catalogue_of_events(pc.unique(pa.concat_arrays([items, listed_ids])))
    if len(plain) == len(items) + len(listed_ids):
        raise no_match("items", listed_ids[0].as_py(), items[0].as_py())
    row = positions(plain.ids, listed_ids)
    eligible = take_or(listed[ELIGIBLE].to_numpy(), row, not has_rule)
    if not eligible.any():
        raise InputError("No item meets items.eligible, so every list would be empty. Check the rule.")
    return replace(
        plain,
        labels=take_or_null(listed[LABEL].combine_chunks(), row),
        eligible=eligible,
        is_new=positions(plain.ids, items) < 0,
        profiles=take_or(index.find(listed[FINGERPRINT]), row, -1),
        categories=take_or(positions(listed[CATEGORY], sorted_unique(listed[CATEGORY])), row, -1),
        markets=markets_at(row, listed, MARKET, markets),
    )


def no_match(section: str, in_table: object, in_events: object) -> InputError:
    return InputError(
        f"No id in [{section}] occurs in the events: the table has ids such as {in_table!r}, and the events "
        f"such as {in_events!r}. Check {section}.id, and that both write the ids alike."
    )
