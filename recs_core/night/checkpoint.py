"""What a run stores so that the next can update it, besides the model.

manifest "checkpoint"   the events that it used, a hash of the items, and what the last refit was made on
model/user_counts       each user's number of events and latest event, and whether they are served
model/user_hashes       a hash of each user's other rows: features, markets, excluded pairs and requests
"""

import hashlib
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import BooleanType, LongType, StructType

from recs_core.columns import ID, LABEL, MARKET, USER
from recs_core.dataset.building import CheckedTables
from recs_core.dataset.dataset import Dataset
from recs_core.guard.calendar import DailyCounts
from recs_core.inputs.watermarks import Watermark
from recs_core.numerics.arrow import ids_as_text
from recs_core.numerics.catalogue import Catalogue
from recs_core.numerics.events import EventBlock
from recs_core.numerics.users import Users
from recs_core.pipeline.shared_tables import catalogue_from_table
from recs_core.pipeline.storing import ITEMS
from recs_core.storage.entries import Entry

_KEY = "checkpoint"
# A refit follows a run with another version, so a change to what an update reads needs no migration.
_FORMAT = 2


class LastRefit(NamedTuple):
    """The log on which the model was last fitted in full."""

    latest: int  # The time of its latest event.
    period_start: int
    rows: int


@dataclass(frozen=True)
class Checkpoint:
    """A published run that can be updated."""

    run: Entry
    watermark: Watermark
    items_hash: str
    by_day: DailyCounts  # Of its events.
    last_refit: LastRefit

    @staticmethod
    def of(run: Entry) -> "Checkpoint | None":
        """Read a run's checkpoint, or return None if it has none of this version."""
        stored = run.manifest.get(_KEY)
        if stored is None or stored["format_version"] != _FORMAT:
            return None
        return Checkpoint(
            run=run,
            watermark=Watermark(**stored["watermark"]),
            items_hash=stored["items_hash"],
            by_day=DailyCounts.from_json(stored["by_day"]),
            last_refit=LastRefit(**stored["last_refit"]),
        )

    @cached_property
    def item_table(self) -> pa.Table:
        """The run's `model/items`."""
        return self.run.read(ITEMS)

    @cached_property
    def catalogue(self) -> Catalogue:
        """The items as the rules saw them in that run."""
        return catalogue_from_table(self.item_table, self.run.manifest["markets"])


def checkpoint_manifest(tables: CheckedTables, data: Dataset, last_refit: LastRefit) -> dict[str, Any]:
    """Return the manifest's "checkpoint" for a run on these tables, under its key."""
    assert tables.events.watermark is not None
    checkpoint = {
        "format_version": _FORMAT,
        "watermark": tables.events.watermark._asdict(),
        "items_hash": items_hash(tables),
        "by_day": data.by_day.as_json(),
        "last_refit": last_refit._asdict(),
    }
    return {_KEY: checkpoint}


def items_hash(tables: CheckedTables) -> str:
    """Hash all that lists depend on of the items: their ids, their features and the rules' arrays."""
    catalogue = tables.catalogue
    digest = hashlib.sha256()
    for texts in (ids_as_text(catalogue.ids), catalogue.market_names, *catalogue.list_groups.values()):
        digest.update(repr(texts.to_pylist()).encode())
    arrays = [array for array in vars(catalogue).values() if isinstance(array, np.ndarray)]
    if tables.items:
        arrays.append(tables.items.profiles.index.fingerprints.to_numpy())
    for array in arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()


def user_counts(data: Dataset) -> DataFrame:
    """Return `model/user_counts` for the dataset's users. Without events, `latest` is `NEVER`."""

    def rows_of(block: tuple[Users, EventBlock]) -> list[pa.RecordBatch]:
        users, events = block
        columns = {
            USER: users.ids,
            "served": users.served,
            "events": np.diff(events.indptr),
            "latest": events.latest_times,
        }
        # An id that only an excluded pair has is no user.
        return pa.table(columns).filter(users.served | events.has_events).to_batches()

    schema = StructType().add(USER, data.ids.types[USER]).add("served", BooleanType())
    schema = schema.add("events", LongType()).add("latest", LongType())
    return data.users.zip(data.events).to_rows(rows_of, schema)


def user_input_hashes(tables: CheckedTables) -> DataFrame | None:
    """Return `model/user_hashes`, or None if the input has nothing of users but their events."""
    frames = [tables.excluded_pairs, tables.requests]
    if tables.users:
        listed = tables.users.listed.withColumnRenamed(ID, USER).drop(LABEL)
        if MARKET in listed.columns:  # A user's markets come in any order.
            listed = listed.withColumn(MARKET, F.sort_array(MARKET))
        frames.append(listed)
    row_hashes = [
        rows.select(USER, F.hash(*rows.columns).alias("hash")) for rows in frames if rows is not None
    ]
    if not row_hashes:
        return None
    all_hashes = reduce(lambda hashes, more: hashes.union(more), row_hashes)
    return all_hashes.groupBy(USER).agg(F.sum("hash").alias("hash"))
