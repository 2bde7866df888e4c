"""Ingest: from the user's tables to checked events, stored in the history and packed into a dataset."""

from dataclasses import replace
from functools import reduce

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recs_core.columns import ITEM, USER
from recs_core.config.periods import Period
from recs_core.config.settings import Settings
from recs_core.config.sources import Source
from recs_core.console import StepTimer
from recs_core.dataset.building import CheckedTables, UserSelection, build_dataset
from recs_core.dataset.catalogue import build_catalogue
from recs_core.dataset.dataset import Dataset
from recs_core.dataset.opening import Inputs, open_inputs
from recs_core.dataset.packing import BLOCK_ROWS
from recs_core.dataset.respelling import respelled
from recs_core.history.event_store import EventStore, recall_from_history
from recs_core.inputs.entities import Entities, EntityTable, is_totals_row, read_entities
from recs_core.inputs.event_log import EventLog, parse_log
from recs_core.inputs.events import CheckedEvents, read_events
from recs_core.inputs.forgetting import forgotten_users, refuse_ambiguous_forgetting
from recs_core.inputs.id_sets import IdSet, without_any_of
from recs_core.inputs.id_tables import IdColumns, require_dataframe
from recs_core.inputs.ids import as_type, shared_type
from recs_core.inputs.item_times import with_run_time
from recs_core.inputs.left_out import left_out_ids
from recs_core.inputs.read_failures import as_input_errors
from recs_core.inputs.sources import apply_sql_and_where, open_table
from recs_core.inputs.table import Table
from recs_core.inputs.watermarks import Watermark
from recs_core.runs.run_store import RunStore
from recs_core.spark.backend import Backend
from recs_core.spark.session import reading_options
from recs_core.tables.contexts import read_requests


def ingest(
    inputs: Inputs,
    settings: Settings,
    backend: Backend,
    timer: StepTimer,
    *,
    block_rows: int = BLOCK_ROWS,
    history: EventStore | None = None,
) -> Dataset:
    """Check the input, and pack all users into blocks. A job takes these two steps one by one."""
    return pack(read_tables(inputs, settings, backend, timer, history=history), block_rows)


def read_tables(
    inputs: Inputs,
    settings: Settings,
    backend: Backend,
    timer: StepTimer,
    *,
    history: EventStore | None = None,
    runs: RunStore | None = None,
    requests: tuple[str, Source] | None = None,
    earlier: Watermark | None = None,
) -> CheckedTables:
    """Read and check every table, with ids of one type, and gather the pairs that no list may hold.

    With a `history`, the stored events count too, and a writable history stores the new ones. Those beyond
    the `earlier` watermark are marked. `runs` has the earlier lists that `output.rest_periods` excludes.
    `requests` is the table of users and contexts to make lists for, with the key of its setting.
    """
    with reading_options(backend.spark, settings.period.timezone):
        forgotten = forgotten_users(backend.spark, settings)
        _check_forgotten_ids(forgotten, inputs, history, settings)
        log = history.joined(inputs.events) if history else inputs.events

        left_out_users = left_out_ids(USER, inputs.users, settings.events)
        left_out_items = left_out_ids(ITEM, inputs.items, settings.events)
        with timer.step("read events") as step:
            # The events come without the forgotten users already.
            log = log.without(left_out_users).without(left_out_items)
            log, user_table = _with_shared_id_type(log, USER, _without(forgotten, inputs.users))
            log, item_table = _with_shared_id_type(log, ITEM, inputs.items)
            events = read_events(log, settings, earlier)
            step.sizes(rows=events.rows, rejected=sum(events.rejected_counts.values()))
        users = _read_entities(user_table, settings, backend, timer)
        if item_table:
            item_table = item_table._replace(table=with_run_time(item_table.table, events.latest))
        items = _read_entities(item_table, settings, backend, timer)
        with as_input_errors("events"):
            catalogue = build_catalogue(events, items, users, settings, backend)

        schema = events.usable.schema
        ids = IdColumns.of(settings, schema[USER].dataType, schema[ITEM].dataType)
        absent_users = (forgotten, left_out_users)
        blocked, excluded = _excluded_pairs(inputs, runs, events.period, ids, absent_users)
        requested = None
        if requests:
            table = open_table(backend.spark, *requests, events.period, id_names=settings.events.id_names)
            requested = without_any_of(absent_users, read_requests(table, ids, settings))

    return CheckedTables(
        settings=settings,
        backend=backend,
        timer=timer,
        ids=ids,
        events=events,
        users=users,
        items=items,
        catalogue=catalogue,
        blocked_pairs=blocked,
        excluded_pairs=excluded,
        requests=requested,
        absent_users=absent_users,
        require_unchanged_files=inputs.require_unchanged_files,
    )


def pack(tables: CheckedTables, block_rows: int, selection: UserSelection | None = None) -> Dataset:
    """Pack all users, or a `selection` of them, into blocks of about `block_rows` rows each."""
    settings = tables.settings
    with reading_options(tables.backend.spark, settings.period.timezone):
        with tables.timer.step("pack users") as step, as_input_errors("events"):
            data = build_dataset(tables, block_rows, selection)
            if selection is None:
                step.sizes(**data.counts, blocks=data.events.count)
            else:
                packed = {
                    name: data.counts[name] - selection.other_counts[name] for name in ("events", "users")
                }
                step.sizes(**packed, blocks=data.events.count)
        tables.require_unchanged_files()

    if data.requests is not None:
        data = replace(data, requests=respelled(data.requests, USER, data).distinct())
    is_from_history = tables.events.watermark is not None
    if not is_from_history:  # Packing has merged the duplicate rows, which a history would have counted.
        data = replace(data, row_counts=replace(data.row_counts, events=data.counts["events"]))
    return data


def read_dataset(
    settings: Settings,
    period: Period | None,
    backend: Backend,
    timer: StepTimer,
    block_rows: int = BLOCK_ROWS,
) -> Dataset:
    """Ingest the settings' tables and the stored history, without writing to the history."""
    inputs = open_inputs(backend.spark, settings, period)
    history = EventStore(backend.spark, settings, timer) if settings.history else None
    return ingest(inputs, settings, backend, timer, block_rows=block_rows, history=history)


def open_log(spark: SparkSession, settings: Settings, period: Period | None) -> EventLog:
    """Open the events of the source and of the history as rows, without writing to the history."""
    with reading_options(spark, settings.period.timezone):
        table = open_table(
            spark, "events", settings.events, period, recall=recall_from_history(spark, settings)
        )
        log = parse_log(table, settings, period)
        return EventStore(spark, settings, StepTimer(spark)).joined(log) if settings.history else log


def check_events(events: DataFrame, settings: Settings) -> CheckedEvents:
    """Check a DataFrame of events alone, for `recommend` to pack with a fitted model's item index.

    The section `[events]` applies, with its `sql` and `where`.
    """
    events = require_dataframe("events", events)
    with reading_options(events.sparkSession, settings.period.timezone):
        table = apply_sql_and_where(Table("events", events, settings.events), period=None)
        return read_events(parse_log(table, settings, period=None), settings)


def _check_forgotten_ids(
    forgotten: IdSet, inputs: Inputs, history: EventStore | None, settings: Settings
) -> None:
    """Refuse an id in `events.forget` that fits two users of the events, the history or the users table."""
    if not forgotten:
        return
    tables = [inputs.events.users]
    if inputs.users:
        tables.append(inputs.users.table.frame.select(inputs.users.ids.alias(USER)))
    stored_rows = history.snapshot().rows if history else None
    if stored_rows is not None:
        tables.append(stored_rows)
    refuse_ambiguous_forgetting(forgotten, tables, settings)


def _without(forgotten: IdSet, users: EntityTable | None) -> EntityTable | None:
    """Remove the forgotten users' rows from the users table, if there is one."""
    if users is None:
        return None
    remaining = forgotten.remove_from(users.table.frame, users.ids)
    return users._replace(table=replace(users.table, frame=remaining))


def _excluded_pairs(
    inputs: Inputs, runs: RunStore | None, period: Period, ids: IdColumns, absent_users: tuple[IdSet, ...]
) -> tuple[DataFrame | None, DataFrame | None]:
    """Return the blocked pairs, and those together with the pairs that rest. Either may be None."""
    blocked = None
    if inputs.blocked_pairs:
        pairs = ids.select(inputs.blocked_pairs, USER, ITEM).frame.select(USER, ITEM)
        blocked = without_any_of(absent_users, pairs)
    earlier_lists = runs.resting_lists(period) if runs else []
    resting = [without_any_of(absent_users, _pairs_in_lists(lists, ids)) for lists in earlier_lists]
    excluded = resting if blocked is None else [blocked, *resting]
    return blocked, reduce(lambda pairs, more: pairs.union(more), excluded) if excluded else None


def _with_shared_id_type(
    log: EventLog, column: str, entities: EntityTable | None
) -> tuple[EventLog, EntityTable | None]:
    """Give the ids one type in the log's `column` and in the users or items table, so that they can match."""
    if entities is None:
        return log, None
    # A spreadsheet's row of totals has a word such as "Total" for its id, which must not decide the type.
    listed_ids = F.when(~is_totals_row(entities), entities.ids)
    with as_input_errors(entities.table.section):
        id_type = shared_type(log.rows.schema[column].dataType, entities.table, listed_ids)
    converted = as_type(F.col(column), Table(log.section, log.rows), id_type)
    return replace(log, rows=log.rows.withColumn(column, converted)), entities._replace(id_type=id_type)


def _read_entities(
    table: EntityTable | None, settings: Settings, backend: Backend, timer: StepTimer
) -> Entities | None:
    """Read the users or the items table, if there is one, as a step of its own.

    Its rows are checked, and its features are encoded as profiles. The step is timed and shown on the
    console.
    """
    if table is None:
        return None
    section = table.table.section
    with timer.step(f"read {section}") as step, as_input_errors(section):
        entities = read_entities(table, settings.events.max_rejected, backend)
        rejected = sum(entities.rejected_counts.values())
        step.sizes(rows=entities.count, profiles=len(entities.profiles), rejected=rejected)
    return entities


def _pairs_in_lists(lists: DataFrame, ids: IdColumns) -> DataFrame:
    """Return the user and the item of each place in an earlier run's lists, in the types of today's ids."""
    # Not strict, since an earlier run may have ids that do not fit those types.
    return ids.select(Table("an earlier run", lists), USER, ITEM, strict=False).frame.select(USER, ITEM)
