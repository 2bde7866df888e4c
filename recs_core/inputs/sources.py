"""Opening a file, folder, glob or catalog table with Spark's readers."""

from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import LongType, StringType, StructField, StructType

from recs_core.errors import InputError
from recs_core.inputs.table import MALFORMED, first_line, quoted
from recs_core.periods import Period
from recs_core.settings import Source
from recs_core.spark.storage import Location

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
_CSV_OPTIONS: dict[str, Any] = {
    "escape": '"',  # As spreadsheets write it; Spark's own default is a backslash.
    "multiline": True,
    "linesep": "\n",  # A CR before it is trimmed. Left to guess, Spark joins lines whose ends differ.
    "columnnameofcorruptrecord": MALFORMED,
    "enforceschema": False,  # Otherwise a file with its columns in another order is read by position.
    "ignoreleadingwhitespace": True,
    "ignoretrailingwhitespace": True,
}


def open_source(spark: SparkSession, section: str, source: Source, period: Period | None) -> DataFrame:
    """All rows of the source. Text formats give text columns, so that ids stay as they were written."""
    try:
        if source.table:
            return spark.read.options(**source.options).table(source.table)
        if source.path:
            return _open_files(spark, section, source, with_period(source.path, period))
    except (PySparkException, Py4JJavaError) as error:
        cause = first_line(error.java_exception if isinstance(error, Py4JJavaError) else error)
        raise InputError(f"Cannot open [{section}] at {source.path or source.table}: {cause}") from None
    raise InputError(f"Set {section}.path to a file, folder or glob, or {section}.table to a catalog table.")


def with_period(text: str, period: Period | None) -> str:
    if period is None and "{period}" in text:
        raise InputError(f"{text!r} depends on the period, so give --period.")
    return text.replace("{period}", period.label) if period else text


def _open_files(spark: SparkSession, section: str, source: Source, path: str) -> DataFrame:
    location = Location.of(spark, path)
    if (example := location.first_file()) is None:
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
        return _open_csv(spark, section, location.uri, source.columns, options)
    if source.columns:
        raise InputError(f"{section}.columns is for CSV files without a header; remove it.")
    if form.lower() == "json":
        options = {"columnnameofcorruptrecord": MALFORMED} | options
    frame = spark.read.format(form).options(**options).load(location.uri)
    return _with_nanosecond_times(frame, example) if form.lower() == "parquet" else frame


def _with_nanosecond_times(frame: DataFrame, example: Location) -> DataFrame:
    """Spark reads them as plain numbers, and only the file's footer says that they are times."""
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


def _open_csv(spark: SparkSession, section: str, uri: str, names: list[str] | None, given: dict) -> DataFrame:
    options: dict[str, Any] = {**_CSV_OPTIONS, "header": names is None, **given}
    found = spark.read.options(**options).csv(uri)
    if not found.columns:
        raise InputError(f"[{section}] is empty: {uri} has no rows.")
    # Spark renames a blank or repeated heading after its position, and then fails its own header check.
    is_renamed = any(name.endswith(str(place)) for place, name in enumerate(found.columns))
    if is_renamed and not names:
        _require_one_header(spark, section, found.inputFiles(), options)
    if is_renamed or names:
        options["enforceschema"] = True
    names = names or found.columns
    schema = StructType([StructField(name, StringType()) for name in (*names, MALFORMED)])
    rows = spark.read.options(**options).schema(schema).csv(uri)
    # A spreadsheet saves an empty row as a line of separators.
    return rows.where(F.coalesce(*map(quoted, names)).isNotNull())


def _require_one_header(spark: SparkSession, section: str, files: list[str], options: dict[str, Any]) -> None:
    headers = {
        tuple(spark.read.options(**options).csv(unquote(file)).columns): file for file in sorted(files)
    }
    if len(found := [file for header, file in headers.items() if header]) > 1:
        raise InputError(
            f"Cannot read [{section}]: the headers of {found[0]} and {found[1]} differ. "
            "The files must have the same columns in the same order."
        )
