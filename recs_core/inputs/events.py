"""The event log: parsed, checked, and cut at the period's end."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import BooleanType, NumericType, StringType

from recs_core.columns import CONTEXT, ITEM, REASON, ROW, TIME, USER, WEIGHT
from recs_core.errors import InputError
from recs_core.inputs import rejects
from recs_core.inputs.rejects import Check
from recs_core.inputs.table import MALFORMED, Table, try_cast
from recs_core.inputs.times import latest_allowed, parse_time
from recs_core.periods import ALL, Period, moment, period_at
from recs_core.settings import EventSettings, Settings
from recs_core.spark.gateway import to_arrow

_LARGEST_WEIGHT = 1e15  # Sums of such weights still fit a float32.


@dataclass(frozen=True)
class Events:
    usable: DataFrame  # user, item, time, weight, and the contexts
    rejected: DataFrame
    rejected_counts: dict[str, int]
    rows: int
    items: pa.Array
    latest: int
    period: Period


def read_events(
    table: Table, user: Column, item: Column, settings: Settings, period: Period | None
) -> Events:
    """One pass finds the items, the rejected rows and the latest event."""
    checked, checks = _parse(table, user, item, settings.events)
    if period:
        is_later = F.col(TIME).between(period.end, latest_allowed())
        checked = checked.where(~F.coalesce(is_later, F.lit(False)))
    is_usable = F.col(REASON).isNull()
    groups = checked.groupBy(REASON, F.when(is_usable, F.col(ITEM)).alias(ITEM))
    survey = to_arrow(groups.agg(F.count("*").alias("rows"), F.max(TIME).alias("latest")))
    good, bad = survey.filter(pc.is_null(survey[REASON])), survey.filter(pc.is_valid(survey[REASON]))
    rows = pc.sum(good["rows"]).as_py() or 0
    counts = dict(sorted(zip(bad[REASON].to_pylist(), bad["rows"].to_pylist(), strict=True)))
    rejected = rejects.rejected_rows(table, checked)
    rejects.enforce(checks, counts, rows, settings.events.max_rejected, rejected)

    latest = pc.max(good["latest"]).as_py()
    return Events(
        usable=checked.where(is_usable).drop(REASON, ROW),
        rejected=rejected,
        rejected_counts=counts,
        rows=rows,
        items=good[ITEM].combine_chunks(),
        latest=latest,
        period=_period_with_events(period, latest, settings),
    )


def context_text(values: Column) -> Column:
    """Trimmed, and without the ".0" that pandas gives whole numbers in a column with a gap."""
    text = F.regexp_replace(F.trim(values.cast("string")), r"^(-?\d+)\.0+$", "$1")
    return F.when(text != "", text)


def _parse(
    table: Table, user: Column, item: Column, settings: EventSettings
) -> tuple[DataFrame, list[Check]]:
    raw_time = table.column("time", settings.time) if settings.time else F.lit(None)
    raw_weight = table.expression("weight", settings.weight) if settings.weight else F.lit(1)
    if not isinstance(table.type_of(raw_weight), NumericType | StringType | BooleanType):
        raise InputError(f"events.weight = {settings.weight!r} must be a number.")
    contexts = {
        f"{CONTEXT}{number}": F.when(~table.malformed, context_text(table.expression("context", sql)))
        for number, sql in enumerate(settings.named_contexts.values())
    }
    picked = table.frame.select(
        user.alias(USER),
        item.alias(ITEM),
        raw_time.alias("raw_time"),
        F.when(~table.malformed, raw_weight).alias("raw_weight"),
        F.when(table.malformed, True).alias(MALFORMED),
        table.as_json().alias(ROW),
        *(value.alias(name) for name, value in contexts.items()),
    )
    time = F.lit(ALL.start).cast("long")
    time_checks: list[Check] = []
    if settings.time:
        time, time_checks = parse_time("raw_time", table.type_of(raw_time), settings.time_format)
    weight = try_cast("raw_weight", "double")
    text_ids = [F.col(name) for name in (USER, ITEM) if isinstance(picked.schema[name].dataType, StringType)]
    leave_out = "Leave such rows out with events.where."
    checks = [
        rejects.malformed_check(Table(table.section, picked)),
        Check("no user", F.col(USER).isNull(), leave_out),
        Check("no item", F.col(ITEM).isNull(), leave_out),
        rejects.encoding_check(table, text_ids),
        *time_checks,
        Check(
            "unusable weight",
            weight.isNull() | (F.abs(weight) > _LARGEST_WEIGHT),  # To Spark, NaN is above every number.
            "events.weight must be a finite number. It takes SQL, such as \"replace(rating, ',', '.')\".",
        ),
    ]
    reason = rejects.first_reason(checks).alias(REASON)
    return picked.select(USER, ITEM, time.alias(TIME), weight.alias(WEIGHT), *contexts, reason, ROW), checks


def _period_with_events(period: Period | None, latest: int | None, settings: Settings) -> Period:
    if latest is None:
        until = f" up to the end of {period.label}" if period and period != ALL else ""
        suspects = "--period, " * bool(until) + "events.where, " * bool(settings.events.where)
        raise InputError(f"The log has no events{until}. Check {suspects}the source and its delivery.")
    if not settings.events.time:
        return ALL
    found = period_at(latest, settings.period)
    if period and period != found:
        raise InputError(
            f"Period {period.label} has no events. The latest before it is from "
            f"{moment(latest):%Y-%m-%d %H:%M} UTC: deliver the missing events, or use --period {found.label}."
        )
    return found
