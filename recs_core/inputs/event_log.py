"""The rows of an event log under our column names, each usable or with the reason why it is rejected."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from pyspark.sql import Column, DataFrame, Row, Window
from pyspark.sql import functions as F
from pyspark.sql.types import BooleanType, NumericType, StringType

from recs_core.columns import (
    BASKET,
    BRIEF_ROW,
    CONTEXT,
    COPIES,
    DELIVERED,
    ID,
    IS_TARGET,
    ITEM,
    REASON,
    ROW,
    SEEN,
    TIME,
    USER,
    WEIGHT,
)
from recs_core.config.periods import ALL, Period
from recs_core.config.settings import Settings
from recs_core.config.sources import EventSettings
from recs_core.errors import Advice
from recs_core.inputs import rejects
from recs_core.inputs.forgetting import ForgottenUsers
from recs_core.inputs.ids import event_ids
from recs_core.inputs.malformed_rows import malformed_row_checks
from recs_core.inputs.read_failures import as_input_errors
from recs_core.inputs.rejects import Check
from recs_core.inputs.row_counts import RowCounts
from recs_core.inputs.table import INTERNAL_PREFIX, ORIGIN, Table, try_cast, value_text
from recs_core.inputs.times import RAW_TIME, parse_time

_MAX_WEIGHT = 1e15  # Sums of such weights still fit a float32.
_RAW_WEIGHT = f"{INTERNAL_PREFIX}weight"  # The value of `events.weight`, before its cast to a number.


class InputSummary(NamedTuple):
    """What one pass over an input batch finds."""

    rows: int  # The number of usable rows.
    first: int  # The earliest time of a usable row, or 0 if there is none.
    fingerprint: str  # A hash of the usable rows, in any order.
    row_counts: RowCounts


@dataclass(frozen=True)
class EventLog:
    """A log's rows, with the checks that have yet to be enforced on them."""

    section: str
    # The columns are user, item, time, weight, copies, reason and row. Depending on the settings, there are
    # also id, delivered, basket, seen, `IS_TARGET` and the contexts.
    rows: DataFrame
    checks: list[Check]  # Empty once they have been enforced.
    period: Period | None  # The period that the caller asked for.
    unfiltered: DataFrame | None = (
        None  # The source, if a filter may have kept some of its rows out of `rows`.
    )
    row_counts: RowCounts | None = None  # The input batch's counts, if `rows` come from the history.

    @property
    def usable(self) -> DataFrame:
        """The rows that pass every check, with only the events' own columns."""
        return self.rows.where(F.col(REASON).isNull()).drop(REASON, ROW, BRIEF_ROW, COPIES)

    def where(self, condition: Column) -> "EventLog":
        return replace(self, rows=self.rows.where(condition))

    def validate(self, max_rejected: float) -> InputSummary:
        """Check an input batch in one pass, and raise an `InputError` if its rejected rows must stop the job.

        `max_rejected` is the share of rows that may be unusable. Returns the usable rows' count, earliest
        time and fingerprint, which is a hash by which the history knows an input batch that it has had
        before.
        """
        # DELIVERED is the file's time, and the same events in a newer file must get the same fingerprint.
        row_hash = F.hash(*(name for name in self.usable.columns if name != DELIVERED))
        with as_input_errors(self.section):
            totals = self.rows.groupBy(REASON).agg(
                F.count("*").alias("rows"),
                F.sum(COPIES).alias(COPIES),
                F.min(TIME).alias("first_time"),
                F.sum(row_hash).alias("hash_sum"),
            )
            totals_by_reason = {row[REASON]: row for row in totals.collect()}
        # The usable rows are those with no reason for rejection.
        usable = totals_by_reason.pop(None, Row(rows=0, copies=0, first_time=0, hash_sum=0))
        rejected_counts = {reason: row["rows"] for reason, row in sorted(totals_by_reason.items())}
        rejected = sum(rejected_counts.values())

        row_count = usable["rows"] + rejected
        rejects.enforce(self.checks, rejected_counts, row_count, max_rejected, self.section, self.rows)
        # COPIES is how many source rows had an event's id, so this count includes the corrected rows.
        kept = usable[COPIES]
        return InputSummary(
            rows=usable["rows"],
            first=usable["first_time"],
            fingerprint=f"{usable['rows']}:{usable['hash_sum']}",
            # The number of distinct events is not known until the history has removed the duplicates.
            row_counts=RowCounts(
                self.unfiltered, checked=kept + rejected, kept=kept, rejected=rejected, events=0
            ),
        )

    def with_usable_rows(self, usable: DataFrame, period: Period | None, row_counts: RowCounts) -> "EventLog":
        """Return a log of other `usable` events, such as the history's, plus this log's rejected rows.

        This log must have passed `validate`, since the result has no checks.
        """
        # If nothing was rejected, the constant lets Spark skip reading this log's source.
        rejected = self.rows.where(F.col(REASON).isNotNull() & F.lit(row_counts.rejected > 0))
        rejected = rejected.select(*(name for name in (REASON, ROW, BRIEF_ROW) if name in self.rows.columns))
        # COPIES is how many rows of the source an event stands for.
        rows = usable.withColumn(COPIES, F.lit(1)).unionByName(rejected, allowMissingColumns=True)
        return EventLog(self.section, rows, checks=[], period=period, row_counts=row_counts)


def parse_log(table: Table, settings: Settings, period: Period | None) -> EventLog:
    """Turn the user's events table into an `EventLog`. Only the first rows are read, to try the settings.

    With `events.id`, a later row replaces an earlier one of the same id. The users that `events.forget` lists
    are left out. `period` is only recorded in the log, and filters nothing here.
    """
    with as_input_errors(table.section):
        rows, checks = _parse_rows(table, settings.events, settings.ranker.where)
    if settings.events.id:
        rows = _apply_corrections(rows)
    forgotten = ForgottenUsers.open(rows.sparkSession, settings)
    # The rows before any filter, from which a manifest counts those left out. None if nothing filters.
    unfiltered = table.unfiltered
    if forgotten and unfiltered is None:
        unfiltered = table.frame
    return EventLog(table.section, forgotten.remove_from(rows), checks, period, unfiltered)


def latest_versions(rows: DataFrame, *order: str) -> DataFrame:
    """Keep one row for each event id, since a later row corrects an earlier one.

    The latest row is the one that sorts last by the columns in `order`.
    """
    latest_first = Window.partitionBy(ID).orderBy(*map(F.desc, order))
    numbered = rows.withColumn("recency", F.row_number().over(latest_first))
    return numbered.where(F.col("recency") == 1).drop("recency")


def _apply_corrections(rows: DataFrame) -> DataFrame:
    """Keep the latest usable row of each event id, which corrects the earlier ones, and all rejected rows.

    `ORIGIN` orders rows by their file's time and their position in it. The result keeps only that time, as
    `DELIVERED`, and `COPIES` says how many usable rows had the id.
    """
    is_usable = F.col(REASON).isNull()
    versions = rows.where(is_usable).withColumn(COPIES, F.count("*").over(Window.partitionBy(ID)))
    corrected = latest_versions(versions, ORIGIN).union(rows.where(~is_usable))
    return corrected.withColumn(DELIVERED, F.col(ORIGIN)[DELIVERED]).drop(ORIGIN)


def _parse_rows(
    table: Table, settings: EventSettings, ranker_where: str | None
) -> tuple[DataFrame, list[Check]]:
    """Return the events table's rows under our column names, and the checks that the rows must pass.

    A row's `REASON` names the first check that it fails, and is null if it is usable. `ranker_where` is the
    SQL that picks the events which may be the ranker's labels.
    """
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
        time, time_checks = parse_time(table, settings)
    else:
        # A log without times is a single period, and all its events are at that period's start.
        time = F.lit(ALL.start).cast("long")
        time_checks = []
    weight, weight_checks = _parse_weight(table)

    checks = [*malformed_row_checks(table), *id_checks, *time_checks, *weight_checks]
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
        *rejects.row_text_columns(table),  # The row as text, in case it has to be listed as rejected.
    )
    return rows, checks


def _raw_weight(table: Table, settings: EventSettings) -> Column:
    """Return the column of `events.weight`, which may still be text, or 1 without that setting."""
    if not settings.weight:
        return F.lit(1)
    weight = table.with_decimal_point(table.column(setting="weight", sql=settings.weight))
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

    Those are each context as text, a hash of the order's id (`BASKET`), whether the event makes its item
    count as seen (`SEEN`), and whether it may be a label for the ranker (`IS_TARGET`).
    """
    columns = {}
    for index, sql in enumerate(settings.named_contexts.values()):
        columns[f"{CONTEXT}{index}"] = value_text(table.column(setting="context", sql=sql))
    if settings.basket:
        basket = value_text(table.column(setting="basket", sql=settings.basket))
        # `missing_ids` are texts such as "NA", which stand for no order.
        columns[BASKET] = F.when(~basket.isin(settings.missing_ids), F.xxhash64(basket))
    if settings.seen:
        columns[SEEN] = table.condition(setting="seen", sql=settings.seen)
    if ranker_where:
        # Under this section's name, an error names the setting as `ranker.where`.
        columns[IS_TARGET] = replace(table, section="ranker").condition("where", ranker_where)
    # The user's SQL could fail on the cells of a malformed row.
    return {name: F.when(~table.malformed, column) for name, column in columns.items()}
