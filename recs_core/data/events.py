"""The events of a log up to the end of a period, and what one pass over them finds."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core import limits
from recs_core.columns import DELIVERED, ID, ITEM, REASON, TIME
from recs_core.config import ALL, Config, Period, moment, period_at
from recs_core.data import rejects
from recs_core.data.log import EventLog
from recs_core.data.strays import latest_regular_time, may_hold_strays
from recs_core.data.table import blaming_input
from recs_core.data.times import latest_allowed
from recs_core.engine import to_arrow
from recs_core.errors import EmptyPeriod


@dataclass(frozen=True)
class Events:
    """The usable events up to a period's end, and what was rejected."""

    usable: DataFrame  # user, item, time, weight; and as set: seen, aimed, the contexts
    rejected: DataFrame
    rejected_counts: dict[str, int]
    rows: int
    items: pa.Array
    latest: int
    period: Period


def read_events(log: EventLog, settings: Config, period: Period | None = None) -> Events:
    """Read the events through `period`, or the log's own period, or else that of the latest event."""
    if period := period or log.period:
        log = log.where(~F.coalesce(F.col(TIME).between(period.end, latest_allowed()), F.lit(False)))
    # Spark's faster hash map takes no null key, so a usable row's reason is empty here.
    reason, item = F.coalesce(REASON, F.lit("")), F.when(F.col(REASON).isNull(), F.col(ITEM))
    groups = log.rows.groupBy(reason.alias(REASON), item.alias(ITEM))
    with blaming_input(log.section):
        survey = to_arrow(groups.agg(F.count("*").alias("rows"), F.max(TIME).alias("latest")))
    good, bad = survey.filter(pc.field(REASON) == ""), survey.filter(pc.field(REASON) != "")
    rows = pc.sum(good["rows"]).as_py() or 0
    counts = dict(sorted(zip(bad[REASON].to_pylist(), bad["rows"].to_pylist(), strict=True)))
    rejects.enforce(log.checks, counts, rows, settings.events.max_rejected, log.rejected)
    limits.ITEMS.check(len(good), "The log")

    latest = pc.max(good["latest"]).as_py()
    if period is None and may_hold_strays(good["latest"].to_numpy()):
        regular = latest_regular_time(log.usable)
        if regular is not None and regular != latest:
            return read_events(log, settings, period_at(regular, settings.period))
    return Events(
        usable=log.usable.drop(ID, DELIVERED),
        rejected=log.rejected,
        rejected_counts=counts,
        rows=rows,
        items=good[ITEM].combine_chunks(),
        latest=latest,
        period=_period_with_events(period, latest, settings),
    )


def _period_with_events(period: Period | None, latest: int | None, settings: Config) -> Period:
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
            f"{moment(latest):%Y-%m-%d %H:%M} UTC: deliver the missing events, or use --period {found.label}."
        )
    return found
