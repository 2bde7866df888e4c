"""The rows of an event log under our names, each usable or with the reason why it is not."""

from dataclasses import dataclass, replace

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.types import BooleanType, NumericType, StringType

from recs_core.columns import AIMED, CONTEXT, DELIVERED, ID, ITEM, REASON, ROW, SEEN, TIME, USER, WEIGHT
from recs_core.config import ALL, Config, Period
from recs_core.config.settings import EventSettings
from recs_core.data import rejects
from recs_core.data.forgetting import forgotten_users, without
from recs_core.data.ids import id_checks, id_column
from recs_core.data.rejects import Check
from recs_core.data.table import ORIGIN, Table, blaming_input, try_cast, value_text
from recs_core.data.times import parse_time
from recs_core.errors import InputError

_LARGEST_WEIGHT = 1e15  # Sums of such weights still fit a float32.
_LEAVE_OUT = "Leave such rows out with events.where."


@dataclass(frozen=True)
class EventLog:
    """A log's rows, with the checks that they have yet to pass."""

    section: str
    rows: DataFrame  # user, item, time, weight, reason, row; if set: id, delivered, seen, aimed, contexts
    checks: list[Check]  # None, once they have been enforced.
    period: Period | None  # The one asked for.

    @property
    def usable(self) -> DataFrame:
        return self.rows.where(F.col(REASON).isNull()).drop(REASON, ROW)

    @property
    def rejected(self) -> DataFrame:
        return rejects.rejected_rows(self.section, self.rows)

    def where(self, condition: Column) -> "EventLog":
        return replace(self, rows=self.rows.where(condition))

    def vet(self, max_rejected: float) -> tuple[int, int, bool]:
        """Enforce the checks. Returns the usable rows, their earliest time, and whether there are others."""
        with blaming_input(self.section):
            found = self.rows.groupBy(REASON).agg(F.count("*"), F.min(TIME)).collect()
        count, first = next((row[1:] for row in found if row[REASON] is None), (0, 0))
        counts = dict(sorted(row[:2] for row in found if row[REASON]))
        rejects.enforce(self.checks, counts, count, max_rejected, self.rejected)
        return count, first, bool(counts)

    def replaced_by(self, usable: DataFrame, period: Period | None, has_rejects: bool) -> "EventLog":
        """Put other usable rows beside the rejected ones of this log, which must have been vetted."""
        unusable = self.rows.where(F.col(REASON).isNotNull() & F.lit(has_rejects)).select(REASON, ROW)
        return EventLog(self.section, usable.unionByName(unusable, allowMissingColumns=True), [], period)


def parse_log(table: Table, settings: Config, period: Period | None) -> EventLog:
    rows, checks = _checked(table, settings.events, settings.ranker.where)
    if settings.events.id:
        is_usable = F.col(REASON).isNull()
        rows = latest_versions(rows.where(is_usable), ORIGIN).union(rows.where(~is_usable))
        rows = rows.withColumn(DELIVERED, F.col(ORIGIN)[DELIVERED]).drop(ORIGIN)
    return EventLog(
        table.section, without(rows, USER, forgotten_users(rows.sparkSession, settings)), checks, period
    )


def latest_versions(rows: DataFrame, *order: str) -> DataFrame:
    """Keep, of each event's rows, the last in this order."""
    place = F.row_number().over(Window.partitionBy(ID).orderBy(*map(F.desc, order)))
    return rows.withColumn("place", place).where(F.col("place") == 1).drop("place")


def _checked(table: Table, settings: EventSettings, aim: str | None) -> tuple[DataFrame, list[Check]]:
    raw_time = table.column("time", settings.time) if settings.time else F.lit(None)
    raw_weight = table.number(table.expression("weight", settings.weight)) if settings.weight else F.lit(1)
    if not isinstance(table.type_of(raw_weight), NumericType | StringType | BooleanType):
        raise InputError(f"events.weight = {settings.weight!r} must be a number.")
    names = {USER: settings.user, ITEM: settings.item} | ({ID: settings.id} if settings.id else {})
    ids = {role: id_column(table, role, name) for role, name in names.items()}
    row_checks = [*rejects.row_checks(table), *id_checks(table, ids, _LEAVE_OUT)]
    details = _details(table, settings, aim) | ({ID: ids[ID].cast("string")} if settings.id else {})
    picked = table.frame.select(
        ids[USER].alias(USER),
        ids[ITEM].alias(ITEM),
        raw_time.alias("raw_time"),
        F.when(~table.malformed, raw_weight).alias("raw_weight"),
        rejects.first_reason(row_checks).alias(REASON),
        table.as_json().alias(ROW),
        *(value.alias(name) for name, value in details.items()),
    )
    time = F.lit(ALL.start).cast("long")
    checks: list[Check] = []
    if settings.time:
        time, checks = parse_time("raw_time", table.type_of(raw_time), settings.time_format)
    weight = try_cast("raw_weight", "double")
    checks += [
        rejects.decimal_check(table, F.col("raw_weight").cast("string")),
        Check(
            "unusable weight",
            weight.isNull() | (F.abs(weight) > _LARGEST_WEIGHT),  # To Spark, NaN is above every number.
            'events.weight must be a finite number. It takes SQL, such as "coalesce(rating, 1)".',
        ),
    ]
    reason = F.coalesce(REASON, rejects.first_reason(checks)).alias(REASON)
    rows = picked.select(USER, ITEM, time.alias(TIME), weight.alias(WEIGHT), *details, reason, ROW)
    return rows, row_checks + checks


def _details(table: Table, settings: EventSettings, aim: str | None) -> dict[str, Column]:
    details = {
        f"{CONTEXT}{number}": value_text(table.expression("context", sql))
        for number, sql in enumerate(settings.named_contexts.values())
    }
    details |= {SEEN: table.condition("seen", settings.seen)} if settings.seen else {}
    details |= {AIMED: replace(table, section="ranker").condition("where", aim)} if aim else {}
    details = {name: F.when(~table.malformed, value) for name, value in details.items()}
    return details | ({ORIGIN: table.origin} if settings.id else {})
