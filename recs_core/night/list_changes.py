"""The items that have joined or left a `[lists.NAME]` since the earlier run."""

from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from recs_core.config.settings import Settings
from recs_core.numerics.arrow import take_or_null
from recs_core.numerics.catalogue import Catalogue


class ListChanges(NamedTuple):
    """An item that has moved to another group has both left and joined."""

    has_joined: np.ndarray  # By today's catalogue. An item that is now sold in a further market has too.
    has_left: np.ndarray  # By the earlier catalogue.

    @staticmethod
    def of(name: str, earlier: Catalogue, catalogue: Catalogue) -> "ListChanges":
        """Compare the items of the list of this name in two runs, which have the same markets."""
        earlier = earlier.on_list(name)
        catalogue = catalogue.on_list(name)
        to_current = earlier.index.mapping_to(catalogue.index)

        earlier_groups = take_or_null(earlier.list_groups[name], to_current.source_indices)
        has_same_group = np.array(pc.equal(earlier_groups, catalogue.list_groups[name]).fill_null(False))
        has_stayed = has_same_group & catalogue.eligible & to_current.translate_rows(earlier.eligible)
        has_gained_a_market = (catalogue.markets & ~to_current.translate_rows(earlier.markets)).any(axis=1)
        to_earlier = catalogue.index.mapping_to(earlier.index)
        return ListChanges(
            has_joined=catalogue.eligible & (~has_stayed | has_gained_a_market),
            has_left=earlier.eligible & ~to_earlier.translate_rows(has_stayed),
        )


def most_rows(name: str, settings: Settings, catalogue: Catalogue) -> int:
    """Count the rows that a user can have in the table of this list, which few items or groups may limit."""
    groups = catalogue.list_groups[name].filter(catalogue.on_list(name).eligible)
    group_sizes = np.array(pc.value_counts(groups).field("counts"))
    largest_sizes = np.sort(group_sizes)[::-1][: settings.lists[name].lists_per_user]
    return int(np.minimum(largest_sizes, settings.top_n_of(name)).sum())
