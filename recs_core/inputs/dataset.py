"""What every model is fitted on: the log up to a period's end, packed into blocks of users."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_type
from pyspark.sql.types import DataType

from recs_core.columns import FINGERPRINT, ID, ITEM, LABEL, USER
from recs_core.console import Steps
from recs_core.inputs.asked import distinct_ids
from recs_core.inputs.catalogue import Catalogue, catalogue_of_events, catalogue_with_table, no_match
from recs_core.inputs.entities import Entities, read_entities
from recs_core.inputs.events import Events, read_events
from recs_core.inputs.frames import Frames
from recs_core.inputs.ids import as_type, id_column, shared_type
from recs_core.inputs.log import Log
from recs_core.inputs.table import Table, blaming_input
from recs_core.kernels.blocks import EventBlock, pack_events
from recs_core.kernels.profiles import NO_PROFILES, Profiles
from recs_core.periods import DAY, Period
from recs_core.settings import EntitySettings, Settings
from recs_core.spark.gateway import to_arrow
from recs_core.spark.packed import Packed, part_count
from recs_core.spark.session import reading_options

_BLOCK_ROWS = 1_500_000
_BLOCK_QUERIES = 300_000  # With contexts or sessions, DFM may hold a vector per event.


@dataclass(frozen=True)
class Dataset:
    period: Period
    latest: int
    blocks: Packed[EventBlock]
    catalogue: Catalogue
    user_profiles: Profiles
    item_profiles: Profiles
    user_type: DataType
    item_type: DataType
    id_columns: dict[str, str]  # What the events call the user and the item.
    labelled_users: DataFrame | None
    counts: dict[str, int]
    sizes: dict[str, int]  # What the guard watches.
    rejected: DataFrame | None
    rejected_counts: dict[str, int]
    release: Callable[[], None]

    @property
    def spark(self) -> SparkSession:
        return self.blocks.spark

    @property
    def no_users(self) -> pa.Array:
        return pa.array([], to_arrow_type(self.user_type))

    def user_labels(self, users: list) -> list[str]:
        found = (
            [] if self.labelled_users is None else self.labelled_users.where(F.col(ID).isin(users)).collect()
        )
        labels = {row[ID]: row[LABEL] for row in found}
        return [labels.get(user) or str(user) for user in users]

    def asked(self, frame: DataFrame, *roles: str) -> DataFrame:
        """A caller's distinct users, or users and items, under our names and in the events' types."""
        kinds = {USER: self.user_type, ITEM: self.item_type}
        return distinct_ids(frame, {role: (self.id_columns[role], kinds[role]) for role in roles})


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
            dataset = _pack(events, users, items, settings)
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


def _pack(events: Events, users: Entities | None, items: Entities | None, settings: Settings) -> Dataset:
    catalogue = catalogue_of_events(events.items)
    if items:
        has_rule = bool(settings.items and settings.items.eligible)
        catalogue = catalogue_with_table(events.items, to_arrow(items.listed), items.profiles.index, has_rule)
        items.release()
    rows = events.usable.withColumn(FINGERPRINT, F.lit(None).cast("long"))
    if users:
        rows = rows.unionByName(
            users.listed.select(F.col(ID).alias(USER), FINGERPRINT), allowMissingColumns=True
        )
    user_profiles = users.profiles if users else NO_PROFILES
    size = _BLOCK_QUERIES if settings.events.context or settings.dfm.session else _BLOCK_ROWS
    parts = part_count(rows.sparkSession, events.rows + (users.count if users else 0), size)
    grouped = Packed.of_rows(rows, USER, parts)
    lookups, merge = (
        grouped.ship((catalogue.ids, user_profiles.index)),
        bool(settings.events.time and not settings.events.id),
    )
    contexts = list(settings.events.named_contexts)
    blocks = grouped.map(lambda table: pack_events(table, *lookups.open(), merge, contexts)).pin(
        "events by user"
    )

    week_ago = events.latest - 7 * DAY
    event_count, last_week, user_count, active = (
        blocks.map(lambda block: _census(block, week_ago)).sum((4,)).tolist()
    )
    if users and user_count == active + users.count:
        raise no_match("users", users.listed.head(1)[0][ID], events.usable.head(1)[0][USER])
    tables: dict[str, Events | Entities | None] = {"events": events, "users": users, "items": items}
    with_rejects = {name: table for name, table in tables.items() if table and table.rejected_counts}

    def release() -> None:
        blocks.release()
        if users:
            users.release()

    return Dataset(
        period=events.period,
        latest=events.latest,
        blocks=blocks,
        catalogue=catalogue,
        user_profiles=user_profiles,
        item_profiles=items.profiles if items else NO_PROFILES,
        user_type=rows.schema[USER].dataType,
        item_type=rows.schema[ITEM].dataType,
        id_columns={USER: settings.events.user, ITEM: settings.events.item},
        labelled_users=users.listed if users and settings.users and settings.users.label else None,
        counts={"events": event_count, "users": user_count, "items": len(catalogue)},
        sizes={"last_week": last_week, "served": user_count},
        rejected=reduce(lambda a, b: a.union(b), [t.rejected for t in with_rejects.values()])
        if with_rejects
        else None,
        rejected_counts={
            f"{name}: {reason}": count
            for name, table in with_rejects.items()
            for reason, count in table.rejected_counts.items()
        },
        release=release,
    )


def _census(block: EventBlock, week_ago: int) -> np.ndarray:
    return np.array(
        [
            len(block.items),
            np.sum(block.times > week_ago),
            len(block.users),
            np.count_nonzero(np.diff(block.starts)),
        ]
    )
