"""What every model is fitted on: the log up to a period's end, packed into blocks of users."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from recs_core.columns import CATEGORY, ELIGIBLE, FINGERPRINT, ID, ITEM, LABEL, MARKET, USER
from recs_core.console import Steps
from recs_core.inputs.asked import id_name, with_ids
from recs_core.inputs.catalogue import Catalogue, catalogue_of_events, catalogue_with_table, no_match
from recs_core.inputs.entities import Entities, read_entities
from recs_core.inputs.events import Events, read_events
from recs_core.inputs.forgetting import forgotten_users, without
from recs_core.inputs.frames import Frames
from recs_core.inputs.ids import as_type, id_column, shared_type
from recs_core.inputs.log import Log
from recs_core.inputs.markets import market_names
from recs_core.inputs.scope import Scope
from recs_core.inputs.table import Table, blaming_input
from recs_core.kernels.audience import served
from recs_core.kernels.blocks import EventBlock, Lookups, pack_events
from recs_core.kernels.markets import NO_MARKETS
from recs_core.kernels.profiles import NO_PROFILES, Profiles
from recs_core.periods import DAY, Period
from recs_core.settings import EntitySettings, OutputSettings, Settings
from recs_core.spark.gateway import to_arrow
from recs_core.spark.packed import Packed, part_count
from recs_core.spark.session import reading_options

_BLOCK_ROWS = 1_500_000
BLOCK_QUERIES = 300_000  # With contexts or sessions, DFM may hold a vector per event.


@dataclass(frozen=True)
class Dataset:
    scope: Scope
    latest: int
    blocks: Packed[EventBlock]
    user_profiles: Profiles
    item_profiles: Profiles
    labelled_users: DataFrame | None
    counts: dict[str, int]
    sizes: dict[str, int]  # What the guard watches.
    rejected: DataFrame | None
    rejected_counts: dict[str, int]
    release: Callable[[], None]

    @property
    def spark(self) -> SparkSession:
        return self.scope.spark

    @property
    def period(self) -> Period:
        return self.scope.period

    @property
    def catalogue(self) -> Catalogue:
        return self.scope.catalogue

    def user_labels(self, users: list) -> list[str]:
        found = (
            [] if self.labelled_users is None else self.labelled_users.where(F.col(ID).isin(users)).collect()
        )
        labels = {row[ID]: row[LABEL] for row in found}
        return [labels.get(user) or str(user) for user in users]


def load_dataset(frames: Frames, settings: Settings, steps: Steps) -> Dataset:
    with reading_options(steps.spark, settings.period.timezone):
        with steps.step("read events") as step:
            log, user_table = _matched(frames.events, USER, frames.users)
            log, item_table = _matched(log, ITEM, frames.items)
            events = read_events(log, settings)
            step.sizes(rows=events.rows, rejected=sum(events.rejected_counts.values()))
        users = _entities(user_table, settings, steps)
        items = _entities(item_table, settings, steps)
        with steps.step("pack users") as step, blaming_input("events"):
            dataset = _pack(events, users, items, frames.blocked, settings)
            step.sizes(**dataset.counts, blocks=dataset.blocks.parts)
    return dataset


_Listing = tuple[Table, Column, EntitySettings]


def _matched(log: Log, side: str, table: Table | None) -> tuple[Log, _Listing | None]:
    """The log and that side's table, with their ids brought to one type."""
    if table is None:
        return log, None
    assert isinstance(table.source, EntitySettings)
    listed = id_column(table, "id", table.source.id)
    with blaming_input(table.section):
        kind = shared_type(log.rows.schema[side].dataType, table, listed)
    rows = log.rows.withColumn(side, as_type(F.col(side), Table(log.section, log.rows), kind))
    return replace(log, rows=rows), (table, as_type(listed, table, kind), table.source)


def _entities(listing: _Listing | None, settings: Settings, steps: Steps) -> Entities | None:
    if listing is None:
        return None
    section = listing[0].section
    with steps.step(f"read {section}") as step, blaming_input(section):
        found = read_entities(*listing, settings.events.max_rejected)
        step.sizes(
            rows=found.count, profiles=len(found.profiles), rejected=sum(found.rejected_counts.values())
        )
    return found


def _pack(
    events: Events, users: Entities | None, items: Entities | None, blocked: Table | None, settings: Settings
) -> Dataset:
    scope, output, latest = _scope(events, users, items, settings), settings.output, events.latest
    rows = _rows_to_pack(events, users, blocked, scope, settings)
    user_profiles, contexts = users.profiles if users else NO_PROFILES, list(settings.events.named_contexts)
    size = BLOCK_QUERIES if contexts or settings.dfm.session else _BLOCK_ROWS
    parts = part_count(scope.spark, events.rows + (users.count if users else 0), size)
    grouped = Packed.of_rows(rows, USER, parts)
    known = grouped.ship(Lookups(scope.catalogue.ids, user_profiles.index, scope.markets))
    merge = bool(settings.events.time and not settings.events.id)
    packed = grouped.map(lambda table: pack_events(table, known.open(), merge, contexts))
    blocks, counted = packed.pin_with("events by user", lambda block: _census(block, output, latest))

    census = _Census(*counted.sum((6,)).tolist())
    if users and not census.listed_with_events:
        raise no_match("users", users.listed.head(1)[0][ID], events.usable.head(1)[0][USER])
    tables: dict[str, Events | Entities | None] = {"events": events, "users": users, "items": items}
    with_rejects = {name: table for name, table in tables.items() if table and table.rejected_counts}
    rejected = [table.rejected for table in with_rejects.values()]

    def release() -> None:
        blocks.release()
        if users:
            users.release()

    counts = {"events": census.events, "users": census.users, "items": len(scope.catalogue)}
    return Dataset(
        scope=scope,
        latest=latest,
        blocks=blocks,
        user_profiles=user_profiles,
        item_profiles=items.profiles if items else NO_PROFILES,
        labelled_users=users.listed if users and settings.users and settings.users.label else None,
        counts=counts | ({"blocked_pairs": census.blocked} if blocked else {}),
        sizes={"last_week": census.last_week, "served": census.served},
        rejected=reduce(lambda a, b: a.union(b), rejected) if rejected else None,
        rejected_counts={
            f"{name}: {reason}": count
            for name, table in with_rejects.items()
            for reason, count in table.rejected_counts.items()
        },
        release=release,
    )


def _scope(events: Events, users: Entities | None, items: Entities | None, settings: Settings) -> Scope:
    catalogue, markets, schema = catalogue_of_events(events.items), NO_MARKETS, events.usable.schema
    if items:
        if users and MARKET in users.listed.columns:
            markets = market_names(users.listed, items.listed)
        listed, has_rule = to_arrow(items.listed), bool(settings.items and settings.items.eligible)
        catalogue = catalogue_with_table(events.items, listed, items.profiles.index, markets, has_rule)
        items.release()
    names = {USER: settings.events.user, ITEM: settings.events.item}
    kinds = schema[USER].dataType, schema[ITEM].dataType
    return Scope(events.usable.sparkSession, events.period, catalogue, markets, *kinds, names)


def _rows_to_pack(
    events: Events, users: Entities | None, blocked: Table | None, scope: Scope, settings: Settings
) -> DataFrame:
    rows = events.usable.withColumn(FINGERPRINT, F.lit(None).cast("long"))
    if users:
        listed = users.listed.withColumnRenamed(ID, USER).drop(LABEL, ELIGIBLE, CATEGORY)
        rows = rows.unionByName(listed, allowMissingColumns=True)
    if blocked:
        for role, kind in ((USER, scope.user_type), (ITEM, scope.item_type)):
            blocked = with_ids(blocked, role, id_name(blocked, role, scope.id_columns[role]), kind)
        pairs = without(blocked.frame.select(USER, ITEM), USER, forgotten_users(scope.spark, settings))
        rows = rows.unionByName(pairs, allowMissingColumns=True)
    return rows


class _Census(NamedTuple):
    events: int
    last_week: int
    users: int
    listed_with_events: int
    served: int
    blocked: int


def _census(block: EventBlock, output: OutputSettings, latest: int) -> np.ndarray:
    users = (
        block.is_listed | block.has_events,
        block.is_listed & block.has_events,
        served(block, output, latest),
    )
    last_week = np.sum(block.times > latest - 7 * DAY)
    return np.array([len(block.items), last_week, *map(np.sum, users), block.blocked.shape[1]])
