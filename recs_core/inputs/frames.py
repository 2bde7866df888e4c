"""A job's tables, opened from the settings or handed over as DataFrames. Nothing is read yet."""

from dataclasses import dataclass, replace

from pyspark.sql import DataFrame, SparkSession

from recs_core.console import Steps
from recs_core.errors import InputError
from recs_core.inputs.asked import spark_frame
from recs_core.inputs.forgetting import forgotten_users, without
from recs_core.inputs.history import History
from recs_core.inputs.ids import id_column
from recs_core.inputs.log import Log, parse_log
from recs_core.inputs.sources import as_table, open_table
from recs_core.inputs.table import Table
from recs_core.periods import ALL, Period, parse_periods
from recs_core.settings import EntitySettings, ItemSettings, Settings, UserSettings
from recs_core.spark.session import reading_options


@dataclass(frozen=True)
class Frames:
    events: Log
    users: Table | None
    items: Table | None
    blocked: Table | None


def requested_periods(text: str | None, settings: Settings) -> list[Period | None]:
    if text is None or settings.events.time:
        return [None] if text is None else [*parse_periods(text, settings.period)]
    if text != ALL.label:
        raise InputError(f"Period {text} needs events.time. Without it, the log is one period, 'all'.")
    return [ALL]


def requested_period(text: str | None, settings: Settings) -> Period | None:
    if text and ".." in text:
        raise InputError(f"Give one period here, not the range {text}. Only a model's job takes a range.")
    return requested_periods(text, settings)[0]


def open_log(
    spark: SparkSession, settings: Settings, period: Period | None, history: History | None = None
) -> Log:
    """With `[history]`, the store and the source together. Only a writable `history` is appended to."""
    with reading_options(spark, settings.period.timezone):
        log = parse_log(open_table(spark, "events", settings.events, period), settings, period)
        return (history or History(spark, settings, Steps(spark))).joined(log) if settings.history else log


def open_frames(
    spark: SparkSession, settings: Settings, period: Period | None, history: History | None = None
) -> Frames:
    with reading_options(spark, settings.period.timezone):
        users = open_table(spark, "users", settings.users, period) if settings.users else None
        items = open_table(spark, "items", settings.items, period) if settings.items else None
        blocked = _blocked(spark, settings, period)
        return Frames(
            open_log(spark, settings, period, history), _remembered(users, settings), items, blocked
        )


def given_frames(
    events: DataFrame,
    users: DataFrame | None,
    items: DataFrame | None,
    exclude: DataFrame | None,
    settings: Settings,
    label: str | None,
) -> Frames:
    period = requested_period(label, settings)

    def listing(section: str, frame: DataFrame | None, usual: EntitySettings) -> Table | None:
        source = getattr(settings, section)
        if frame is None and source:
            raise InputError(f"The settings describe [{section}], so pass that table too: {section}=….")
        return (
            None if frame is None else as_table(section, spark_frame(section, frame), source or usual, period)
        )

    with reading_options(spark_frame("events", events).sparkSession, settings.period.timezone):
        return Frames(
            parse_log(as_table("events", events, settings.events, period), settings, period),
            _remembered(listing("users", users, UserSettings()), settings),
            listing("items", items, ItemSettings()),
            _blocked(events.sparkSession, settings, period)
            if exclude is None
            else Table("exclude", spark_frame("exclude", exclude)),
        )


def _blocked(spark: SparkSession, settings: Settings, period: Period | None) -> Table | None:
    source = settings.output.exclude
    return open_table(spark, "output.exclude", source, period) if source else None


def _remembered(users: Table | None, settings: Settings) -> Table | None:
    if users is None or not settings.events.forget:
        return users
    assert isinstance(users.source, UserSettings)
    rows = users.frame.withColumn("_id", id_column(users, "id", users.source.id))
    return replace(
        users, frame=without(rows, "_id", forgotten_users(rows.sparkSession, settings)).drop("_id")
    )
