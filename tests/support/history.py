"""A job's work on the event store, without a model."""

import os
from itertools import count

from recs_core import Settings
from recs_core.config.periods import parse_period
from recs_core.console import StepTimer
from recs_core.history.compaction import compact, report_expiry
from recs_core.history.event_store import open_event_store
from recs_core.inputs.event_log import parse_log
from recs_core.inputs.sources import open_table
from recs_core.pipeline.ingest import open_log
from recs_core.spark.session import reading_options

_SECONDS = count(1_700_000_000)


def delivered(folder, lines, history=None, length="month", **events):
    """Write a delivery of user, item, time and id, later than all before it. Returns its settings."""
    (path := folder / "delivery.csv").write_text("\n".join(["user,item,time,id", *lines]))
    os.utime(path, (next(_SECONDS),) * 2)
    return Settings(
        events={"path": str(path), "time": "time"} | events,
        history={"path": str(folder / "history")} | (history or {}),
        period={"length": length},
        output={"path": str(folder / "out")},
    )


def stored_by_a_job(spark, settings, period, then=lambda: None):
    """Append, and compact after `then`. Returns the rows that the job would build on."""
    through = parse_period(period, settings.period)
    with reading_options(spark, "UTC"), open_event_store(spark, settings, StepTimer(spark)) as store:
        delivery = parse_log(open_table(spark, "events", settings.events, through), settings, through)
        rows = store.joined(delivery).usable.collect()
        report_expiry(store, through)
        then()
        compact(store, through)
    return rows


def read_by_a_backtest(spark, settings, period):
    with reading_options(spark, "UTC"):
        return open_log(spark, settings, parse_period(period, settings.period)).usable.collect()
