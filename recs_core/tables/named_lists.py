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

    # Only the named list's items are eligible in these two.
    overall: ListMaker  # Makes a list as for `recommendations`, by which the groups are chosen.
    list_maker: ListMaker  # Makes a group's list.
    group_names: pa.Array
    item_groups: np.ndarray  # Each item's index in `group_names`, or −1.
    groups_per_user: int

    @staticmethod
    def of(
        overall: ListMaker, list_maker: ListMaker, values: pa.Array, groups_per_user: int
    ) -> "GroupedListMaker":
        """Number the groups, from each item's value of `per`."""
        names = sorted_unique(values)
        overall = overall.constrained(category_cap=0)  # The cap could hide a group's best item.
        return GroupedListMaker(overall, list_maker, names, indices_of(values, names), groups_per_user)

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
        best_groups = first_distinct(self._listed_groups(self.overall, users), self.groups_per_user)
        with_too_few = np.flatnonzero(best_groups[:, -1] < 0)
        if len(with_too_few) > 0:
            # A list that may hold only one item of each group reaches the further groups.
            one_per_group = self.overall.constrained(
                top_n=self.groups_per_user, categories=self.item_groups, category_cap=1
            )
            further_groups = self._listed_groups(one_per_group, users.take(with_too_few))
            all_groups = np.hstack([best_groups[with_too_few], further_groups])
            best_groups[with_too_few] = first_distinct(all_groups, self.groups_per_user)
        return best_groups

    def _listed_groups(self, list_maker: ListMaker, users: Users) -> np.ndarray:
        """Return users × places, with the group of the item in each place of the user's list, or −1."""
        without_cold_items = list_maker.constrained(cold_items=np.zeros(0, np.int32))
        return take_or(self.item_groups, without_cold_items.best_items(users), absent=-1)


def first_distinct(groups: np.ndarray, count: int) -> np.ndarray:
    """Return each row's first `count` different groups, padded with −1: [[4, −1, 4, 2]], 3 → [[4, 2, −1]]."""
    chosen = np.full((len(groups), count), -1)
    for place in range(count):
        first_columns = np.argmax(groups >= 0, axis=1)  # In a row with no group left, column 0 has −1.
        chosen[:, place] = groups[np.arange(len(groups)), first_columns]
        groups = np.where(groups == chosen[:, [place]], -1, groups)
    return chosen
