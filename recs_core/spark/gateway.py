"""All that needs the driver's JVM or its SparkContext. Spark Connect has neither, so it is not supported."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark import SparkContext, SparkFiles
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import to_arrow_schema

from recs_core.errors import InputError
from recs_core.kernels.ranges import chunks

NO_CONNECT = "Spark Connect is not supported. Use spark-submit or a classic Spark session."


def context(spark: SparkSession) -> SparkContext:
    if ".connect." in type(spark).__module__:
        raise InputError(NO_CONNECT)
    return spark.sparkContext


def jvm(spark: SparkSession) -> Any:
    return context(spark)._jvm


def hadoop_configuration(spark: SparkSession) -> Any:
    return spark._jsparkSession.sessionState().newHadoopConf()


def parallelism(spark: SparkSession) -> int:
    """How many tasks can run at once."""
    return int(
        spark.conf.get("spark.sql.leafNodeDefaultParallelism", None) or context(spark).defaultParallelism
    )


def task_progress(spark: SparkSession) -> tuple[int, int]:
    """The finished tasks of the running stages, and all their tasks."""
    tracker = context(spark).statusTracker()
    stages = [stage for stage in map(tracker.getStageInfo, tracker.getActiveStageIds()) if stage]
    return sum(stage.numCompletedTasks for stage in stages), sum(stage.numTasks for stage in stages)


@contextmanager
def naming_jobs(spark: SparkSession, name: str) -> Iterator[None]:
    """In Spark's UI and its event log."""
    earlier = context(spark).getLocalProperty("spark.job.description")
    context(spark).setJobDescription(name)
    try:
        yield
    finally:
        context(spark).setJobDescription(earlier)  # type: ignore[arg-type]


def scratch_folder(spark: SparkSession) -> Path:
    """A folder on the driver that Spark removes when it stops."""
    return Path(context(spark)._temp_dir)


def add_file(spark: SparkSession, path: Path) -> None:
    context(spark).addFile(str(path))


def added_file(name: str) -> str:
    """Where `add_file` put a file on this machine."""
    return SparkFiles.get(name)


def pin(frame: DataFrame, name: str) -> tuple[DataFrame, Callable[[], None]]:
    """Cache a frame on first use and cut its plan. Returns it with the call that releases it.

    This is the only way we cache. Unlike `persist`, plans do not nest in a loop; unlike `localCheckpoint`,
    Spark can still recompute what a lost executor held.
    """
    spark = frame.sparkSession
    level = jvm(spark).org.apache.spark.storage.StorageLevel.MEMORY_AND_DISK()
    rows = frame._jdf.javaRDD().setName(name).persist(level)
    pinned = DataFrame(spark._jsparkSession.createDataFrame(rows, frame._jdf.schema()), spark)
    return pinned, lambda: rows.unpersist(False)


def by_partitions(frame: DataFrame, count: int) -> Iterator[DataFrame]:
    """The frame, `count` partitions at a time. A filter would read all of them each time."""
    spark, rows = frame.sparkSession, frame._jdf.rdd()
    classes, numbers = jvm(spark), list(range(rows.getNumPartitions()))
    for some in chunks(len(numbers), count):
        is_wanted = classes.PythonUtils.toSeq(numbers[some]).toSet()  # A Scala set is a predicate.
        pruned = classes.org.apache.spark.rdd.PartitionPruningRDD.create(rows, is_wanted)
        yield DataFrame(spark._jsparkSession.createDataFrame(pruned, frame._jdf.schema()), spark)


def to_arrow(frame: DataFrame) -> pa.Table:
    """Collect a frame that is known to be small. Spark 3.5 has no `toArrow`."""
    batches = frame._collect_as_arrow()  # type: ignore[operator]
    return pa.Table.from_batches(batches) if batches else to_arrow_schema(frame.schema).empty_table()
