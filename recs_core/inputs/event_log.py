"""The rows of an event log under our column names, each usable or with the reason why it is rejected."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import BooleanType, NumericType, StringType

from recs_core.columns import (
    BASKET,
    CONTEXT,
    COPIES,
    DELIVERED,
    ID,
    IS_TARGET,
    ITEM,
    KIND,
    REASON,
    SEEN,
    TIME,
    USER,
    WEIGHT,
)
from recs_core.config.periods import ALL, DAY, Period
from recs_core.config.settings import Settings
from recs_core.config.sources import EventSettings
from recs_core.errors import Advice
from recs_core.guard.calendar import DailyCounts
from recs_core.inputs import rejects
from recs_core.inputs.conventions import Conventions
from recs_core.inputs.forgetting import forgotten_users
from recs_core.inputs.id_sets import IdSet
from recs_core.inputs.ids import event_ids
from recs_core.inputs.json_schemas import used_keys
from recs_core.inputs.malformed_rows import malformed_row_checks
from recs_core.inputs.read_failures import as_input_errors
from recs_core.inputs.rejects import ROW_DETAILS, Check
from recs_core.inputs.row_counts import RowCounts
from recs_core.inputs.table import INTERNAL_PREFIX, ORIGIN, Table, try_cast, value_text
from recs_core.inputs.time_formats import RAW_TIME
from recs_core.inputs.times import parse_time
from recs_core.inputs.versions import Versions

_OUTLIER_TIME = "time far after the log"  # A reason for rejection.
_MAX_WEIGHT = 1e15  # Sums of such weights still fit a float32.
_RAW_WEIGHT = f"{INTERNAL_PREFIX}weight"  # The value of `events.weight`, before its cast to a number.


class InputSummary(NamedTuple):
    """What one pass over an input batch finds."""

    by_day: DailyCounts  # Of the usable rows.
    first: int  # The earliest time of a usable row, or 0 if there is none.
    fingerprint: str  # A hash of the usable rows, in any order.
    row_counts: RowCounts

    @property
    def rows(self) -> int:
        """The number of usable rows."""
        return self.by_day.total()


@dataclass(frozen=True)
class EventLog:
    """A log's rows, with the checks that have yet to be enforced on them."""

    table: Table  # What the rows were parsed from.
    # The columns are user, item, time, weight, copies, reason and `ROW_DETAILS`. Depending on the settings,
    # there are also id, delivered, basket, kind, seen, `IS_TARGET` and the contexts. A history's have
    # appended.
    rows: DataFrame
    checks: list[Check]  # Empty once they have been enforced.
    period: Period | None  # The period that the caller asked for.
    users: DataFrame  # The user of each row, before any user is left out.
    lacks_some_ids: bool = False  # Whether the rows of some users or items have been left out.
    versions: Versions | None = None  # With `events.id`: the rows before any corrected another.
    row_counts: RowCounts | None = None  # The input batch's counts, if `rows` come from the history.
    conventions: Conventions = Conventions()  # noqa: RUF009  It is a tuple.

    @property
    def section(self) -> str:
        return self.table.section

    @property
    def usable(self) -> DataFrame:
        """The rows that pass every check, with only the events' own columns."""
        return self.rows.where(F.col(REASON).isNull()).drop(REASON, ROW_DETAILS, COPIES)

    def where(self, condition: Column) -> "EventLog":
        return replace(self, rows=self.rows.where(condition))

    def without(self, ids: IdSet) -> "EventLog":
        """Leave out all rows of these users or items, the rejected ones too."""
        return replace(self, rows=ids.remove_from(self.rows), lacks_some_ids=True) if ids else self

    def rejecting_outliers(self, first_outlier_time: int) -> "EventLog":
        """Reject the events from this time on: a few that lie far after all others, as by a mistyped year."""
        is_outlier = F.col(REASON).isNull() & (F.col(TIME) >= first_outlier_time)
        reason = F.when(is_outlier, _OUTLIER_TIME).otherwise(F.col(REASON))
        return replace(self, rows=self.rows.withColumn(REASON, reason))

    def rejecting(self, check: Check) -> "EventLog":
        """Reject the usable rows that fail a further check, which is on the columns of `rows`."""
        reason = F.coalesce(REASON, F.when(check.fails, check.reason))
        return replace(self, rows=self.rows.withColumn(REASON, reason), checks=[*self.checks, check])

    def check_event_ids(self, settings: EventSettings) -> None:
        """Refuse an `events.id` that many different events share. That takes a pass over the log."""
        if self.versions:
            self.versions.refuse_shared_ids(settings)

    def validate(self, max_rejected: float) -> InputSummary:
        """Check an input batch in one pass, and raise an `InputError` if its rejected rows must stop the job.

        `max_rejected` is the share of rows that may be unusable. Returns the usable rows' counts, earliest
        time and fingerprint, which is a hash by which the history knows an input batch that it has had
        before.
        """
        # DELIVERED is the file's time, and the same events in a newer file must get the same fingerprint.
        row_hash = F.hash(*(name for name in self.usable.columns if name != DELIVERED))
        # The usable rows are those with no reason for rejection.
        usable_day = F.when(F.col(REASON).isNull(), F.floor(F.col(TIME) / DAY))
        with as_input_errors(self.section):
            totals = self.rows.groupBy(REASON, usable_day.alias("day")).agg(
                F.count("*").alias("rows"),
                F.sum(COPIES).alias(COPIES),
                F.min(TIME).alias("first_time"),
                F.sum(row_hash).alias("hash_sum"),
            )
            groups = totals.collect()
        days = [group for group in groups if group[REASON] is None]
        by_day = DailyCounts({day["day"]: day["rows"] for day in days})
        rejected_counts = dict(sorted((group[REASON], group["rows"]) for group in groups if group[REASON]))
        rejected = sum(rejected_counts.values())

        row_count = by_day.total() + rejected
        rejects.enforce(self.checks, rejected_counts, row_count, max_rejected, self.section, self.rows)
        # COPIES is how many source rows had an event's id, so this count includes the corrected rows.
        kept = sum(day[COPIES] for day in days)
        return InputSummary(
            by_day=by_day,
            first=min((day["first_time"] for day in days), default=0),
            fingerprint=f"{by_day.total()}:{sum(day['hash_sum'] for day in days)}",
            # The number of distinct events is not known until the history has removed the duplicates.
            row_counts=self.counted(checked=kept + rejected, kept=kept, rejected=rejected, events=0),
        )

    def counted(self, checked: int, kept: int, rejected: int, events: int) -> RowCounts:
        """Return these counts of the log's rows, with the frames that must be counted for the rest."""
        is_filtered = self.lacks_some_ids or self.table.unfiltered is not None
        unfiltered = self.table.source_rows if is_filtered else None
        after_sql = self.table.frame if self.lacks_some_ids else None
        return RowCounts(unfiltered, checked, kept, rejected, events, after_sql)

    def with_usable_rows(self, usable: DataFrame, period: Period | None, row_counts: RowCounts) -> "EventLog":
        """Return a log of other `usable` events, such as the history's, plus this log's rejected rows.

        This log must have passed `validate`, since the result has no checks.
        """
        # If nothing was rejected, the constant lets Spark skip reading this log's source.
        rejected = self.rows.where(F.col(REASON).isNotNull() & F.lit(row_counts.rejected > 0))
        # A rejected row keeps its ids, by which it is left out along with its user or its item.
        ids = [
            F.expr(f"try_cast({role} AS {usable.schema[role].dataType.simpleString()})").alias(role)
            for role in (USER, ITEM)
        ]
        rejected = rejected.select(*ids, REASON, ROW_DETAILS)
        # COPIES is how many rows of the source an event stands for.
        rows = usable.withColumn(COPIES, F.lit(1)).unionByName(rejected, allowMissingColumns=True)
        return replace(self, rows=rows, checks=[], period=period, versions=None, row_counts=row_counts)


def parse_log(table: Table, settings: Settings, period: Period | None) -> EventLog:
    """Turn the user's events table into an `EventLog`. Only the first rows are read, to try the settings.

    With `events.id`, a later row replaces or cancels an earlier one of the same id. The users that
    `events.forget` lists are left out. `period` is only recorded in the log, and filters nothing here.
    """
    with as_input_errors(table.section):
        rows, checks, time_format = _parse_rows(table.catching_failures(), settings)
    versions = Versions.of(rows, table, settings.events) if settings.events.id else None
    log = EventLog(
        table=table,
        rows=versions.current_rows() if versions else rows,
        checks=checks,
        period=period,
        users=rows.select(USER),
        versions=versions,
        conventions=_conventions(table, time_format if settings.events.time_format is None else None),
    )
    return log.without(forgotten_users(rows.sparkSession, settings))


def _conventions(table: Table, found_time_format: str | None) -> Conventions:
    """Return what a history should remember of how the events table is written."""
    is_json = table.is_text and not table.separator
    if not is_json:
        return Conventions(found_time_format)
    return Conventions(found_time_format, used_keys(table.source_rows.schema, table.source).jsonValue())


def _parse_rows(table: Table, all_settings: Settings) -> tuple[DataFrame, list[Check], str | None]:
    """Return the events table's rows under our column names, their checks, and their times' format.

    A row's `REASON` names the first check that it fails, and is null if it is usable.
    """
    settings = all_settings.events
    ranker_where = all_settings.ranker.where
    ids, id_checks = event_ids(table, settings)
    raw_time = table.column(setting="time", sql=settings.time) if settings.time else F.lit(None)
    raw_weight = _raw_weight(table, settings)
    optional_columns = _optional_columns(table, settings, ranker_where)
    if settings.id:
        # The row's file and position, which say which of two rows with one event id came later.
        optional_columns[ORIGIN] = table.origin
        optional_columns[ID] = ids[ID].cast("string")

    # The raw values become named columns, since `try_cast` takes only a name.
    raw_columns = {
        RAW_TIME: F.when(~table.malformed, raw_time),
        _RAW_WEIGHT: F.when(~table.malformed, raw_weight),
    }
    table = replace(table, frame=table.frame.withColumns(raw_columns))
    if settings.time:
        table, time, time_checks, time_format = parse_time(table, settings, all_settings.period.timezone)
    else:
        # A log without times is a single period, and all its events are at that period's start.
        time = F.lit(ALL.start).cast("long")
        time_checks = []
        time_format = None
    weight, weight_checks = _parse_weight(table)

    sql_fails = table.filter_failed | table.any_sql_fails
    sql_check = Check(rejects.SQL_FAILS, sql_fails, rejects.sql_failure_advice(table))
    checks = [*malformed_row_checks(table), sql_check, *id_checks, *time_checks, *weight_checks]
    # Reports a bad setting that the first rows show, before a pass over the whole log.
    rejects.check_first_rows(table, checks)
    rows = table.frame.select(
        ids[USER].alias(USER),
        ids[ITEM].alias(ITEM),
        time.alias(TIME),
        weight.alias(WEIGHT),
        *(column.alias(name) for name, column in optional_columns.items()),
        F.lit(1).cast("long").alias(COPIES),  # How many source rows this row stands for.
        rejects.first_reason(checks).alias(REASON),
        rejects.row_details(table),
    )
    return rows, checks, time_format


def _raw_weight(table: Table, settings: EventSettings) -> Column:
    """Return the column of `events.weight`, which may still be text, or 1 without that setting."""
    if not settings.weight:
        return F.lit(1)
    weight = table.as_plain_number(table.column(setting="weight", sql=settings.weight))
    if not isinstance(table.type_of(weight), NumericType | StringType | BooleanType):
        return table.report_error("weight", f"events.weight = {settings.weight!r} must be a number.")
    return weight


def _parse_weight(table: Table) -> tuple[Column, list[Check]]:
    """Return the events' weights as doubles, and the checks that they must pass.

    The table's column `_RAW_WEIGHT` has the values of `events.weight`, which may be text.
    """
    weight = try_cast(_RAW_WEIGHT, "double")
    is_unusable = weight.isNull() | (F.abs(weight) > _MAX_WEIGHT)  # To Spark, NaN is above every number.
    advice = Advice('events.weight must be a finite number. It takes SQL, such as "coalesce(rating, 1)".')
    return weight, [
        rejects.decimal_comma_check(table, F.col(_RAW_WEIGHT).cast("string")),
        Check("unusable weight", is_unusable, advice),
    ]


def _optional_columns(table: Table, settings: EventSettings, ranker_where: str | None) -> dict[str, Column]:
    """Return the events' columns that exist only if a setting asks for them, by our names.

    Those are each context as text, a hash of the order's id (`BASKET`), the event's `KIND` in lower case,
    whether it makes its item count as seen (`SEEN`), and whether it may be a label for the ranker
    (`IS_TARGET`).
    """
    columns = {}
    for index, sql in enumerate(settings.named_contexts.values()):
        columns[f"{CONTEXT}{index}"] = value_text(table.column(setting="context", sql=sql))
    if settings.basket:
        basket = value_text(table.column(setting="basket", sql=settings.basket))
        # `missing_ids` are texts such as "NA", which stand for no order.
        columns[BASKET] = F.when(~basket.isin(settings.missing_ids), F.xxhash64(basket))
    if settings.kind:
        columns[KIND] = F.lower(value_text(table.column(setting="kind", sql=settings.kind)))
    if settings.seen:
        columns[SEEN] = table.condition(setting="seen", sql=settings.seen)
    if ranker_where:
        # Under this section's name, an error names the setting as `ranker.where`.
        columns[IS_TARGET] = replace(table, section="ranker").condition("where", ranker_where)
    # The user's SQL could fail on the cells of a malformed row.
    return {name: F.when(~table.malformed, column) for name, column in columns.items()}
