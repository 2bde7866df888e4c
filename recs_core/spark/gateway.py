"""The calls of classic Spark that need the driver's JVM or a private name. Spark Connect has neither.

Each says why no public call does the job, and has a test in tests/recs_core/spark/test_gateway.py.
A value typed `Any` here is a JVM object, reached through Py4J.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
from py4j.protocol import Py4JError, Py4JJavaError
from pyspark import RDD, SparkConf, SparkContext, StorageLevel
from pyspark.errors import PySparkException
from pyspark.serializers import NoOpSerializer
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas import types

STORE_ERRORS = (Py4JError, OSError)  # What a failed call to a filesystem raises.
SPARK_ERRORS = (PySparkException, Py4JJavaError)  # What a failed query raises.

arrow_schema = types.to_arrow_schema
spark_schema = types.from_arrow_schema

_CACHED_RDD = "cached_rdd"  # The attribute in which a frame from `cache` keeps its persisted RDD.


def jvm(spark: SparkSession) -> Any:
    """Return the root of the JVM's packages, as in `jvm(spark).org.apache.hadoop`."""
    return spark.sparkContext._jvm


def java_array(spark: SparkSession, java_class: Any, element: Any) -> Any:
    """Return a Java array of one element, for a method with variable arguments."""
    array = spark.sparkContext._gateway.new_array(java_class, 1)  # type: ignore[union-attr]
    array[0] = element
    return array


def hadoop_configuration(spark: SparkSession) -> Any:
    """Return Hadoop's configuration with the session's options, which the SparkContext's copy lacks."""
    return spark._jsparkSession.sessionState().newHadoopConf()


def submitted_conf() -> SparkConf:
    """Return the options that spark-submit was given. A `SparkConf` sees them only once the JVM is up."""
    SparkContext._ensure_initialized()
    return SparkConf()


def jvm_versions() -> tuple[str, str]:
    """Return the versions of Spark and of Java, even where no session can be made with them."""
    SparkContext._ensure_initialized()
    packages: Any = SparkContext._jvm
    spark_package = _scala_object(packages.org.apache.spark, "package")
    return spark_package.SPARK_VERSION(), packages.System.getProperty("java.specification.version")


def error_trace(error: BaseException | None) -> str:
    """Return the text of an error and all its causes. Spark leaves the JVM's causes out of `str(error)`."""
    if error is None:
        return ""
    jvm_trace = getattr(error, "_stackTrace", "")
    cause = error.__cause__ or error.__context__
    return f"{error}\n{jvm_trace}\n{error_trace(cause)}"


def task_progress(spark: SparkSession) -> tuple[int, int]:
    """Return how many tasks of the running stages have finished, and how many those stages have."""
    tracker = spark.sparkContext.statusTracker()
    stages = [stage for stage in map(tracker.getStageInfo, tracker.getActiveStageIds()) if stage]
    finished_tasks = sum(stage.numCompletedTasks for stage in stages)
    all_tasks = sum(stage.numTasks for stage in stages)
    return finished_tasks, all_tasks


@contextmanager
def naming_jobs(spark: SparkSession, name: str) -> Iterator[None]:
    """Give the Spark jobs that start inside the `with` this name in Spark's UI and its event log."""
    earlier_name = spark.sparkContext.getLocalProperty("spark.job.description")
    spark.sparkContext.setJobDescription(name)
    try:
        yield
    finally:
        spark.sparkContext.setJobDescription(earlier_name)  # type: ignore[arg-type]


def withdraw_files(spark: SparkSession, prefix: str) -> list[str]:
    """Undo `addFile` for the files whose names start with `prefix`. Spark has no call for that.

    An executor also keeps a copy of each file in its download cache, named after the hash of the file's URL
    and the time when the file was added. Returns the prefixes of those copies' names.
    """
    urls = [url for url in spark.sparkContext.listFiles if url.rpartition("/")[2].startswith(prefix)]
    copy_prefixes = []
    # The SparkContext has a map of added files for each session. Removing a URL there undoes `addFile`.
    sessions = spark.sparkContext._jsc.sc().addedFiles().valuesIterator()
    while sessions.hasNext():
        added_time_by_url = sessions.next()
        for url in urls:
            added_time = added_time_by_url.remove(url)
            if added_time.isDefined():
                url_hash = jvm(spark).java.util.Objects.hashCode(url)
                copy_prefixes.append(f"{url_hash}{added_time.get()}_")
    return copy_prefixes


def cache(frame: DataFrame, name: str, level: StorageLevel) -> tuple[DataFrame, Callable[[], None]]:
    """Cache a frame on first use and cut its plan. Returns the cached frame, and a call that uncaches it.

    Unlike with `persist`, plans do not nest in a loop. Unlike with `localCheckpoint`, Spark can still
    recompute what a lost executor held.
    """
    jvm_level = frame.sparkSession.sparkContext._getJavaStorageLevel(level)
    rdd = frame._jdf.rdd().setName(name).persist(jvm_level)
    cached = _frame_of(rdd, like=frame)
    # A later zip takes the RDD from this attribute, which keeps its lineage short.
    vars(cached)[_CACHED_RDD] = rdd
    return cached, lambda: rdd.unpersist(False)  # False: do not wait for the executors.


def zip_partitions(frames: Sequence[DataFrame]) -> DataFrame:
    """Return a frame whose partition n has the rows of every frame's partition n, in the frames' order.

    The frames have one schema, and the same number of partitions or none. A union of DataFrames would need
    a shuffle for this. A union of RDDs needs none, provided that they all have the same partitioner.
    """
    spark = frames[0].sparkSession
    rdds = [_rdd_of(frame) for frame in frames]
    # A frame that Spark knows to be empty has no partitions.
    rdds = [rdd for rdd in rdds if rdd.getNumPartitions() > 0]
    if not rdds:
        return frames[0]
    partitioned = jvm(spark).PythonUtils.toSeq(_with_one_partitioner(spark, rdds))
    union = spark.sparkContext._jsc.sc().union(partitioned, rdds[0].elementClassTag())
    return _frame_of(union, like=frames[0])


def to_arrow(frame: DataFrame) -> pa.Table:
    """Collect a frame that is known to be small. Spark 3.5 has no `toArrow`."""
    batches = frame._collect_as_arrow()  # type: ignore[operator]
    if not batches:
        return arrow_schema(frame.schema).empty_table()
    return pa.Table.from_batches(batches)


def each_binary(frame: DataFrame) -> Iterator[bytes]:
    """Yield the values of a frame's only column, which is binary, collecting a partition at a time.

    Pickled rows take over twice as long, and the JVM never frees the rows of a DataFrame's own iterator.
    """
    spark = frame.sparkSession
    encoder = jvm(spark).org.apache.spark.sql.Encoders.BINARY()
    values = getattr(frame._jdf, "as")(encoder).toJavaRDD()  # `as` is a keyword of Python.
    return RDD(values, spark.sparkContext, NoOpSerializer()).toLocalIterator(prefetchPartitions=True)


def _with_one_partitioner(spark: SparkSession, rdds: list[Any]) -> list[Any]:
    """Return the RDDs with every row where it was, but declared to have the same partitioner.

    Spark has no call that declares a partitioner, but `zipPartitions` can pass on that of its first input.
    So each RDD is zipped as the second input to an empty, partitioned RDD, and only its own rows are kept.
    Partitioning the empty RDD is formally a shuffle, with no tasks and no data.
    """
    apache_spark = jvm(spark).org.apache.spark
    partitioner = apache_spark.HashPartitioner(rdds[0].getNumPartitions())
    no_pairs = apache_spark.api.java.JavaPairRDD.fromJavaRDD(spark.sparkContext._jsc.emptyRDD())
    empty = no_pairs.partitionBy(partitioner).rdd()

    preserves_partitioning = True
    keep_second = _second_argument_function(spark)
    row_type = rdds[0].elementClassTag()
    return [empty.zipPartitions(rdd, preserves_partitioning, keep_second, row_type, row_type) for rdd in rdds]


def _second_argument_function(spark: SparkSession) -> Any:
    """Return the Scala function `(first, second) => second`, in a form that executors can load.

    The package has no jar to define a function in, so this one is put together from Scala's standard library:
    `Function.uncurried(Map.empty.withDefaultValue(identity))`. That map acts as `first => identity`.

    Zipping blocks with no shuffle passes it to `RDD.zipPartitions`, to keep only the second RDD's rows.
    """
    scala = jvm(spark).scala
    # `Predef.$conforms` is Scala's own serializable identity function.
    identity = getattr(_scala_object(scala, "Predef"), "$conforms")()
    curried = _scala_object(scala.collection.immutable, "Map").empty().withDefaultValue(identity)

    # The overloads of `uncurried` differ only in their return types, so Py4J would pick one by chance.
    invoke = jvm(spark).java.lang.invoke
    signature = invoke.MethodType.methodType(
        scala.Function2._java_lang_class, scala.Function1._java_lang_class
    )
    lookup = invoke.MethodHandles.publicLookup()
    uncurried = lookup.findStatic(scala.Function._java_lang_class, "uncurried", signature)
    return uncurried.invokeWithArguments([curried])


def _scala_object(package: Any, name: str) -> Any:
    """Return the singleton that Scala declares as `object <name>` in the package."""
    return getattr(getattr(package, f"{name}$"), "MODULE$")


def _rdd_of(frame: DataFrame) -> Any:
    """Return the JVM's RDD of a frame's rows."""
    # Going through a cached frame's plan would double a loop's lineage, and overflow the JVM's stack.
    # So `cache` leaves the persisted RDD in this attribute of the frame.
    return vars(frame).get(_CACHED_RDD) or frame._jdf.rdd()


def _frame_of(rdd: Any, like: DataFrame) -> DataFrame:
    """Make a frame of a JVM's RDD of rows, with the session and the schema of the frame `like`."""
    spark = like.sparkSession
    return DataFrame(spark._jsparkSession.createDataFrame(rdd, like._jdf.schema()), spark)
