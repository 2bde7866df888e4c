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

_FILE_TIMES = count(1_700_000_000)  # In seconds. Of an event's versions, the one in the latest file wins.


def write_input_batch(folder, lines, history=None, length="month", **events):
    """Write CSV lines of user, item, time and id, as the newest file so far. Returns a job's settings."""
    path = folder / "delivery.csv"
    path.write_text("\n".join(["user,item,time,id", *lines]))
    file_time = next(_FILE_TIMES)
    os.utime(path, (file_time, file_time))
    return Settings(
        events={"path": str(path), "time": "time"} | events,
        history={"path": str(folder / "history")} | (history or {}),
        period={"length": length},
        output={"path": str(folder / "out")},
    )


def stored_by_a_job(spark, settings, period_label, publish=lambda: None):
    """Append the input batch, call `publish`, and compact. Returns the rows that the job would build on."""
    period = parse_period(period_label, settings.period)
    with reading_options(spark, "UTC"), open_event_store(spark, settings, StepTimer(spark)) as store:
        input_log = parse_log(open_table(spark, "events", settings.events, period), settings, period)
        rows = store.joined(input_log).usable.collect()
        report_expiry(store, period)
        publish()
        compact(store, period)
    return rows


def read_by_a_backtest(spark, settings, period_label):
    """Return the rows of the store and of the input batch, and change nothing."""
    with reading_options(spark, "UTC"):
        return open_log(spark, settings, parse_period(period_label, settings.period)).usable.collect()
