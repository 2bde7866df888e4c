"""Starting Spark, and the SQL options that reading relies on."""

import atexit
import logging
import os
import shutil
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from weakref import WeakKeyDictionary

from pyspark import SparkConf
from pyspark.errors import PySparkRuntimeError
from pyspark.sql import SparkSession

from recs_core.errors import InputError, first_line
from recs_core.spark import gateway, versions
from recs_core.spark.messages import RECORDS_PER_BATCH
from recs_core.spark.runtimes import runtime_of

_FATAL_ERROR_LOGGER = "org.apache.spark.util.SparkUncaughtExceptionHandler"
_JSON_ERROR_LOGGERS = ("DataFrameQueryContextLogger", "SQLQueryContextLogger")  # They repeat errors as JSON.
_BYTES_PER_BATCH = "spark.sql.execution.arrow.maxBytesPerBatch"

# The options of a Spark that a job starts for itself. A --conf of the same name overrides each.
_DEFAULT_OPTIONS = {
    "spark.log.level": "OFF",  # A failure still arrives as an exception, with its cause.
    "spark.sql.artifact.isolation.enabled": "false",  # Lets one query reuse the code compiled for another.
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    "spark.sql.icu.caseMappings.enabled": "false",  # With ICU, the first `lower` takes several seconds.
    # Without these, glibc hands a task's arrays back to the system, and the next task faults their pages in.
    "spark.executorEnv.MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "spark.executorEnv.MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}
_LOCAL_MODE_OPTIONS = {
    "spark.ui.enabled": "false",  # The UI's web server takes seconds to start.
    # In local mode Spark's wait for locality never ends, so a stage on both HDFS and a cache would hang.
    "spark.locality.wait": "0",
}
_BATCH_OPTIONS = {
    RECORDS_PER_BATCH: "65536",
    _BYTES_PER_BATCH: "2097152",  # Blocks reach Python twice as fast as at 64 MB.
}
# Spark 3.5 has no bound on a batch's bytes, so more rows in a batch would mean smaller cells.
_BATCH_OPTIONS_OF_SPARK_3 = {RECORDS_PER_BATCH: "2048"}

# For each session and each option that `sql_options` has set: its values by who wants them, oldest first.
_CLAIMS: WeakKeyDictionary[SparkSession, dict[str, dict[object, str | None]]] = WeakKeyDictionary()
_CLAIMS_LOCK = threading.Lock()


def start_spark(name: str, uses_catalog: bool = False) -> SparkSession:
    """Return the running session, or else connect to the server in SPARK_REMOTE, or else start Spark.

    `uses_catalog` says that the job reads or writes catalog tables.
    """
    for logger in _JSON_ERROR_LOGGERS:
        logging.getLogger(logger).disabled = True
    spark = SparkSession.getActiveSession()
    if spark is None:
        address = os.environ.get("SPARK_REMOTE")
        spark = _connect(name, address) if address else _launch(name, uses_catalog)
    runtime_of(spark).require_supported()
    return spark


def reading_options(spark: SparkSession, timezone: str) -> AbstractContextManager[None]:
    """Make Spark 3.5 and 4 read alike inside the `with`. Afterwards a notebook has its own options back."""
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


def batches_bounded_by_rows(spark: SparkSession) -> AbstractContextManager[None]:
    """Bound Arrow batches only by their number of rows inside the `with`, which suits many small rows.

    With any bound on bytes below the largest int, Spark 4 measures a batch again after each row that it adds.
    """
    return sql_options(spark, {_BYTES_PER_BATCH: str(2**31 - 1)})


@contextmanager
def sql_options(spark: SparkSession, options: dict[str, str]) -> Iterator[None]:
    """Set these options of the session inside the `with`, and restore the earlier values afterwards.

    Threads may overlap, as those of a parallel CrossValidator do. The caller's own value of an option comes
    back when the last of them ends.
    """
    claim = object()
    with _CLAIMS_LOCK:
        claims_by_key = _CLAIMS.setdefault(spark, {})
        for key, value in options.items():
            if key not in claims_by_key:
                claims_by_key[key] = {"the caller's": spark.conf.get(key, None)}
            claims_by_key[key][claim] = value
            spark.conf.set(key, value)
    try:
        yield
    finally:
        with _CLAIMS_LOCK:
            for key in options:
                del claims_by_key[key][claim]
                *earlier_values, latest_value = claims_by_key[key].values()
                if not earlier_values:
                    del claims_by_key[key]
                if latest_value is None:
                    spark.conf.unset(key)
                else:
                    spark.conf.set(key, latest_value)


def _connect(name: str, address: str) -> SparkSession:
    """Open a session on a server of Spark Connect."""
    try:
        spark = SparkSession.builder.remote(address).appName(name).getOrCreate()
    except ImportError as error:
        raise InputError(
            f"{first_line(error)} For Spark Connect, run: pip install 'pyspark[connect]'"
        ) from None
    atexit.register(spark.stop)  # Or the server would keep the session's blocks and files for an hour.
    for key, value in _BATCH_OPTIONS.items():
        spark.conf.set(key, value)
    return spark


def _launch(name: str, uses_catalog: bool) -> SparkSession:
    """Start a session of classic Spark, with our options wherever spark-submit has set none."""
    _require_java()
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    conf = _start_jvm()
    spark_version, java_version = gateway.jvm_versions()
    versions.require_a_working_jvm(spark_version, java_version)

    is_local = conf.get("spark.master", "local").startswith("local")
    for key, value in _default_options(spark_version, is_local, uses_catalog).items():
        conf.setIfMissing(key, value)
    # Our steps show their own progress. A plain `python` turns Spark's bar on, so a default would not do.
    conf.set("spark.ui.showConsoleProgress", "false")

    spark = SparkSession.builder.appName(name).config(conf=conf).getOrCreate()
    _log_fatal_errors(spark)
    return spark


def _require_java() -> None:
    """Raise an error with advice if there is no `java` where Spark will look for it."""
    java_home = os.environ.get("JAVA_HOME")
    search_path = os.path.join(java_home, "bin") if java_home else None  # None stands for PATH.
    if not shutil.which("java", path=search_path):
        raise InputError(
            "Spark needs Java 17 or 21, and none was found in JAVA_HOME or on PATH. "
            "Install it: 'apt install openjdk-17-jre-headless' or 'brew install openjdk@17'."
        )


def _start_jvm() -> SparkConf:
    """Start or join the driver's JVM, and return the options that spark-submit was given."""
    try:
        return gateway.submitted_conf()
    except PySparkRuntimeError as error:
        if "JAVA_GATEWAY_EXITED" not in str(error):
            raise
        raise InputError(
            "Spark's JVM did not start, and says why above. Spark 4 needs Java 17 or 21."
        ) from None


def _default_options(spark_version: str, is_local: bool, uses_catalog: bool) -> dict[str, str]:
    """Return the options for a Spark that a job starts for itself. A --conf overrides each.

    They silence Spark's log and size the Arrow batches that go to Python, which Spark 3.5 can bound only by
    rows. Local mode also goes without the UI and the wait for locality. `uses_catalog` says that the job
    reads or writes catalog tables.
    """
    batch_options = _BATCH_OPTIONS_OF_SPARK_3 if spark_version.startswith("3.") else _BATCH_OPTIONS
    options = _DEFAULT_OPTIONS | batch_options
    if is_local:
        options |= _LOCAL_MODE_OPTIONS
    if uses_catalog:  # Spark's default catalog forgets its tables when the job ends.
        options["spark.sql.catalogImplementation"] = "hive"
    return options


def _log_fatal_errors(spark: SparkSession) -> None:
    """Turn one logger back on. A JVM that runs out of memory exits at once, and only that logger says why."""
    log4j = gateway.jvm(spark).org.apache.logging.log4j
    log4j.core.config.Configurator.setLevel(_FATAL_ERROR_LOGGER, log4j.Level.ERROR)
