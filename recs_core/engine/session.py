"""Starting Spark, and the SQL options that reading relies on."""

import logging
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from pyspark.sql import SparkSession

from recs_core.engine import gateway
from recs_core.errors import InputError

_FATAL_ERRORS = "org.apache.spark.util.SparkUncaughtExceptionHandler"
# Each gives way to a --conf of the same name.
_DEFAULTS = {
    "spark.log.level": "OFF",  # A failure still arrives as an exception, with its cause.
    "spark.sql.artifact.isolation.enabled": "false",  # Lets one query reuse the code compiled for another.
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    "spark.sql.execution.arrow.maxRecordsPerBatch": "65536",
    "spark.sql.execution.arrow.maxBytesPerBatch": "2097152",  # Blocks reach Python twice as fast as at 64 MB.
}


def start_spark(name: str, uses_catalog: bool = False) -> SparkSession:
    if running := SparkSession.getActiveSession():
        return running
    _require_java()
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    conf = gateway.submitted_conf()
    for key, value in _DEFAULTS.items():
        conf.setIfMissing(key, value)
    conf.set("spark.ui.showConsoleProgress", "false")  # Steps show their own. A plain `python` turns it on.
    if conf.get("spark.master", "local").startswith("local"):
        conf.setIfMissing("spark.ui.enabled", "false")  # Its web server takes seconds to start.
    if uses_catalog:  # Spark's own default forgets its tables when the job ends.
        conf.setIfMissing("spark.sql.catalogImplementation", "hive")
    for logger in ("DataFrameQueryContextLogger", "SQLQueryContextLogger"):  # They repeat errors as JSON.
        logging.getLogger(logger).disabled = True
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
