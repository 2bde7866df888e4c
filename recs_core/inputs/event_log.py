"""The rows of an event log under our names, each usable or with the reason why it is not."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from pyspark.sql import Column, DataFrame, Window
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
from recs_core.inputs import rejects
from recs_core.inputs.forgetting import ForgottenUsers
from recs_core.inputs.ids import event_ids
from recs_core.inputs.read_failures import as_input_errors
from recs_core.inputs.rejects import Check
from recs_core.inputs.row_counts import RowCounts
from recs_core.inputs.table import INTERNAL_PREFIX, ORIGIN, Table, try_cast, value_text
from recs_core.inputs.text_lines import row_checks
from recs_core.inputs.times import RAW_TIME, parse_time

_LARGEST_WEIGHT = 1e15  # Sums of such weights still fit a float32.
_RAW_WEIGHT = f"{INTERNAL_PREFIX}weight"


class InputSummary(NamedTuple):
    """What a pass over a delivery finds."""

    rows: int  # That are usable.
    first: int  # Their earliest time.
    fingerprint: str  # The same whenever they are.
    row_counts: RowCounts


@dataclass(frozen=True)
class EventLog:
    """A log's rows, with the checks that they have yet to pass."""

    section: str
    # user, item, time, weight, copies, reason, row; and if set: id, delivered, basket, seen, aimed, contexts
    rows: DataFrame
    checks: list[Check]  # None, once they have been enforced.
    period: Period | None  # The one asked for.
    unfiltered: DataFrame | None = None  # The source, if some of its rows may not be among ours.
    row_counts: RowCounts | None = None  # That of the delivery, if the rows are the history's.

    @property
    def usable(self) -> DataFrame:
        return self.rows.where(F.col(REASON).isNull()).drop(REASON, ROW, BRIEF_ROW, COPIES)

    def where(self, condition: Column) -> "EventLog":
        return replace(self, rows=self.rows.where(condition))

    def validate(self, max_rejected: float) -> InputSummary:
        """Enforce the checks."""
        content = F.hash(*(name for name in self.usable.columns if name != DELIVERED))
        with as_input_errors(self.section):
            found = (
                self.rows.groupBy(REASON)
                .agg(F.count("*"), F.sum(COPIES), F.min(TIME), F.sum(content))
                .collect()
            )
        count, copies, first, hashes = next((row[1:] for row in found if row[REASON] is None), (0, 0, 0, 0))
        counts = dict(sorted(row[:2] for row in found if row[REASON]))
        rejected = sum(counts.values())
        rejects.enforce(self.checks, counts, count + rejected, max_rejected, self.section, self.rows)
        return InputSummary(
            count,
            first,
            f"{count}:{hashes}",
            RowCounts(self.unfiltered, copies + rejected, copies, rejected, 0),
        )

    def replaced_by(self, usable: DataFrame, period: Period | None, row_counts: RowCounts) -> "EventLog":
        """Put other usable rows beside the rejected ones of this log, which must have been vetted."""
        unusable = self.rows.where(F.col(REASON).isNotNull() & F.lit(row_counts.rejected > 0))
        unusable = unusable.select(*(name for name in (REASON, ROW, BRIEF_ROW) if name in self.rows.columns))
        rows = usable.withColumn(COPIES, F.lit(1)).unionByName(unusable, allowMissingColumns=True)
        return EventLog(self.section, rows, [], period, row_counts=row_counts)


def parse_log(table: Table, settings: Settings, period: Period | None) -> EventLog:
    with as_input_errors(table.section):
        rows, checks = _checked(table, settings.events, settings.ranker.where)
    if settings.events.id:
        is_usable = F.col(REASON).isNull()
        versions = rows.where(is_usable).withColumn(COPIES, F.count("*").over(Window.partitionBy(ID)))
        rows = latest_versions(versions, ORIGIN).union(rows.where(~is_usable))
        rows = rows.withColumn(DELIVERED, F.col(ORIGIN)[DELIVERED]).drop(ORIGIN)
    forgotten = ForgottenUsers.open(rows.sparkSession, settings)
    unfiltered = table.unfiltered or (table.frame if forgotten else None)
    return EventLog(table.section, forgotten.remove_from(rows), checks, period, unfiltered)


def latest_versions(rows: DataFrame, *order: str) -> DataFrame:
    """Keep, of each event's rows, the last in this order."""
    place = F.row_number().over(Window.partitionBy(ID).orderBy(*map(F.desc, order)))
    return rows.withColumn("place", place).where(F.col("place") == 1).drop("place")


def _checked(table: Table, settings: EventSettings, aim: str | None) -> tuple[DataFrame, list[Check]]:
    ids, id_checks = event_ids(table, settings)
    raw = {RAW_TIME: table.column("time", settings.time) if settings.time else F.lit(None)}
    raw[_RAW_WEIGHT] = table.number(table.column("weight", settings.weight)) if settings.weight else F.lit(1)
    if not isinstance(table.type_of(raw[_RAW_WEIGHT]), NumericType | StringType | BooleanType):
        raw[_RAW_WEIGHT] = table.report_error(
            "weight", f"events.weight = {settings.weight!r} must be a number."
        )
    details = _details(table, settings, aim) | ({ID: ids[ID].cast("string")} if settings.id else {})
    table = replace(
        table, frame=table.frame.withColumns({name: F.when(~table.malformed, x) for name, x in raw.items()})
    )

    time, time_checks = parse_time(table, settings) if settings.time else (F.lit(ALL.start).cast("long"), [])
    weight = try_cast(_RAW_WEIGHT, "double")
    checks = [
        *row_checks(table),
        *id_checks,
        *time_checks,
        rejects.decimal_check(table, F.col(_RAW_WEIGHT).cast("string")),
        Check(
            "unusable weight",
            weight.isNull() | (F.abs(weight) > _LARGEST_WEIGHT),  # To Spark, NaN is above every number.
            'events.weight must be a finite number. It takes SQL, such as "coalesce(rating, 1)".',
        ),
    ]
    rejects.look_at_the_first_rows(table, checks)
    values = {USER: ids[USER], ITEM: ids[ITEM], TIME: time, WEIGHT: weight, **details}
    values |= {COPIES: F.lit(1).cast("long"), REASON: rejects.first_reason(checks)}
    return table.frame.select(
        *(x.alias(name) for name, x in values.items()), *rejects.as_rejected(table)
    ), checks


def _details(table: Table, settings: EventSettings, aim: str | None) -> dict[str, Column]:
    details = {
        f"{CONTEXT}{number}": value_text(table.column("context", sql))
        for number, sql in enumerate(settings.named_contexts.values())
    }
    if settings.basket:
        basket = value_text(table.column("basket", settings.basket))
        details[BASKET] = F.when(~basket.isin(settings.missing_ids), F.xxhash64(basket))
    details |= {SEEN: table.condition("seen", settings.seen)} if settings.seen else {}
    details |= {IS_TARGET: replace(table, section="ranker").condition("where", aim)} if aim else {}
    details = {name: F.when(~table.malformed, value) for name, value in details.items()}
    return details | ({ORIGIN: table.origin} if settings.id else {})
