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

from recs_core import limits
from recs_core.columns import FINGERPRINT, ITEM, TIME, USER
from recs_core.config.periods import DAY
from recs_core.config.settings import Settings
from recs_core.dataset.id_warnings import UserSample
from recs_core.guard.calendar import DailyCounts
from recs_core.numerics.arrow import indices_of, sorted_unique, take_or_null
from recs_core.numerics.catalogue import Catalogue
from recs_core.numerics.events import EventBlock, Timeline, pack_events
from recs_core.numerics.profiles import NO_PROFILES, ProfileIndex
from recs_core.numerics.spellings import Spellings, match_ids, merge_ids
from recs_core.numerics.users import Users
from recs_core.rules.registry import apply_to_users, rules_of
from recs_core.rules.rule import Rule

BLOCK_ROWS = 1_500_000
SMALL_BLOCK_ROWS = 300_000  # For work that may hold a vector for each row.


class BlockSummary(NamedTuple):
    """What the driver wants to know of a block."""

    counts: Counter[str]
    first_time: int  # Of an event. A block without events has the log's latest time.
    by_day: DailyCounts
    new_by_day: DailyCounts  # Of the events that are marked as new.
    kinds: list[str]  # The values of `events.kind`, but at most one more than are allowed.
    sample: UserSample
    # A user whom the users table lists in two spellings, and one whom only the events have, in two.
    twice_in_table: Spellings | None
    twice_in_events: Spellings | None


class PackedBlock(NamedTuple):
    """A block of users with their events."""

    events: EventBlock
    users: Users
    summary: BlockSummary


@dataclass(frozen=True)
class Packer:
    """What a worker needs to turn rows into arrays. Rows of items that the catalogue lacks are left out."""

    catalogue: Catalogue
    timeline: Timeline
    rules: list[Rule]
    user_profiles: ProfileIndex
    # Whether ids that differ in leading zeros, case or spaces are different ids.
    exact_users: bool
    exact_items: bool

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
        return Packer(
            catalogue=catalogue.without_labels(),
            timeline=timeline,
            rules=rules_of(settings),
            user_profiles=user_profiles,
            exact_users=settings.events.matches_exactly(USER),
            exact_items=settings.events.matches_exactly(ITEM),
        )

    def pack(self, rows: pa.Table) -> PackedBlock:
        """Turn a block's rows into arrays of its events and its users, and apply the rules to those users.

        A row is an event, an excluded pair, which has no time, or a row of the users table, which has no
        item. Rows of items that the catalogue lacks, index −1, are left out. So are the excluded pairs of
        users who have no other row. All spellings of a user's id are in one block, and become one user.
        """
        is_from_users_table = np.array(pc.is_null(rows[ITEM]))
        has_time = np.array(pc.is_valid(rows[TIME]))
        merged = merge_ids(
            in_events=pc.unique(rows[USER].filter(has_time)),
            in_table=rows[USER].filter(is_from_users_table).combine_chunks(),
            exactly=self.exact_users,
        )
        # No block may be without users.
        ids = merged.ids if len(merged.ids) > 0 else sorted_unique(rows[USER])
        user_rows = match_ids(rows[USER], ids, self.exact_users)
        items = match_ids(rows[ITEM], self.catalogue.ids, self.exact_items)
        events = self._events(rows, ids, user_rows, items)

        # `listed` gets each user's row of the users table, or nulls for a user whom that table lacks.
        listed_row = np.full(len(ids), -1)
        listed_row[user_rows[is_from_users_table]] = np.arange(is_from_users_table.sum())
        listed = take_or_null(rows.filter(is_from_users_table), listed_row)
        is_listed = listed_row >= 0

        is_excluded_pair = (items >= 0) & ~has_time & (user_rows >= 0)
        is_user = is_listed | events.has_events
        users = replace(
            self.catalogue.blank_users(ids),
            profiles=self._profiles_of(listed),
            served=is_user,
            activity=events.activity,
        )
        users = users.excluding(user_rows[is_excluded_pair], items[is_excluded_pair])
        users = apply_to_users(self.rules, users, events, self.catalogue, listed)

        counts = Counter(
            events=len(events.items),
            users=int(is_user.sum()),
            served=int(users.served.sum()),
            with_events=int(events.has_events.sum()),
            listed_with_events=int(np.sum(is_listed & events.has_events)),
            blocked_pairs=int(is_excluded_pair.sum()),
            pair_rows=int(np.sum(~has_time & ~is_from_users_table)),  # Those of unknown ids too.
            respelled=int(merged.is_respelled),
        )
        summary = BlockSummary(
            counts=counts,
            first_time=int(events.times.min(initial=self.timeline.latest)),
            by_day=_count_by_day(events.times),
            new_by_day=DailyCounts() if events.is_new is None else _count_by_day(events.times[events.is_new]),
            kinds=events.kind_names[: limits.KINDS.most + 1],
            sample=UserSample.of(events, is_listed),
            twice_in_table=merged.twice_in_table,
            twice_in_events=merged.twice_in_events,
        )
        return PackedBlock(events, users, summary)

    def pack_events_of(self, known_users: Users, rows: pa.Table) -> tuple[Users, EventBlock]:
        """Turn rows of events into a block, and return their users, with the rules applied, and that block.

        This prepares users to be folded in. Any of the `known_users`, whom the model was fitted on, keeps
        their features, markets and exclusions.
        """
        ids = sorted_unique(rows[USER])
        items = match_ids(rows[ITEM], self.catalogue.ids, self.exact_items)
        events = self._events(rows, ids, indices_of(rows[USER], ids), items)
        known = known_users.take(match_ids(ids, known_users.ids, self.exact_users))
        users = replace(known, ids=ids, served=np.ones(len(ids), bool), activity=events.activity)
        return apply_to_users(self.rules, users, events, self.catalogue), events

    def _profiles_of(self, listed: pa.Table) -> np.ndarray:
        """Find each user's profile by their fingerprint, a hash of their features in the users table."""
        if FINGERPRINT not in listed.column_names:  # There is no such table.
            return np.full(len(listed), -1, np.int32)
        return self.user_profiles.find(listed[FINGERPRINT])

    def _events(self, rows: pa.Table, ids: pa.Array, user_rows: np.ndarray, items: np.ndarray) -> EventBlock:
        """Pack the rows that are events: those with a time, and with an item that the catalogue has.

        For each row, `user_rows` has its user's index in `ids`, and `items` its item's index or −1.
        """
        is_event = (items >= 0) & np.array(pc.is_valid(rows[TIME]))
        indexed = (
            rows.drop_columns([USER, ITEM]).append_column(USER, [user_rows]).append_column(ITEM, [items])
        )
        return pack_events(indexed.filter(is_event), ids, len(self.catalogue), self.timeline)


def _count_by_day(times: np.ndarray) -> DailyCounts:
    """Count a block's events on each day."""
    if len(times) == 0:
        return DailyCounts()
    days = times // DAY
    first_day = int(days.min())
    counts = np.bincount(days - first_day)
    return DailyCounts({first_day + int(offset): int(counts[offset]) for offset in np.flatnonzero(counts)})
