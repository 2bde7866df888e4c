"""What every model is fitted on: the log up to a period's end, packed into blocks of users."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_type
from pyspark.sql.types import DataType

from recs_core.columns import FINGERPRINT, ID, ITEM, LABEL, USER
from recs_core.console import Steps
from recs_core.errors import InputError
from recs_core.inputs.asked import distinct_ids, spark_frame
from recs_core.inputs.catalogue import Catalogue, catalogue_of_events, catalogue_with_table, no_match
from recs_core.inputs.entities import Entities, read_entities
from recs_core.inputs.events import Events, read_events
from recs_core.inputs.ids import as_type, id_column, shared_type
from recs_core.inputs.sources import open_source, with_period
from recs_core.inputs.table import Table, blaming_input
from recs_core.kernels.blocks import EventBlock, pack_events
from recs_core.kernels.profiles import NO_PROFILES, Profiles
from recs_core.periods import ALL, Period, parse_period
from recs_core.settings import EntitySettings, ItemSettings, Settings, Source, UserSettings
from recs_core.spark.gateway import to_arrow
from recs_core.spark.packed import Packed, part_count
from recs_core.spark.session import reading_options

_BLOCK_ROWS = 1_500_000
_BLOCK_QUERIES = 300_000  # With contexts or sessions, DFM may hold a vector per event.


@dataclass(frozen=True)
class Frames:
    events: DataFrame
    users: DataFrame | None = None
    items: DataFrame | None = None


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


def requested_period(text: str | None, settings: Settings) -> Period | None:
    if text is None or settings.events.time:
        return None if text is None else parse_period(text, settings.period)
    if text != ALL.label:
        raise InputError(f"Period {text} needs events.time. Without it, the log is one period, 'all'.")
    return ALL


def open_frames(spark: SparkSession, settings: Settings, period: Period | None) -> Frames:
    with reading_options(spark, settings.period.timezone):
        return Frames(
            open_source(spark, "events", settings.events, period),
            open_source(spark, "users", settings.users, period) if settings.users else None,
            open_source(spark, "items", settings.items, period) if settings.items else None,
        )


def load_dataset(frames: Frames, settings: Settings, period: Period | None, steps: Steps) -> Dataset:
    with reading_options(frames.events.sparkSession, settings.period.timezone):
        log = source_table("events", frames.events, settings.events, period)
        with steps.step("read events") as step:
            user, user_table = _side(log, USER, frames.users, settings, period)
            item, item_table = _side(log, ITEM, frames.items, settings, period)
            with blaming_input("events"):
                events = read_events(log, user, item, settings, period)
            step.sizes(rows=events.rows, rejected=sum(events.rejected_counts.values()))
        users = _entities(user_table, settings, steps)
        items = _entities(item_table, settings, steps)
        with steps.step("pack users") as step, blaming_input("events"):
            dataset = _pack(events, users, items, settings)
            step.sizes(**dataset.counts, blocks=dataset.blocks.parts)
    return dataset


_Listing = tuple[Table, Column, EntitySettings]


def source_table(section: str, frame: DataFrame, source: Source, period: Period | None) -> Table:
    return Table(section, frame).where(source.where and with_period(source.where, period))


def _side(
    log: Table, side: str, frame: DataFrame | None, settings: Settings, period: Period | None
) -> tuple[Column, _Listing | None]:
    """The events' user or item ids and that side's table, with their ids brought to one type."""
    section = f"{side}s"
    ids, given = id_column(log, side, getattr(settings.events, side)), getattr(settings, section)
    if frame is None:
        if given:
            raise InputError(f"The settings describe [{section}], so pass that table too: {section}=….")
        return ids, None
    given = given or (UserSettings() if side == USER else ItemSettings())
    table = source_table(section, spark_frame(section, frame), given, period)
    listed = id_column(table, "id", given.id)
    with blaming_input(section):
        kind = shared_type(log.type_of(ids), table, listed)
    return as_type(ids, log, kind), (table, as_type(listed, table, kind), given)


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
    lookups, timed = grouped.ship((catalogue.ids, user_profiles.index)), bool(settings.events.time)
    contexts = list(settings.events.named_contexts)
    blocks = grouped.map(lambda table: pack_events(table, *lookups.open(), timed, contexts)).pin(
        "events by user"
    )

    event_count, user_count, active = blocks.map(_census).sum((3,)).tolist()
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


def _census(block: EventBlock) -> np.ndarray:
    return np.array([len(block.items), len(block.users), np.count_nonzero(np.diff(block.starts))])
