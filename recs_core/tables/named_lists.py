"""Making the lists of a `[lists.NAME]`. Its items are chosen before a list is cut, so each list is full."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recs_core.columns import GROUP, GROUP_RANK, USER
from recs_core.numerics.arrow import indices_of, sorted_unique, take_or
from recs_core.numerics.users import Users
from recs_core.tables.lists import ListMaker


@dataclass(frozen=True)
class GroupedListMaker:
    """What a worker needs to give each user a list for each of their best groups, such as departments."""

    list_maker: ListMaker  # Only the named list's items are eligible in it.
    group_names: pa.Array
    item_groups: np.ndarray  # Each item's index in `group_names`, or −1.
    groups_per_user: int

    @staticmethod
    def of(list_maker: ListMaker, values: pa.Array, groups_per_user: int) -> "GroupedListMaker":
        """Number the groups, from each item's value of `per`."""
        names = sorted_unique(values)
        return GroupedListMaker(list_maker, names, indices_of(values, names), groups_per_user)

    def recommendations(self, users: Users) -> Iterator[pa.RecordBatch]:
        """Yield the users' lists as `ListMaker` does, with the columns `group` and `group_rank`."""
        best_groups = self._best_groups(users)
        eligible = self.list_maker.user_constraints.eligible
        for group in np.unique(best_groups[best_groups >= 0]):
            rows, places = np.nonzero(best_groups == group)
            members = users.take(rows)
            within_group = self.list_maker.constrained(eligible=eligible & (self.item_groups == group))
            for lists in within_group.recommendations(members):
                group_ranks = places[indices_of(lists[USER], members.ids)] + 1
                columns = [pa.repeat(self.group_names[group], len(lists)), pa.array(group_ranks, pa.int32())]
                yield pa.RecordBatch.from_arrays(
                    [*lists.columns, *columns], [*lists.schema.names, GROUP, GROUP_RANK]
                )

    def _best_groups(self, users: Users) -> np.ndarray:
        """Return users × places of groups, in the order of each group's best item. −1 is no group."""
        # A list that may hold only one item of each group has those best items.
        one_per_group = self.list_maker.constrained(
            top_n=self.groups_per_user,
            categories=self.item_groups,
            category_cap=1,
            cold_items=np.zeros(0, np.int32),
        )
        return take_or(self.item_groups, one_per_group.best_items(users), absent=-1)
