"""The usable events of a log up to the end of a period, and what one pass over them finds."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recs_core import limits
from recs_core.columns import APPENDED, COPIES, DELIVERED, ID, IS_NEW, ITEM, REASON, TIME, USER
from recs_core.config.periods import ALL, Period, period_at, to_datetime
from recs_core.config.settings import Settings
from recs_core.console import log as console
from recs_core.errors import EmptyPeriod
from recs_core.inputs import rejects
from recs_core.inputs.event_log import EventLog
from recs_core.inputs.outlier_times import count_by_day, first_outlier_time, may_have_outliers
from recs_core.inputs.read_failures import as_input_errors
from recs_core.inputs.row_counts import RowCounts
from recs_core.inputs.time_formats import latest_allowed_time
from recs_core.inputs.watermarks import Growth, Watermark, growth_of, watermark_aggregates, watermark_of
from recs_core.spark.backend import Backend
from recs_core.spark.blocks import to_table

# Two values of `REASON` for rows that are not rejected. Spark's faster hash map takes no null key.
_USABLE = ""
_AFTER_PERIOD = "later"
_BYTES_PER_TOTAL = 100  # An estimate for a row of counts, with its item's id.


@dataclass(frozen=True)
class CheckedEvents:
    """The usable events up to a period's end, and the rows that were rejected."""

    # user, item, time and weight; and if set: basket, kind, seen, `IS_TARGET` and the contexts
    usable: DataFrame
    rejected: DataFrame | None
    rejected_counts: dict[str, int]  # By reason.
    rows: int  # The number of rows in `usable`.
    items: pa.Array  # The distinct item ids in `usable`.
    latest: int  # The time of the latest usable event.
    period: Period  # The period of that event.
    row_counts: RowCounts
    watermark: Watermark | None  # None unless the events come from the history.
    growth: Growth | None  # Since an earlier run, if its watermark was given. `usable` then has `IS_NEW`.


def read_events(log: EventLog, settings: Settings, earlier: Watermark | None = None) -> CheckedEvents:
    """Enforce the log's checks, and return its events up to the end of its period.

    If the caller asked for no period, it is that of the latest event, and outliers are rejected: a few events
    after a long gap, such as with a mistyped year. The events beyond an `earlier` run's watermark are marked
    as new.
    """
    period = log.period
    is_after_period = _is_after(period)
    # A row of counts for each item with usable events, and one for each reason to leave rows out.
    totals = _totals_by_reason_and_item(log, is_after_period, earlier)
    by_item = totals.filter(pc.field(REASON) == _USABLE)
    usable_count = _sum(by_item["rows"])
    rejected_counts = _rejected_counts(totals)
    rejected_count = sum(rejected_counts.values())

    through_period = log.where(~is_after_period)
    row_count = usable_count + rejected_count
    max_rejected = settings.events.max_rejected
    rejects.enforce(log.checks, rejected_counts, row_count, max_rejected, log.section, through_period.rows)

    latest = pc.max(by_item["latest"]).as_py()
    if period is None and may_have_outliers(by_item["latest"].to_numpy()):
        outliers_from = first_outlier_time(count_by_day(log.usable))
        if outliers_from is not None:
            return read_events(log.rejecting_outliers(outliers_from), settings, earlier)
    log.check_event_ids(settings.events)
    if settings.events.time and latest is not None and to_datetime(latest).year == 1970:
        console.warning(
            "No event is from after 1970. Unless times only count steps, check events.time_format."
        )

    # A log from the history brings its input batch's counts. COPIES counts source rows, with duplicates.
    row_counts = log.row_counts or log.counted(
        checked=_sum(totals[COPIES]),
        kept=_sum(by_item[COPIES]),
        rejected=rejected_count,
        events=usable_count,
    )
    period = _period_of_latest_event(period, latest, settings)
    usable = through_period.usable
    marked = usable.withColumn(IS_NEW, earlier.is_new()) if earlier else usable
    return CheckedEvents(
        # An event's id and the times of its arrival served only to apply corrections, and to mark it.
        usable=marked.drop(ID, DELIVERED, APPENDED),
        rejected=rejects.rejected_rows(log.table, through_period.rows, USER) if rejected_counts else None,
        rejected_counts=rejected_counts,
        rows=usable_count,
        items=by_item[ITEM].combine_chunks(),
        latest=latest,
        period=period,
        row_counts=row_counts,
        watermark=watermark_of(usable, by_item) if APPENDED in usable.columns else None,
        growth=growth_of(usable, by_item, earlier) if earlier else None,
    )


def _is_after(period: Period | None) -> Column:
    """Say whether an event is from after the period, and so is left out without being rejected.

    This is false for a time more than a day ahead of the clock, so that such a row is still rejected.
    """
    if period is None:
        return F.lit(False)
    return F.coalesce(F.col(TIME).between(period.end, latest_allowed_time()), F.lit(False))


def _totals_by_reason_and_item(log: EventLog, is_after_period: Column, earlier: Watermark | None) -> pa.Table:
    """Count the log's rows in one pass. Returns the columns reason, item, rows, copies and latest.

    The result has a row for each item with usable events. It has one row with a null item for each reason of
    rejection, and one for the events after the period. `copies` counts the source's rows, including those
    that a later row with the same event id replaced. A history's rows also get what their watermark needs.
    """
    reason = F.when(is_after_period, _AFTER_PERIOD).otherwise(F.coalesce(REASON, F.lit(_USABLE)))
    usable_item = F.when(reason == _USABLE, F.col(ITEM))
    groups = log.rows.groupBy(reason.alias(REASON), usable_item.alias(ITEM))
    aggregates = [F.count("*").alias("rows"), F.sum(COPIES).alias(COPIES), F.max(TIME).alias("latest")]
    if APPENDED in log.rows.columns:
        aggregates += watermark_aggregates(log.usable, earlier)
    totals = groups.agg(*aggregates)
    backend = Backend(log.rows.sparkSession)
    with as_input_errors(log.section):
        # The items are counted before the driver has to hold them.
        cached_totals, uncache = backend.cache(totals, "totals by item")
        try:
            item_count = cached_totals.where(F.col(ITEM).isNotNull()).count()
            limits.ITEMS.check(item_count, "The log")
            return to_table(backend, cached_totals, ITEM, size=_BYTES_PER_TOTAL * item_count)
        finally:
            uncache()


def _rejected_counts(totals: pa.Table) -> dict[str, int]:
    """Return the number of rejected events by reason, in the order of the reasons' names.

    `totals` has counts of rows by reason. Two of its reasons are no rejections: usable, and after the period.
    """
    rejected = totals.filter(~pc.field(REASON).isin([_USABLE, _AFTER_PERIOD]))
    counts = zip(rejected[REASON].to_pylist(), rejected["rows"].to_pylist(), strict=True)
    return dict(sorted(counts))


def _sum(counts: pa.ChunkedArray) -> int:
    return pc.sum(counts).as_py() or 0  # Arrow's sum of no values is null.


def _period_of_latest_event(requested: Period | None, latest: int | None, settings: Settings) -> Period:
    """Return the period of `latest`, the time of the last usable event up to the requested period's end.

    Raises `EmptyPeriod` if there is no such event, or if it is from before the requested period. A log
    without times is the single period `ALL`.
    """
    if latest is None:
        raise _no_events_error(requested, settings)
    if not settings.events.time:
        return ALL
    period = period_at(latest, settings.period)
    if requested and requested != period:
        raise EmptyPeriod(
            f"Period {requested.label} has no events. The latest before it is from "
            f"{to_datetime(latest):%Y-%m-%d %H:%M} UTC: deliver the missing events, "
            f"or use --period {period.label}."
        )
    return period


def _no_events_error(requested: Period | None, settings: Settings) -> EmptyPeriod:
    """Return the error for a log with no usable event up to the requested period, with what to check."""
    cause = "The log has no events"
    things_to_check = []
    if requested and requested != ALL:
        cause += f" up to the end of {requested.label}"
        things_to_check.append("--period")
    if settings.events.where:
        things_to_check.append("events.where")
    things_to_check.append("the source and its delivery")
    return EmptyPeriod(f"{cause}. Check {', '.join(things_to_check)}.")
