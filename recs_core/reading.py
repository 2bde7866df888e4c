"""The pipeline's first step: opening the tables that the settings name, or that a program hands over.

Every setting is tried on its table's columns and first rows, and all their faults are reported together.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from recs_core.columns import ITEM, PRICE, SIGNAL, USER
from recs_core.config import Config, EntitySettings, Period, Source, requested_period
from recs_core.config.settings import ItemSettings, UserSettings
from recs_core.console import Steps
from recs_core.data import EventLog, Table, forgotten_users, open_table, parse_log, spark_frame, without
from recs_core.data.entities import Listing, check_entities
from recs_core.data.features import number_column
from recs_core.data.id_tables import id_name
from recs_core.data.ids import id_column
from recs_core.data.sources import narrowed
from recs_core.data.table import OURS
from recs_core.engine import reading_options
from recs_core.errors import Faults, InputError
from recs_core.rules.rule import rule_columns, rules_of
from recs_core.store.event_store import EventStore

_ID = f"{OURS}id"


@dataclass(frozen=True)
class Inputs:
    """The tables that a fit reads, opened but not yet read."""

    events: EventLog
    users: Listing | None
    items: Listing | None
    barred_pairs: list[Table]
    earlier_lists: Callable[[Period], list[DataFrame]] = lambda _: []  # Whose pairs are barred in a period.

    def with_history(self, store: EventStore | None) -> "Inputs":
        if store is None:
            return self
        with reading_options(store.spark, store.settings.period.timezone):
            return replace(self, events=store.joined(self.events))


def open_log(spark: SparkSession, settings: Config, period: Period | None) -> EventLog:
    """Open the events of the source and of the history, which is not written to."""
    with reading_options(spark, settings.period.timezone):
        events = parse_log(open_table(spark, "events", settings.events, period), settings, period)
        return EventStore(spark, settings, Steps(spark)).joined(events) if settings.history else events


def open_inputs(spark: SparkSession, settings: Config, period: Period | None) -> Inputs:
    """Open all tables, and the history, which is not written to."""
    with Faults() as faults:
        inputs = open_tables(spark, settings, period, faults)
    return inputs.with_history(EventStore(spark, settings, Steps(spark)) if settings.history else None)


def open_tables(spark: SparkSession, settings: Config, period: Period | None, faults: Faults) -> Inputs:
    """Open the settings' tables. They are fit for use only if nothing was added to `faults`."""
    sources = {name: source for name in ("events", "users", "items") if (source := settings.value(name))}
    sources |= _barred_pairs(settings)
    return _inputs(
        spark,
        lambda key: open_table(spark, key, sources[key], period, faults),
        [*sources],
        settings,
        period,
        faults,
    )


def given_inputs(
    events: DataFrame,
    users: DataFrame | None,
    items: DataFrame | None,
    exclude: DataFrame | None,
    settings: Config,
    label: str | None,
) -> Inputs:
    """Take DataFrames in place of the settings' paths."""
    spark, period = events.sparkSession, requested_period(label, settings)
    frames = {"events": events, "users": users, "items": items, "exclude": exclude}
    sources = {"users": UserSettings(), "items": ItemSettings(), "exclude": Source()}
    sources |= {name: source for name in ("events", "users", "items") if (source := settings.value(name))}
    stored = _barred_pairs(settings if exclude is None else settings.changed({"output.exclude": None}))
    for section in ("users", "items"):
        if frames[section] is None and settings.value(section):
            raise InputError(f"The settings describe [{section}], so pass that table too: {section}=….")

    def opened(key: str) -> Table:
        if key in stored:
            return open_table(spark, key, stored[key], period, faults)
        return narrowed(Table(key, spark_frame(key, frames[key]), sources[key], faults=faults), period)

    with Faults() as faults:
        keys = [*(key for key, frame in frames.items() if frame is not None), *stored]
        return _inputs(spark, opened, keys, settings, period, faults)


def _inputs(
    spark: SparkSession,
    opened: Callable[[str], Table],
    keys: list[str],
    settings: Config,
    period: Period | None,
    faults: Faults,
) -> Inputs:
    found: dict[str, Any] = dict.fromkeys(keys)
    with reading_options(spark, settings.period.timezone):
        for key in keys:
            with faults.noted():
                if key == "events":
                    found[key] = parse_log(opened(key), settings, period)
                elif key in ("users", "items"):
                    found[key] = _listing(opened(key), settings)
                else:
                    found[key] = _pairs(opened(key), settings)
    return Inputs(found.pop("events"), found.pop("users", None), found.pop("items", None), [*found.values()])


def _barred_pairs(settings: Config) -> dict[str, Source]:
    return {key: source for rule in rules_of(settings) for key, source in rule.barred_pairs().items()}


def _pairs(table: Table, settings: Config) -> Table:
    id_name(table, USER, settings.events.user)
    id_name(table, ITEM, settings.events.item)
    return replace(table, faults=None)


def _listing(table: Table, settings: Config) -> Listing:
    assert isinstance(table.source, EntitySettings)
    key, in_events = table.source.id, settings.value(f"events.{table.section.removesuffix('s')}")
    if key in (USER, ITEM) and not table.has(key) and table.has(in_events):
        table.fault(key, f"[{table.section}] has no column {key!r}. Set {table.section}.id = {in_events!r}.")
    ids, carried, checks = id_column(table, "id", table.source.id), rule_columns(table, settings), []
    for number, name in enumerate(settings.ranker.signals if table.section == "items" else []):
        carried[f"{SIGNAL}{number}"], own = number_column(replace(table, section="ranker"), "signals", name)
        checks += own
    if table.section == "items" and (price := settings.value("items.price")):
        carried[PRICE], own = number_column(table, "price", price)
        checks += own
    check_entities(Listing(table, ids, carried, checks))
    rows = table.frame
    if table.section == "users" and (forgotten := forgotten_users(rows.sparkSession, settings)):
        rows = without(rows.withColumn(_ID, ids), _ID, forgotten).drop(_ID)
    return Listing(replace(table, frame=rows, faults=None), ids, carried, checks)
