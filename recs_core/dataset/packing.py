"""Packing rows into blocks of users. All of a user's rows are in one block, and they are of three kinds:

an event                  user, item, time, weight
an excluded pair          user, item; no time
the users table's row     user, the fingerprint of their features, the rules' columns; no item
"""

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recs_core.columns import FINGERPRINT, ITEM, TIME, USER
from recs_core.config.settings import Settings
from recs_core.dataset.id_warnings import UserSample
from recs_core.numerics.arrow import indices_of, sorted_unique, take_or_null
from recs_core.numerics.catalogue import Catalogue
from recs_core.numerics.events import EventBlock, Timeline, pack_events
from recs_core.numerics.profiles import NO_PROFILES, ProfileIndex
from recs_core.numerics.users import Users
from recs_core.rules.registry import apply_to_users, rules_of
from recs_core.rules.rule import Rule

BLOCK_ROWS = 1_500_000
SMALL_BLOCK_ROWS = 300_000  # For work that may hold a vector for each row.


class PackedBlock(NamedTuple):
    """A block of users with their events, and what the driver wants to know of the block."""

    events: EventBlock
    users: Users
    counts: Counter[str]
    sample: UserSample


@dataclass(frozen=True)
class Packer:
    """What a worker needs to turn rows into arrays. Rows of items that the catalogue lacks are left out."""

    catalogue: Catalogue
    timeline: Timeline
    rules: list[Rule]
    user_profiles: ProfileIndex

    @staticmethod
    def of(
        catalogue: Catalogue,
        timeline: Timeline,
        settings: Settings,
        user_profiles: ProfileIndex = NO_PROFILES.index,
    ) -> "Packer":
        """Gather what a worker needs to turn a block's rows into arrays and to apply the rules to its users.

        `timeline` has the times that events are weighed against. `user_profiles` leads from a hash of a
        user's features to their profile, and by default is empty. The items' titles stay on the driver.
        """
        return Packer(catalogue.without_labels(), timeline, rules_of(settings), user_profiles)

    def pack(self, rows: pa.Table) -> PackedBlock:
        """Turn a block's rows into arrays of its events and its users, and apply the rules to those users.

        A row is an event, an excluded pair, which has no time, or a row of the users table, which has no
        item. Rows of items that the catalogue lacks, index −1, are left out. The result also has counts for
        the driver, and a few user ids for warnings to name.
        """
        ids = sorted_unique(rows[USER])
        user_rows = indices_of(rows[USER], ids)
        items = self.catalogue.index.find(rows[ITEM])
        events = self._events(rows, ids, user_rows, items)

        is_from_users_table = np.array(pc.is_null(rows[ITEM]))
        # `listed` gets each user's row of the users table, or nulls for a user whom that table lacks.
        listed_row = np.full(len(ids), -1)
        listed_row[user_rows[is_from_users_table]] = np.arange(is_from_users_table.sum())
        listed = take_or_null(rows.filter(is_from_users_table), listed_row)
        is_listed = listed_row >= 0

        is_excluded_pair = (items >= 0) & np.array(pc.is_null(rows[TIME]))
        is_user = is_listed | events.has_events  # An excluded pair alone gives nobody a list.
        users = replace(
            self.catalogue.blank_users(ids),
            # A fingerprint is a hash of a user's features, and leads to their profile.
            profiles=self.user_profiles.find(listed[FINGERPRINT]),
            served=is_user,
            activity=events.activity,
        )
        users = users.excluding(user_rows[is_excluded_pair], items[is_excluded_pair])
        users = apply_to_users(self.rules, users, events, self.catalogue, listed)

        counts = Counter(
            events=len(events.items),
            # The events of the log's last 7 days, which the guard compares with an earlier run's.
            last_week=int(events.within(7).sum()),
            users=int(is_user.sum()),
            served=int(users.served.sum()),
            with_events=int(events.has_events.sum()),
            listed_with_events=int(np.sum(is_listed & events.has_events)),
            blocked_pairs=int(is_excluded_pair.sum()),
        )
        return PackedBlock(events, users, counts, UserSample.of(events, is_listed))

    def pack_events_of(self, known_users: Users, rows: pa.Table) -> tuple[Users, EventBlock]:
        """Turn rows of events into a block, and return their users, with the rules applied, and that block.

        This prepares users to be folded in. Any of the `known_users`, whom the model was fitted on, keeps
        their features, markets and exclusions.
        """
        ids = sorted_unique(rows[USER])
        events = self._events(rows, ids, indices_of(rows[USER], ids), self.catalogue.index.find(rows[ITEM]))
        users = replace(known_users.find(ids), activity=events.activity)
        return apply_to_users(self.rules, users, events, self.catalogue), events

    def _events(self, rows: pa.Table, ids: pa.Array, user_rows: np.ndarray, items: np.ndarray) -> EventBlock:
        """Pack the rows that are events: those with a time, and with an item that the catalogue has.

        For each row, `user_rows` has its user's index in `ids`, and `items` its item's index or −1.
        """
        is_event = (items >= 0) & np.array(pc.is_valid(rows[TIME]))
        indexed = (
            rows.drop_columns([USER, ITEM]).append_column(USER, [user_rows]).append_column(ITEM, [items])
        )
        return pack_events(indexed.filter(is_event), ids, len(self.catalogue), self.timeline)
