"""Opening a file, folder, glob or catalog table with Spark's readers."""

from functools import partial
from pathlib import PurePosixPath

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import LongType

from recs_core.columns import DELIVERED
from recs_core.config import Period, Source
from recs_core.config.settings import EventSettings
from recs_core.data.csv_files import open_csv
from recs_core.data.table import MALFORMED, ORIGIN, Table, quoted
from recs_core.engine import SPARK_ERRORS, Location
from recs_core.errors import InputError, first_line

_FORMATS = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".orc": "orc",
    ".csv": "csv",
    ".tsv": "csv",
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
}
_COMPRESSED = {".gz", ".bz2", ".zst", ".snappy", ".lz4", ".deflate"}


def open_table(spark: SparkSession, section: str, source: Source, period: Period | None) -> Table:
    return as_table(section, _open(spark, section, source, period), source, period)


def as_table(section: str, frame: DataFrame, source: Source, period: Period | None) -> Table:
    return Table(section, frame, source).where(source.where and with_period(source.where, period))


def _open(spark: SparkSession, section: str, source: Source, period: Period | None) -> DataFrame:
    try:
        if source.table:
            return _marked(source, spark.read.options(**source.options).table(source.table))
        if source.path:
            return _open_files(spark, section, source, with_period(source.path, period))
    except SPARK_ERRORS as error:
        raise InputError(
            f"Cannot open [{section}] at {source.path or source.table}: {first_line(error)}"
        ) from None
    raise InputError(f"Set {section}.path to a file, folder or glob, or {section}.table to a catalog table.")


def with_period(text: str, period: Period | None) -> str:
    if period is None and "{period}" in text:
        raise InputError(f"{text!r} depends on the period, so give --period.")
    return text.replace("{period}", period.label) if period else text


def _open_files(spark: SparkSession, section: str, source: Source, path: str) -> DataFrame:
    location = Location.of(spark, path, f"{section}.path")
    if (example := next(location.data_files(), None)) is None:
        raise InputError(f"{section}.path matches no file: {location}")
    extension = _extension(example.name)
    if not (form := source.format or _FORMATS.get(extension)):
        raise InputError(
            f"Set {section}.format, such as 'csv', 'json' or 'parquet': {example.name} does not say."
        )
    options = {key.lower(): value for key, value in source.options.items()}
    if form.lower() == "csv":
        if extension == ".tsv" and "delimiter" not in options:
            options = {"sep": "\t"} | options
        return open_csv(location, section, source, options, partial(_marked, source))
    if source.columns or source.title_rows:
        raise InputError(f"{section}.columns and {section}.title_rows are for CSV files; remove them.")
    if form.lower() == "json":
        options = {"columnnameofcorruptrecord": MALFORMED} | options
    frame = _marked(source, spark.read.format(form).options(**options).load(location.uri))
    return _with_nanosecond_times(frame, example) if form.lower() == "parquet" else frame


def _marked(source: Source, frame: DataFrame) -> DataFrame:
    """Add each row's origin, if a later row can correct an earlier one."""
    if not (isinstance(source, EventSettings) and source.id):
        return frame
    file, place = F.col("_metadata"), F.monotonically_increasing_id()
    delivered = F.unix_micros(file["file_modification_time"]).alias(DELIVERED)
    try:
        return frame.withColumn(
            ORIGIN, F.struct(delivered, file["file_path"], file["file_block_start"], place)
        )
    except AnalysisException:  # The source is not made of files.
        return frame


def _with_nanosecond_times(frame: DataFrame, example: Location) -> DataFrame:
    """Convert nanosecond times. Spark reads them as numbers, and only the footer says what they are."""
    for name, annotation in example.parquet_annotations().items():
        if annotation.startswith("TIMESTAMP(NANOS") and frame.schema[name].dataType == LongType():
            time = F.timestamp_micros(F.floor(quoted(name).cast("decimal(20)") / 1000).cast("long"))
            is_wall_clock = annotation.endswith("false)")
            frame = frame.withColumn(
                name, F.to_utc_timestamp(time, F.current_timezone()) if is_wall_clock else time
            )
    return frame


def _extension(name: str) -> str:
    suffixes = [suffix for suffix in PurePosixPath(name.lower()).suffixes if suffix not in _COMPRESSED]
    return suffixes[-1] if suffixes else ""
