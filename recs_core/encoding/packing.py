"""Three kinds of row meet in a user's block: events; barred pairs, with no time; and the user's listing."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recs_core.columns import FINGERPRINT, ITEM, TIME, USER
from recs_core.config import Config
from recs_core.config.settings import ModelSettings, sections_in
from recs_core.encoding.odd_ids import UserSample
from recs_core.engine import Blocks
from recs_core.kernels import Catalogue, EventBlock, Users, positions, sorted_unique
from recs_core.kernels.arrow import take_or_null
from recs_core.kernels.events import Timeline, pack_events
from recs_core.kernels.profiles import ProfileIndex
from recs_core.rules.rule import Rule, rules_of

_BLOCK_ROWS = 1_500_000
SMALL_BLOCK_ROWS = 300_000  # Where a model may hold a vector for each row.


class PackedBlock(NamedTuple):
    """A block of users and their events."""

    events: EventBlock
    users: Users
    survey: tuple[Counter[str], UserSample]


def block_rows(settings: Config) -> int:
    is_heavy = any(x.has_state_per_event for x in sections_in(settings) if isinstance(x, ModelSettings))
    return SMALL_BLOCK_ROWS if is_heavy or settings.events.context else _BLOCK_ROWS


def pack(
    rows: Blocks[pa.Table], catalogue: Catalogue, profiles: ProfileIndex, timeline: Timeline, settings: Config
) -> Blocks[PackedBlock]:
    known = rows.broadcast((replace(catalogue, labels=pa.nulls(0)), profiles, timeline, rules_of(settings)))
    return rows.map(lambda table: _pack_block(table, *known.value))


def _pack_block(
    rows: pa.Table, catalogue: Catalogue, profiles: ProfileIndex, timeline: Timeline, rules: list[Rule]
) -> PackedBlock:
    ids = sorted_unique(rows[USER])
    owners, items = positions(rows[USER], ids), positions(rows[ITEM], catalogue.ids)
    has_time, is_listing = np.array(pc.is_valid(rows[TIME])), np.array(pc.is_null(rows[ITEM]))
    is_barred = (items >= 0) & ~has_time

    encoded = rows.drop_columns([USER, ITEM]).append_column(USER, [owners]).append_column(ITEM, [items])
    events = pack_events(encoded.filter((items >= 0) & has_time), ids, len(catalogue), timeline)

    listing = np.full(len(ids), -1)
    listing[owners[is_listing]] = np.arange(is_listing.sum())
    listed, is_listed = take_or_null(rows.filter(is_listing), listing), listing >= 0
    users = Users.unknown(ids, *catalogue.tags.shape)
    users = replace(
        users,
        profiles=profiles.find(listed[FINGERPRINT]),
        served=is_listed | events.has_events,
        activity=events.activity,
    )
    counts = Counter(
        events=len(events.items),
        last_week=int(events.within(7).sum()),
        users=int(users.served.sum()),
        with_events=int(events.has_events.sum()),
        listed_with_events=int(np.sum(is_listed & events.has_events)),
        blocked_pairs=int(is_barred.sum()),
    )
    users = users.barring(owners[is_barred], items[is_barred])
    for rule in rules:
        users = rule.on_users(users, events, listed, catalogue)
    return PackedBlock(
        events, users, (counts + Counter(served=int(users.served.sum())), UserSample.of(events, is_listed))
    )
