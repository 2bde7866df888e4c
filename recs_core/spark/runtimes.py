"""Picking a session's runtime, and calls on a DataFrame that work under either runtime."""

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from recs_core.spark.classic import Classic
from recs_core.spark.connect import Connect
from recs_core.spark.runtime import Runtime, is_remote


def runtime_of(spark: SparkSession) -> Runtime:
    """Return the object with the calls that differ between Spark Connect and classic Spark."""
    return Connect(spark) if is_remote(spark) else Classic(spark)


def to_arrow(frame: DataFrame) -> pa.Table:
    """Collect a frame that is known to be small."""
    return runtime_of(frame.sparkSession).to_arrow(frame)


def analysed(frame: DataFrame) -> DataFrame:
    """Return the frame, or raise at once if its plan is invalid. Spark Connect would raise only later."""
    _ = frame.schema  # Asking for the schema makes the server analyse the plan.
    return frame
