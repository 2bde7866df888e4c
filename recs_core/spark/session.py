"""Starting Spark, and the SQL options that reading relies on."""

import atexit
import logging
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from pyspark.errors import PySparkRuntimeError
from pyspark.sql import SparkSession

from recs_core.errors import InputError, first_line
from recs_core.spark import gateway, versions
from recs_core.spark.messages import RECORDS_A_BATCH
from recs_core.spark.runtimes import runtime_of

_FATAL_ERRORS = "org.apache.spark.util.SparkUncaughtExceptionHandler"
# Each gives way to a --conf of the same name.
_DEFAULTS = {
    "spark.log.level": "OFF",  # A failure still arrives as an exception, with its cause.
    "spark.sql.artifact.isolation.enabled": "false",  # Lets one query reuse the code compiled for another.
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    # Or glibc hands a task's arrays back to the system, and the next task faults their pages in again.
    "spark.executorEnv.MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "spark.executorEnv.MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}
_BYTES_A_BATCH = "spark.sql.execution.arrow.maxBytesPerBatch"
_BATCHES = {
    RECORDS_A_BATCH: "65536",
    _BYTES_A_BATCH: "2097152",  # Blocks reach Python twice as fast as at 64 MB.
}
_BATCHES_OF_SPARK_3 = {RECORDS_A_BATCH: "2048"}  # It has no bound on bytes, so more rows mean smaller cells.


def start_spark(name: str, uses_catalog: bool = False) -> SparkSession:
    """Join the running session, or else the server in SPARK_REMOTE, or else start one."""
    for logger in ("DataFrameQueryContextLogger", "SQLQueryContextLogger"):  # They repeat errors as JSON.
        logging.getLogger(logger).disabled = True
    if (spark := SparkSession.getActiveSession()) is None:
        address = os.environ.get("SPARK_REMOTE")
        spark = _connect(name, address) if address else _launch(name, uses_catalog)
    runtime_of(spark).require_supported()
    return spark


def _connect(name: str, address: str) -> SparkSession:
    try:
        spark = SparkSession.builder.remote(address).appName(name).getOrCreate()
    except ImportError as error:
        raise InputError(
            f"{first_line(error)} For Spark Connect, run: pip install 'pyspark[connect]'"
        ) from None
    atexit.register(spark.stop)  # Or the server would keep the session's blocks and files for an hour.
    for key, value in _BATCHES.items():
        spark.conf.set(key, value)
    return spark


def _launch(name: str, uses_catalog: bool) -> SparkSession:
    _require_java()
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    try:
        conf = gateway.submitted_conf()
    except PySparkRuntimeError as error:
        if "JAVA_GATEWAY_EXITED" not in str(error):
            raise
        raise InputError(
            "Spark's JVM did not start, and says why above. Spark 4 needs Java 17 or 21."
        ) from None
    spark_version, java_version = gateway.jvm_versions()
    versions.require_a_working_jvm(spark_version, java_version)
    for key, value in (
        _DEFAULTS | (_BATCHES_OF_SPARK_3 if spark_version.startswith("3.") else _BATCHES)
    ).items():
        conf.setIfMissing(key, value)
    conf.set("spark.ui.showConsoleProgress", "false")  # Steps show their own. A plain `python` turns it on.
    if conf.get("spark.master", "local").startswith("local"):
        conf.setIfMissing("spark.ui.enabled", "false")  # Its web server takes seconds to start.
        # Here Spark never ends its wait for a better place, so a stage on both HDFS and a cache would hang.
        conf.setIfMissing("spark.locality.wait", "0")
    if uses_catalog:  # Spark's own default forgets its tables when the job ends.
        conf.setIfMissing("spark.sql.catalogImplementation", "hive")
    spark = SparkSession.builder.appName(name).config(conf=conf).getOrCreate()
    # A JVM that runs out of memory exits at once, and this logger has its last words.
    log4j = gateway.jvm(spark).org.apache.logging.log4j
    log4j.core.config.Configurator.setLevel(_FATAL_ERRORS, log4j.Level.ERROR)
    return spark


def reading_options(spark: SparkSession, timezone: str) -> AbstractContextManager[None]:
    """Make Spark 3.5 and 4 read alike, and then give a notebook its own options back."""
    options = {
        "spark.sql.session.timeZone": timezone,
        "spark.sql.ansi.enabled": "true",  # Otherwise '0.5' is silently read as the integer 0.
        "spark.sql.legacy.timeParserPolicy": "CORRECTED",
        "spark.sql.legacy.parquet.nanosAsLong": "true",  # pandas writes such times, and Spark refuses them.
        "spark.sql.legacy.javaCharsets": "true",
        "spark.sql.legacy.codingErrorAction": "true",  # A bad byte in a field that is not used stops nothing.
        "spark.sql.csv.parser.columnPruning.enabled": "false",  # Pruning hides rows with too many fields.
    }
    return sql_options(spark, options)


def narrow_rows(spark: SparkSession) -> AbstractContextManager[None]:
    """Bound batches by rows alone. With any lower bound, Spark 4 weighs a batch after each row it adds."""
    return sql_options(spark, {_BYTES_A_BATCH: str(2**31 - 1)})


@contextmanager
def sql_options(spark: SparkSession, options: dict[str, str]) -> Iterator[None]:
    previous = {key: spark.conf.get(key, None) for key in options}
    for key, value in options.items():
        spark.conf.set(key, value)
    try:
        yield
    finally:
        for key, was in previous.items():
            if was is None:
                spark.conf.unset(key)
            else:
                spark.conf.set(key, was)


def _require_java() -> None:
    home = os.environ.get("JAVA_HOME")
    if not shutil.which("java", path=os.path.join(home, "bin") if home else None):
        raise InputError(
            "Spark needs Java 17 or 21, and none was found in JAVA_HOME or on PATH. "
            "Install it: 'apt install openjdk-17-jre-headless' or 'brew install openjdk@17'."
        )
