"""Building a dataset from checked tables, with one shuffle of the events by user."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame

from recs_core import limits
from recs_core.columns import ID, LABEL, USER, WEIGHT
from recs_core.config.settings import Settings
from recs_core.console import StepTimer
from recs_core.dataset import id_warnings
from recs_core.dataset.dataset import Dataset
from recs_core.dataset.packing import BlockSummary, PackedBlock, Packer
from recs_core.guard.calendar import DailyCounts
from recs_core.inputs.entities import Entities
from recs_core.inputs.events import CheckedEvents
from recs_core.inputs.id_sets import IdSet
from recs_core.inputs.id_tables import IdColumns
from recs_core.inputs.spellings import refuse_two_readings
from recs_core.numerics.catalogue import Catalogue
from recs_core.numerics.events import Timeline
from recs_core.numerics.profiles import NO_PROFILES
from recs_core.spark.backend import Backend
from recs_core.spark.blocks import Blocks
from recs_core.spark.session import batches_bounded_by_rows


@dataclass(frozen=True)
class CheckedTables:
    """The input once it has been read: usable rows, with ids of the same types in every table."""

    settings: Settings
    backend: Backend
    timer: StepTimer
    ids: IdColumns
    events: CheckedEvents
    users: Entities | None
    items: Entities | None
    catalogue: Catalogue
    blocked_pairs: DataFrame | None  # The user and item of each row of `output.exclude`.
    excluded_pairs: DataFrame | None  # Those, and the pairs that `output.rest_periods` excludes.
    requests: DataFrame | None  # user and context
    absent_users: tuple[IdSet, ...]  # The forgotten and the left-out users, who are in none of the above.
    require_unchanged_files: Callable[[], None]  # Raises if a source has changed since it was opened.


class UserSelection(NamedTuple):
    """The users to pack for an update, with what an earlier run has counted of the others."""

    users: IdSet
    row_count: int  # About how many rows they have.
    other_counts: Counter[str]  # Of the other users: "users", "served", "events" and "blocked_pairs".
    earlier_by_day: DailyCounts  # Of all events that are not new.


def build_dataset(tables: CheckedTables, block_rows: int, selection: UserSelection | None = None) -> Dataset:
    """Pack all users, or a `selection`, into blocks of about `block_rows` rows, which are then cached."""
    settings = tables.settings
    backend = tables.backend
    events = tables.events
    catalogue = tables.catalogue
    user_profiles = tables.users.profiles if tables.users else NO_PROFILES
    timeline = Timeline.of(events.period, events.latest, settings.events)
    packer = backend.broadcast(Packer.of(catalogue, timeline, settings, user_profiles.index))

    rows = _rows_by_user(tables, block_rows, selection)
    packed = rows.map(lambda block: packer.value.pack(block))
    with batches_bounded_by_rows(backend.spark):
        # One pass caches three parts of each block: its events, its users, and a summary. A summary has the
        # block's counts, and a few user ids for warnings to name.
        event_blocks, user_blocks, summaries = packed.cache_parts(
            "events by user", _parts_to_cache, part_count=3
        )
        block_summaries = summaries.collect()
    totals: Counter[str] = sum((summary.counts for summary in block_summaries), Counter())
    for summary in block_summaries:
        refuse_two_readings(USER, settings.events, summary.twice_in_table, summary.twice_in_events)
    kinds = sorted({kind for summary in block_summaries for kind in summary.kinds})
    limits.KINDS.check(len(kinds), "events.kind")
    if selection is None:
        _check_user_ids(tables, totals, block_summaries)
    else:
        totals.update(selection.other_counts)

    counts = {"events": totals["events"], "users": totals["users"], "items": len(catalogue)}
    if tables.excluded_pairs is not None:
        counts["blocked_pairs"] = totals["blocked_pairs"]
    has_user_labels = settings.users and settings.users.label
    rejected, rejected_counts = _rejected_rows(tables)
    return Dataset(
        settings=settings,
        timer=tables.timer,
        period=events.period,
        first=min(summary.first_time for summary in block_summaries),
        latest=events.latest,
        ids=tables.ids,
        catalogue=catalogue,
        events=event_blocks,
        users=user_blocks,
        user_profiles=user_profiles,
        item_profiles=tables.items.profiles if tables.items else NO_PROFILES,
        kinds=tuple(kinds),
        requests=tables.requests,
        absent_users=tables.absent_users,
        # The users table's rows, if they have names to display. These are not the ranker's labels.
        labelled_users=tables.users.listed if tables.users and has_user_labels else None,
        counts=counts,
        by_day=_events_by_day(block_summaries, selection),
        served_count=totals["served"],
        table_rows=_table_rows(tables, None if selection else totals["pair_rows"]),
        is_respelled=totals["respelled"] > 0 or bool((catalogue.index.find(events.items) < 0).any()),
        rejected=rejected,
        rejected_counts=rejected_counts,
        row_counts=events.row_counts,
        is_partial=selection is not None,
    )


def _rows_by_user(
    tables: CheckedTables, block_rows: int, selection: UserSelection | None
) -> Blocks[pa.Table]:
    """Hash the rows of all users, or of the selected ones, into blocks of about `block_rows` rows."""
    rows = _all_rows(tables)
    row_count = tables.events.rows + (tables.users.count if tables.users else 0)
    if selection:
        rows = selection.users.rows_in(rows)
        row_count = selection.row_count
    return Blocks.from_rows(tables.backend, rows, USER, tables.backend.block_count(row_count, block_rows))


def _events_by_day(summaries: list[BlockSummary], selection: UserSelection | None) -> DailyCounts:
    """Count the whole log's events on each day. A selection has every user with a new event."""
    by_day = DailyCounts(selection.earlier_by_day if selection else {})
    for summary in summaries:
        by_day.update(summary.new_by_day if selection else summary.by_day)
    return by_day


def _table_rows(tables: CheckedTables, pair_rows: int | None) -> dict[str, int]:
    """Count the other tables' rows by config section, so that the guard can see one that was cut short.

    `pair_rows` is the number of all excluded pairs, if packing has counted them.
    """
    entity_tables = {"users": tables.users, "items": tables.items}
    rows = {section: table.count for section, table in entity_tables.items() if table}
    if tables.blocked_pairs is not None:
        # With `output.rest_periods`, the packed pairs include those of earlier lists.
        if pair_rows is None or tables.excluded_pairs is not tables.blocked_pairs:
            pair_rows = tables.blocked_pairs.count()
        rows["output.exclude"] = pair_rows
    return rows


def _all_rows(tables: CheckedTables) -> DataFrame:
    """Union the three kinds of row that `Packer.pack` takes. Each has nulls in the columns of the others.

    They are the events, the rows of the users table, and the excluded pairs of user and item. A row of the
    users table has a fingerprint, a hash of its features. The user's label, a name to display, stays out.
    """
    rows = tables.events.usable
    if not (tables.settings.events.weight or tables.settings.history):
        rows = rows.drop(WEIGHT)  # Every weight is 1, and each column costs seconds on its way to Python.
    if tables.users:
        listed = tables.users.listed.withColumnRenamed(ID, USER).drop(LABEL)
        rows = rows.unionByName(listed, allowMissingColumns=True)
    if tables.excluded_pairs is not None:
        rows = rows.unionByName(tables.excluded_pairs, allowMissingColumns=True)
    return rows


def _parts_to_cache(block: PackedBlock) -> tuple:
    """Divide a block, so that a later step can read its events, its users or its summary alone.

    The summary is the block's counts, and the few user ids that a warning may name.
    """
    return block.events, block.users, block.summary


def _check_user_ids(tables: CheckedTables, totals: Counter[str], summaries: list[BlockSummary]) -> None:
    """Refuse a users table that matches no event, and warn of other odd ids.

    `totals` counts the events, the users `with_events`, and those of them that the users table has,
    `listed_with_events`. Each block's summary has a few ids for the messages to name.
    """
    samples = [summary.sample for summary in summaries]
    if tables.users and not totals["listed_with_events"]:
        id_in_table = tables.users.listed.head(1)[0][ID]
        id_in_events = tables.events.usable.head(1)[0][USER]
        raise id_warnings.no_shared_ids("users", id_in_table, id_in_events)
    id_warnings.warn_of_a_heavy_user(samples, totals["events"], totals["with_events"])
    if tables.users:
        unlisted = totals["with_events"] - totals["listed_with_events"]
        id_warnings.warn_of_unlisted_users(samples, unlisted, totals["with_events"])


def _rejected_rows(tables: CheckedTables) -> tuple[DataFrame | None, dict[str, int]]:
    """Return the rejected rows of all tables, and their counts under keys such as "events: no user"."""
    sections: dict[str, CheckedEvents | Entities | None] = {
        "events": tables.events,
        "users": tables.users,
        "items": tables.items,
    }
    frames = []
    counts = {}
    for section, table in sections.items():
        if table is None or table.rejected is None:
            continue
        frames.append(table.rejected)
        for reason, count in table.rejected_counts.items():
            counts[f"{section}: {reason}"] = count
    rejected = reduce(lambda rows, more: rows.union(more), frames) if frames else None
    return rejected, counts
