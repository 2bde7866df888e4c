"""Opening the tables that the settings name, or that a program hands over.

Every setting is tried on its table's columns and first rows, so that one start reports all the errors.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pyspark.sql import Column, DataFrame, SparkSession

from recs_core.columns import ITEM, PRICE, PUBLISHED, SIGNAL, USER
from recs_core.config.periods import Period
from recs_core.config.settings import Settings
from recs_core.config.sources import EntitySettings, ItemSettings, Source, UserSettings
from recs_core.errors import ErrorCollector, InputError, Remedy
from recs_core.history.event_store import recall_from_history
from recs_core.inputs.entities import EntityTable, check_entities
from recs_core.inputs.event_log import EventLog, parse_log
from recs_core.inputs.features import number_column
from recs_core.inputs.id_tables import id_column_name, require_dataframe
from recs_core.inputs.ids import id_column
from recs_core.inputs.item_times import parse_published, with_run_time
from recs_core.inputs.rejects import Check
from recs_core.inputs.sources import apply_sql_and_where, open_table
from recs_core.inputs.table import Table
from recs_core.rules.registry import rule_columns
from recs_core.spark.session import reading_options


@dataclass(frozen=True)
class Inputs:
    """The tables that ingest reads. They are opened and their settings are checked, but they are not read."""

    events: EventLog
    users: EntityTable | None
    items: EntityTable | None
    blocked_pairs: Table | None  # `output.exclude`

    def require_unchanged_files(self) -> None:
        """Raise if a CSV or JSON file has changed since it was opened, as one that is being written does."""
        entity_tables = [entities.table for entities in (self.users, self.items) if entities]
        for table in (self.events.table, *entity_tables, self.blocked_pairs):
            if table and table.files:
                table.files.require_unchanged()


def open_inputs(spark: SparkSession, settings: Settings, period: Period | None) -> Inputs:
    """Open the tables at the settings' paths."""
    sources = {
        "events": settings.events,
        "users": settings.users,
        "items": settings.items,
        "output.exclude": settings.output.exclude,
    }
    return _open_all(spark, settings, period, sources, frames={})


def given_inputs(
    events: DataFrame,
    users: DataFrame | None,
    items: DataFrame | None,
    exclude: DataFrame | None,
    settings: Settings,
    period: Period | None,
) -> Inputs:
    """Take DataFrames in place of the settings' paths. Without `exclude`, `output.exclude` is read."""
    if settings.users and users is None:
        raise InputError("The settings describe [users], so pass that table too: users=….")
    if settings.items and items is None:
        raise InputError("The settings describe [items], so pass that table too: items=….")
    sources: dict[str, Source | None] = {"events": settings.events}
    if users is not None:
        sources["users"] = settings.users or UserSettings()
    if items is not None:
        sources["items"] = settings.items or ItemSettings()
    if exclude is not None:
        # A source's key names the table in messages: the argument `exclude`, or the setting `output.exclude`.
        sources["exclude"] = Source()
    else:
        sources["output.exclude"] = settings.output.exclude
    frames = {"events": events, "users": users, "items": items, "exclude": exclude}
    return _open_all(events.sparkSession, settings, period, sources, frames)


def _open_all(
    spark: SparkSession,
    settings: Settings,
    period: Period | None,
    sources: Mapping[str, Source | None],
    frames: Mapping[str, DataFrame | None],
) -> Inputs:
    """Open each section's source, or take its frame, and raise the errors of all the sections together.

    Both mappings go by the name of a config section, such as "events". A source is the section's settings,
    and a frame is a DataFrame that a program gave in place of the section's path.
    """
    errors = ErrorCollector()

    def open_section(section: str, prepare: Callable[[Table, Settings], Any]) -> Any:
        """Open one section's table, apply its `sql` and `where`, and return what `prepare` makes of it.

        Return None for a section that is not set, or whose error has been collected.
        """
        source = sources.get(section)
        if source is None:
            return None
        with errors.collecting():
            if frames.get(section) is None:
                table = _open_table(spark, section, source, settings, period, errors)
            else:
                frame = require_dataframe(section, frames[section])
                table = apply_sql_and_where(Table(section, frame, source, errors=errors), period)
            return prepare(table, settings)
        return None

    with errors, reading_options(spark, settings.period.timezone):
        return Inputs(
            events=open_section("events", lambda table, settings: parse_log(table, settings, period)),
            users=open_section("users", _entity_table),
            items=open_section("items", _entity_table),
            blocked_pairs=open_section("exclude" if "exclude" in sources else "output.exclude", _pair_table),
        )


def _open_table(
    spark: SparkSession,
    section: str,
    source: Source,
    settings: Settings,
    period: Period | None,
    errors: ErrorCollector,
) -> Table:
    """Open a section's table, with what the other settings and the history say of it."""
    if section == "events":
        return open_table(spark, section, source, period, errors, recall=recall_from_history(spark, settings))
    return open_table(spark, section, source, period, errors, id_names=settings.events.id_names)


def _pair_table(table: Table, settings: Settings) -> Table:
    """Check that a table of blocked pairs has a user column and an item column."""
    # Each call raises an error unless the table has the column, under the events' name for it or under ours.
    id_column_name(table, [settings.events.user, USER])
    id_column_name(table, [settings.events.item, ITEM])
    return replace(table, errors=None)  # From here on, an error is raised at once.


def _entity_table(table: Table, settings: Settings) -> EntityTable:
    """Check the users or the items table, and pick its ids and the columns that later steps need.

    Those are the rules' columns, and for items the price, the time of publishing and the ranker's signals.
    The result's `checks` are conditions under which a row is rejected. Bad settings go to `table.errors`,
    which the caller raises together with those of the other tables.
    """
    table = table.catching_failures()  # Reading the table lists the rows that its SQL fails on.
    section = table.section
    if section == "items" and settings.events.time:
        table = with_run_time(table, 0)  # Ingest sets the true time, once it has read the events.
    assert isinstance(table.source, EntitySettings)
    id_setting = table.source.id
    name_in_events = settings.events.user if section == "users" else settings.events.item
    # The id setting has its default, yet the table names its ids as the events do: advise that name.
    if id_setting in (USER, ITEM) and not table.has(id_setting) and table.has(name_in_events):
        remedy = Remedy(f"{section}.id", name_in_events)
        table.report_error(id_setting, f"[{section}] has no column {id_setting!r}. Set {remedy}.", [remedy])
    ids = id_column(table, "id", id_setting)
    columns = rule_columns(table, settings)
    checks: list[Check] = []
    if section == "items":
        numbers, checks = _item_numbers(table, settings)
        columns |= numbers
        if settings.items and settings.items.published:
            table, columns[PUBLISHED], check = parse_published(table, settings.items.published)
            checks.append(check)
    check_entities(EntityTable(table, ids, columns, checks))
    # Without `errors` to gather them, any later error is raised at once.
    return EntityTable(replace(table, errors=None), ids, columns, checks)


def _item_numbers(table: Table, settings: Settings) -> tuple[dict[str, Column], list[Check]]:
    """Pick `ranker.signals` and `items.price` as numbers, with their cells' checks."""
    columns = {}
    checks = []
    for number, sql in enumerate(settings.ranker.signals):
        # The section is changed so that an error names the setting `ranker.signals`.
        column, column_checks = number_column(replace(table, section="ranker"), "signals", sql)
        columns[f"{SIGNAL}{number}"] = column
        checks += column_checks
    if settings.items and settings.items.price:
        column, column_checks = number_column(table, "price", settings.items.price)
        columns[PRICE] = column
        # Sums of money would be wrong without these prices, so they count toward `events.max_rejected`.
        checks += [replace(check, is_minor=False) for check in column_checks]
    return columns, checks
