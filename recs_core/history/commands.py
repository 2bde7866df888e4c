"""The commands that list, drop and restore the history's input batches. Flags call them deliveries."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from recs_core.columns import APPENDED, TIME
from recs_core.config.periods import to_datetime
from recs_core.config.settings import Settings
from recs_core.console import StepTimer, log
from recs_core.errors import InputError, suggestion
from recs_core.history.batches import BACKUPS, EVENTS, Batch, input_batch_records
from recs_core.history.event_store import EventStore, open_event_store
from recs_core.history.input_batch import input_batch_name
from recs_core.history.retention import Retention

_MAX_NAMES_SUGGESTED = 5


class _StoredInputBatch(NamedTuple):
    """What the history holds of one input batch."""

    id: int
    event_count: int  # The events that were new when it came.
    earliest_time: int
    latest_time: int

    @property
    def name(self) -> str:
        """The name by which flags and messages know the input batch: its id, written as a date and time."""
        return input_batch_name(self.id)


def list_input_batches(spark: SparkSession, settings: Settings) -> None:
    """Log a line for each input batch in the history, oldest first."""
    with _open_history(spark, settings) as (store, batches):
        retention = Retention.read(store.folder.home)
        # The id of each input batch -> what a manifest says of it.
        records = input_batch_records(batches)
        log.info(f"{'Delivery':<24}{'New events':>12}  {'From':<12}{'To':<12}Source")
        for input_batch in _stored_input_batches(store, batches):
            first_day = _day(input_batch.earliest_time) if settings.events.time else ""
            last_day = _day(input_batch.latest_time) if settings.events.time else ""
            source = records.get(input_batch.id, {}).get("source") or ""
            line = (
                f"{input_batch.name:<24}{input_batch.event_count:>12,}  {first_day:<12}{last_day:<12}{source}"
            )
            if input_batch.id in retention.drops:
                state = "set aside" if input_batch.id in retention.set_aside else "dropped"
                line += f" ({state}; kept until {_day(retention.drops[input_batch.id])})"
            log.info(line)


def drop_input_batch(spark: SparkSession, settings: Settings, name: str) -> None:
    """Make later runs leave out the named input batch. Its rows are deleted after `history.grace_days`."""
    with _open_history(spark, settings) as (store, batches):
        input_batch = _find_input_batch(store, batches, name)
        with store.folder.editing_retention() as retention:
            retention.drop(input_batch.id, store.end_of_grace())
    grace_end = retention.drops[input_batch.id]
    log.info(
        f"The next run leaves out the {input_batch.event_count:,} events that {name} brought. "
        "If a later delivery had only some of them, those stay. "
        "If it had them all, it is taken to repeat the fault, and none stay.\n"
        "Take the bad ones out of the source too, or the next run stops. Published runs stay "
        f"as they are: see --rollback.\nUntil {_day(grace_end)}, --restore-delivery {name} undoes this."
    )


def restore_input_batch(spark: SparkSession, settings: Settings, name: str) -> None:
    """Take in an input batch that was dropped or set aside. That is possible until its rows are deleted."""
    with _open_history(spark, settings) as (store, batches):
        input_batch = _find_input_batch(store, batches, name)
        with store.folder.editing_retention() as retention:
            retention.cancel_drop(input_batch.id)
    log.info(f"The next run uses the {input_batch.event_count:,} events of {name}.")


@contextmanager
def _open_history(spark: SparkSession, settings: Settings) -> Iterator[tuple[EventStore, list[Batch]]]:
    """Yield the writable store and its batches. A config without a history, or an empty one, is refused."""
    with open_event_store(spark, settings, StepTimer(spark)) as store:
        if store is None:
            raise InputError("Deliveries are kept in [history], and this config has none. Set history.path.")
        batches = store.folder.list_batches()
        if not batches:
            raise InputError(f"The history in {store.folder.home} is empty. Check history.path.")
        yield store, batches


def _stored_input_batches(store: EventStore, batches: list[Batch]) -> list[_StoredInputBatch]:
    """Return the id, the number of new events and the range of times of each input batch, oldest first."""
    by_id = {}
    # Events come second, so backup rows describe only an input batch that brought no new event.
    for table in (BACKUPS, EVENTS):
        rows = store.folder.read(batches, table)
        if rows is None:
            continue
        # The column `APPENDED` has the id of the row's input batch.
        totals = rows.groupBy(APPENDED).agg(F.count("*"), F.min(TIME), F.max(TIME))
        for input_batch_id, row_count, earliest_time, latest_time in totals.collect():
            event_count = row_count if table == EVENTS else 0
            by_id[input_batch_id] = _StoredInputBatch(input_batch_id, event_count, earliest_time, latest_time)
    return [by_id[input_batch_id] for input_batch_id in sorted(by_id)]


def _find_input_batch(store: EventStore, batches: list[Batch], name: str) -> _StoredInputBatch:
    """Return the input batch with this name, or raise an error that suggests the latest names."""
    by_name = {input_batch.name: input_batch for input_batch in _stored_input_batches(store, batches)}
    if name not in by_name:
        latest_names = list(by_name)[-_MAX_NAMES_SUGGESTED:]
        hint = suggestion(name, latest_names).replace("There are", "The latest are")
        raise InputError(f"The history has no delivery {name!r}. {hint} --list-deliveries shows all.")
    return by_name[name]


def _day(time: int) -> str:
    """Format a time in microseconds as its date in UTC."""
    return f"{to_datetime(time):%Y-%m-%d}"
