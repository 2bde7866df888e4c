"""The commands that list the history's deliveries, drop one, and restore it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from pyspark.sql import Row, SparkSession
from pyspark.sql import functions as F

from recs_core.columns import APPENDED, TIME
from recs_core.config.periods import to_datetime
from recs_core.config.settings import Settings
from recs_core.console import StepTimer, log
from recs_core.errors import InputError, suggestion
from recs_core.history.batches import EVENTS, REPEATED, Batches, notes_in
from recs_core.history.event_store import EventStore, delivery_name, open_event_store
from recs_core.history.retention import Retention


def list_deliveries(spark: SparkSession, settings: Settings) -> None:
    with _opened(spark, settings) as (store, batches):
        dropped, notes = Retention.read(store.folder.home).dropped, notes_in(batches)
        log.info(f"{'Delivery':<24}{'New events':>12}  {'From':<12}{'To':<12}Source")
        for delivery, row in _deliveries(store, batches).items():
            span = [
                f"{to_datetime(row[x]):%Y-%m-%d}" if settings.events.time else "" for x in ("first", "last")
            ]
            source = notes.get(delivery, {}).get("source") or ""
            fate = (
                f" (dropped; kept until {to_datetime(dropped[delivery]):%Y-%m-%d})"
                if delivery in dropped
                else ""
            )
            log.info(
                f"{delivery_name(delivery):<24}{row.events:>12,}  {span[0]:<12}{span[1]:<12}{source}{fate}"
            )


def drop_delivery(spark: SparkSession, settings: Settings, name: str) -> None:
    with _opened(spark, settings) as (store, batches):
        delivery, row = _named(store, batches, name)
        store.retain(lambda retention, due: replace(retention, dropped={delivery: due} | retention.dropped))
        due = Retention.read(store.folder.home).dropped[delivery]
    log.info(
        f"The next run leaves out the {row.events:,} events that {name} brought. If a later delivery had "
        "only some of them, those stay. If it had them all, it is taken to repeat the fault, and none stay.\n"
        "Take the bad ones out of the source too, or they are stored again. Published runs stay "
        f"as they are: see --rollback.\nUntil {to_datetime(due):%Y-%m-%d}, --restore-delivery {name} undoes this."
    )


def restore_delivery(spark: SparkSession, settings: Settings, name: str) -> None:
    with _opened(spark, settings) as (store, batches):
        delivery, row = _named(store, batches, name)
        store.retain(
            lambda x, _: replace(x, dropped={y: x.dropped[y] for y in x.dropped.keys() - {delivery}})
        )
    log.info(f"The next run uses the {row.events:,} events of {name}.")


@contextmanager
def _opened(spark: SparkSession, settings: Settings) -> Iterator[tuple[EventStore, Batches]]:
    if not settings.history:
        raise InputError("Deliveries are kept in [history], and this config has none. Set history.path.")
    with open_event_store(spark, settings, StepTimer(spark)) as store:
        assert store is not None
        if not (batches := store.folder.list()):
            raise InputError(f"The history in {store.folder.home} is empty. Check history.path.")
        yield store, batches


def _deliveries(store: EventStore, batches: Batches) -> dict[int, Row]:
    """Count each delivery's `events`, and find their `first` and `last` time. The oldest comes first."""
    found: dict[int, Row] = {}
    for table in (REPEATED, EVENTS):
        if rows := store.folder.read(batches, table):
            measures = {
                "events": F.count("*") * int(table == EVENTS),
                "first": F.min(TIME),
                "last": F.max(TIME),
            }
            by_delivery = rows.groupBy(APPENDED).agg(*(x.alias(name) for name, x in measures.items()))
            found |= {row[APPENDED]: row for row in by_delivery.collect()}
    return dict(sorted(found.items()))


def _named(store: EventStore, batches: Batches, name: str) -> tuple[int, Row]:
    by_name = {
        delivery_name(delivery): (delivery, row) for delivery, row in _deliveries(store, batches).items()
    }
    if name not in by_name:
        latest = suggestion(name, list(by_name)[-5:]).replace("There are", "The latest are")
        raise InputError(f"The history has no delivery {name!r}. {latest} --list-deliveries shows all.")
    return by_name[name]
