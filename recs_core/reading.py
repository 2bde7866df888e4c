"""The pipeline's first step: opening the tables that the settings name, or that a program hands over."""

from dataclasses import dataclass, replace

from pyspark.sql import DataFrame, SparkSession

from recs_core.config import Config, EntitySettings, Period, requested_period
from recs_core.config.settings import ItemSettings, UserSettings
from recs_core.console import Steps
from recs_core.data import EventLog, Table, forgotten_users, open_table, parse_log, spark_frame, without
from recs_core.data.ids import id_column
from recs_core.data.sources import as_table
from recs_core.engine import reading_options
from recs_core.errors import InputError
from recs_core.rules.rule import rules_of
from recs_core.store.event_store import EventStore


@dataclass(frozen=True)
class Inputs:
    """The tables that a fit reads, opened but not yet read."""

    events: EventLog
    users: Table | None
    items: Table | None
    barred_pairs: list[Table]


def open_log(
    spark: SparkSession, settings: Config, period: Period | None, store: EventStore | None = None
) -> EventLog:
    """Open the source, and with `[history]` the event store too. Only a given `store` is appended to."""
    with reading_options(spark, settings.period.timezone):
        events = parse_log(open_table(spark, "events", settings.events, period), settings, period)
        return (
            (store or EventStore(spark, settings, Steps(spark))).joined(events)
            if settings.history
            else events
        )


def open_inputs(
    spark: SparkSession, settings: Config, period: Period | None, store: EventStore | None = None
) -> Inputs:
    with reading_options(spark, settings.period.timezone):
        users = open_table(spark, "users", settings.users, period) if settings.users else None
        items = open_table(spark, "items", settings.items, period) if settings.items else None
        barred = _barred_pairs(spark, settings, period)
        return Inputs(open_log(spark, settings, period, store), _remembered(users, settings), items, barred)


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

    def listing(section: str, frame: DataFrame | None, usual: EntitySettings) -> Table | None:
        source = settings.value(section)
        if frame is None and source:
            raise InputError(f"The settings describe [{section}], so pass that table too: {section}=….")
        return (
            None if frame is None else as_table(section, spark_frame(section, frame), source or usual, period)
        )

    given = [] if exclude is None else [Table("exclude", spark_frame("exclude", exclude))]
    with reading_options(spark, settings.period.timezone):
        return Inputs(
            parse_log(as_table("events", events, settings.events, period), settings, period),
            _remembered(listing("users", users, UserSettings()), settings),
            listing("items", items, ItemSettings()),
            given
            + _barred_pairs(spark, settings.changed({"output.exclude": None}) if given else settings, period),
        )


def _barred_pairs(spark: SparkSession, settings: Config, period: Period | None) -> list[Table]:
    sources = [source for rule in rules_of(settings) for source in rule.barred_pairs().items()]
    return [open_table(spark, key, source, period) for key, source in sources]


def _remembered(users: Table | None, settings: Config) -> Table | None:
    """Leave the forgotten users out of their table."""
    if users is None or not settings.events.forget:
        return users
    assert isinstance(users.source, UserSettings)
    rows = users.frame.withColumn("_id", id_column(users, "id", users.source.id))
    return replace(
        users, frame=without(rows, "_id", forgotten_users(rows.sparkSession, settings)).drop("_id")
    )
