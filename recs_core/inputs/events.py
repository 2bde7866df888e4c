"""The events of a log up to the end of a period, and what one pass over them finds."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core import limits
from recs_core.columns import COPIES, DELIVERED, ID, ITEM, REASON, TIME
from recs_core.config.periods import ALL, Period, period_at, to_datetime
from recs_core.config.settings import Settings
from recs_core.console import log as console
from recs_core.errors import EmptyPeriod
from recs_core.inputs import rejects
from recs_core.inputs.event_log import EventLog
from recs_core.inputs.outlier_times import latest_regular_time, may_hold_strays
from recs_core.inputs.read_failures import as_input_errors
from recs_core.inputs.row_counts import RowCounts
from recs_core.inputs.times import latest_allowed
from recs_core.spark.runtimes import to_arrow

_USABLE, _LATER = "", "later"  # As reasons. Spark's faster hash map takes no null key.


@dataclass(frozen=True)
class Events:
    """The usable events up to a period's end, and what was rejected."""

    usable: DataFrame  # user, item, time, weight; and as set: seen, aimed, the contexts
    rejected: DataFrame | None
    rejected_counts: dict[str, int]
    rows: int
    items: pa.Array
    latest: int
    period: Period
    row_counts: RowCounts


def read_events(log: EventLog, settings: Settings, period: Period | None = None) -> Events:
    """Read the events through `period`, or the log's own period, or else that of the latest event."""
    period, is_later = period or log.period, F.lit(False)
    if period:
        is_later = F.coalesce(F.col(TIME).between(period.end, latest_allowed()), F.lit(False))
    reason = F.when(is_later, _LATER).otherwise(F.coalesce(REASON, F.lit(_USABLE)))
    groups = log.rows.groupBy(reason.alias(REASON), F.when(reason == _USABLE, F.col(ITEM)).alias(ITEM))
    with as_input_errors(log.section):
        measures = F.count("*").alias("rows"), F.sum(COPIES).alias(COPIES), F.max(TIME).alias("latest")
        survey = to_arrow(groups.agg(*measures))
    good, bad = (
        survey.filter(pc.field(REASON) == _USABLE),
        survey.filter(~pc.field(REASON).isin([_USABLE, _LATER])),
    )
    rows, kept, counted = (pc.sum(x).as_py() or 0 for x in (good["rows"], good[COPIES], survey[COPIES]))
    counts = dict(sorted(zip(bad[REASON].to_pylist(), bad["rows"].to_pylist(), strict=True)))
    through, rejected = log.where(~is_later), sum(counts.values())
    rejects.enforce(
        log.checks, counts, rows + rejected, settings.events.max_rejected, log.section, through.rows
    )
    limits.ITEMS.check(len(good), "The log")

    latest = pc.max(good["latest"]).as_py()
    if period is None and may_hold_strays(good["latest"].to_numpy()):
        regular = latest_regular_time(log.usable)
        if regular is not None and regular != latest:
            return read_events(log, settings, period_at(regular, settings.period))
    if settings.events.time and latest is not None and to_datetime(latest).year == 1970:
        console.warning(
            "No event is from after 1970. Unless times only count steps, check events.time_format."
        )
    return Events(
        usable=through.usable.drop(ID, DELIVERED),
        rejected=rejects.rejected_rows(log.section, through.rows) if counts else None,
        rejected_counts=counts,
        rows=rows,
        items=good[ITEM].combine_chunks(),
        latest=latest,
        period=_period_with_events(period, latest, settings),
        row_counts=log.row_counts or RowCounts(log.unfiltered, counted, kept, rejected, rows),
    )


def _period_with_events(period: Period | None, latest: int | None, settings: Settings) -> Period:
    if latest is None:
        until = f" up to the end of {period.label}" if period and period != ALL else ""
        suspects = "--period, " * bool(until) + "events.where, " * bool(settings.events.where)
        raise EmptyPeriod(f"The log has no events{until}. Check {suspects}the source and its delivery.")
    if not settings.events.time:
        return ALL
    found = period_at(latest, settings.period)
    if period and period != found:
        raise EmptyPeriod(
            f"Period {period.label} has no events. The latest before it is from "
            f"{to_datetime(latest):%Y-%m-%d %H:%M} UTC: deliver the missing events, or use --period {found.label}."
        )
    return found
