"""The calls of classic Spark that need the driver's JVM or a private name. Spark Connect has neither.

Each says why no public call does the job, and has a test in tests/recs_core/spark/test_gateway.py.
"""

import copy
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
from py4j.protocol import Py4JError, Py4JJavaError
from pyspark import RDD, SparkConf, SparkContext
from pyspark.errors import PySparkException
from pyspark.serializers import NoOpSerializer
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas import types
from pyspark.sql.types import StructField

_CACHED_ROWS = "cached_rows"
STORE_ERRORS = (Py4JError, OSError)
SPARK_ERRORS = (PySparkException, Py4JJavaError)
arrow_schema, spark_schema = types.to_arrow_schema, types.from_arrow_schema


def jvm(spark: SparkSession) -> Any:
    return spark.sparkContext._jvm


def java_array(spark: SparkSession, kind: Any, element: Any) -> Any:
    """Return a Java array with this one element."""
    array = spark.sparkContext._gateway.new_array(kind, 1)  # type: ignore[union-attr]
    array[0] = element
    return array


def hadoop_configuration(spark: SparkSession) -> Any:
    return spark._jsparkSession.sessionState().newHadoopConf()


def parquet_field(spark: SparkSession, field: Any) -> StructField | None:
    """Convert one column of a Parquet footer. Spark's reader converts either all of them or none."""
    classes = jvm(spark).org.apache
    converter = classes.spark.sql.execution.datasources.parquet.ParquetToSparkSchemaConverter
    alone = classes.parquet.schema.MessageType("column", [field])
    try:
        schema = converter(spark._jsparkSession.sessionState().conf()).convert(alone)
    except SPARK_ERRORS:
        return None
    return StructField.fromJson(json.loads(schema.json())["fields"][0])


def submitted_conf() -> SparkConf:
    """Return what spark-submit was given. A `SparkConf` sees that only once the JVM is connected."""
    SparkContext._ensure_initialized()
    return SparkConf()


def jvm_versions() -> tuple[str, str]:
    """Return the versions of Spark and of Java, even where no session can be made with them."""
    SparkContext._ensure_initialized()
    classes: Any = SparkContext._jvm
    spark = getattr(getattr(classes.org.apache.spark, "package$"), "MODULE$").SPARK_VERSION()
    return spark, classes.System.getProperty("java.specification.version")


def error_trace(error: BaseException | None) -> str:
    """Return the text of an error and all its causes. Spark leaves the JVM's causes out of `str(error)`."""
    if error is None:
        return ""
    cause = error.__cause__ or error.__context__
    return f"{error}\n{getattr(error, '_stackTrace', '')}\n{error_trace(cause)}"


def task_progress(spark: SparkSession) -> tuple[int, int]:
    """Count the finished tasks of the running stages, and all their tasks."""
    tracker = spark.sparkContext.statusTracker()
    stages = [stage for stage in map(tracker.getStageInfo, tracker.getActiveStageIds()) if stage]
    return sum(stage.numCompletedTasks for stage in stages), sum(stage.numTasks for stage in stages)


@contextmanager
def naming_jobs(spark: SparkSession, name: str) -> Iterator[None]:
    """Give the block's Spark jobs this name in Spark's UI and its event log."""
    earlier = spark.sparkContext.getLocalProperty("spark.job.description")
    spark.sparkContext.setJobDescription(name)
    try:
        yield
    finally:
        spark.sparkContext.setJobDescription(earlier)  # type: ignore[arg-type]


def withdraw_files(spark: SparkSession, prefixes: tuple[str, ...]) -> list[str]:
    """Undo `addFile` for the files whose names begin so, which Spark has no call for.

    Returns how the names of their copies begin in an executor's download cache.
    """
    urls = [url for url in spark.sparkContext.listFiles if url.rpartition("/")[2].startswith(prefixes)]
    cached = []
    by_session = spark.sparkContext._jsc.sc().addedFiles().valuesIterator()
    while by_session.hasNext():
        files = by_session.next()
        for url in urls:
            if (added_at := files.remove(url)).isDefined():
                cached.append(f"{jvm(spark).java.util.Objects.hashCode(url)}{added_at.get()}_")
    return cached


def cache(frame: DataFrame, name: str) -> tuple[DataFrame, Callable[[], None]]:
    """Cache a frame on first use and cut its plan. Returns it with the call that uncaches it.

    Unlike with `persist`, plans do not nest in a loop. Unlike with `localCheckpoint`, Spark can still
    recompute what a lost executor held.
    """
    level = jvm(frame.sparkSession).org.apache.spark.storage.StorageLevel.MEMORY_AND_DISK()
    rows = frame._jdf.rdd().setName(name).persist(level)
    cached = _frame_of(rows, frame)
    vars(cached)[_CACHED_ROWS] = rows
    return cached, lambda: rows.unpersist(False)


def zip_partitions(frames: Sequence[DataFrame]) -> DataFrame:
    """Append the frames to each other partition by partition, where a DataFrame would need a shuffle.

    Spark's union of RDDs does this if they have the same partitioner, and only reflection can declare one.
    """
    spark = frames[0].sparkSession
    # Going through a cached frame's plan would double a loop's lineage, and overflow the JVM's stack.
    inputs = [vars(frame).get(_CACHED_ROWS) or frame._jdf.rdd() for frame in frames]
    classes = jvm(spark)
    partitioner = classes.org.apache.spark.HashPartitioner(max(rows.getNumPartitions() for rows in inputs))
    for rows in inputs:
        field = rows.getClass().getDeclaredField("partitioner")
        field.setAccessible(True)
        field.set(rows, classes.scala.Some(partitioner))
    union = spark.sparkContext._jsc.sc().union(classes.PythonUtils.toSeq(inputs), inputs[0].elementClassTag())
    return _frame_of(union, frames[0])


def in_own_session(frame: DataFrame) -> DataFrame:
    """Return the frame with a session object of its own, which every frame made from it then holds."""
    return DataFrame(frame._jdf, copy.copy(frame.sparkSession))


def to_arrow(frame: DataFrame) -> pa.Table:
    """Collect a frame that is known to be small. Spark 3.5 has no `toArrow`."""
    batches = frame._collect_as_arrow()  # type: ignore[operator]
    return pa.Table.from_batches(batches) if batches else arrow_schema(frame.schema).empty_table()


def each_binary(frame: DataFrame) -> Iterator[bytes]:
    """Collect a binary column, a partition at a time.

    Pickled rows take over twice as long, and the JVM never frees those of a DataFrame's own iterator.
    """
    spark = frame.sparkSession
    values = getattr(frame._jdf, "as")(jvm(spark).org.apache.spark.sql.Encoders.BINARY()).toJavaRDD()
    return RDD(values, spark.sparkContext, NoOpSerializer()).toLocalIterator(prefetchPartitions=True)


def _frame_of(rows: Any, like: DataFrame) -> DataFrame:
    spark = like.sparkSession
    return DataFrame(spark._jsparkSession.createDataFrame(rows, like._jdf.schema()), spark)
