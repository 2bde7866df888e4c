"""Small tables in and out of Spark."""

import tempfile
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from recs_core import Settings
from recs_core.config.periods import requested_period
from recs_core.console import StepTimer
from recs_core.pipeline.ingest import read_dataset
from recs_core.spark.backend import Backend
from recs_core.spark.runtimes import to_arrow

_FOLDER = tempfile.TemporaryDirectory()


def frame(spark, table=None, **columns):
    """Through Parquet: a frame made from Python rows would start a Python worker at every use."""
    path = Path(tempfile.mkdtemp(dir=_FOLDER.name), "table.parquet")
    pq.write_table(pa.table(columns if table is None else table), path, coerce_timestamps="us")
    return spark.read.parquet(str(path))


def rows(table):
    """Sorted by owner and rank, with exact ids."""
    found = to_arrow(table).to_pandas(integer_object_nulls=True)
    owner = [] if found.columns[1] == "rank" else [found.columns[0]]
    keys = owner + ["rank"] * ("rank" in found)
    return found.sort_values(keys, ignore_index=True)


def lists(table):
    found = table if isinstance(table, pd.DataFrame) else rows(table)
    owner, item = found.columns[:2]
    return {key: group[item].tolist() for key, group in found.groupby(owner)}


def dataset(spark, through=None, **sections):
    settings = Settings(**sections)
    period = requested_period(through, settings)
    return read_dataset(settings, period, Backend(spark), StepTimer(spark))


def events_of(data):
    """The events as the models get them: user, item, time in seconds and weight."""
    ids = data.catalogue.ids.to_pylist()
    return sorted(
        (block.users[owner].as_py(), ids[item], time / 1e6, float(weight))
        for block in data.events.collect()
        for owner, item, time, weight in zip(
            block.user_rows, block.items, block.times, block.weights, strict=True
        )
    )
