"""Opening a file, folder, glob, catalog table or other source with Spark's readers."""

import re
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recs_core.columns import DELIVERED
from recs_core.config.periods import Period
from recs_core.config.sources import EventSettings, Source
from recs_core.console import log
from recs_core.errors import ErrorCollector, InputError, first_line
from recs_core.inputs import typed_files
from recs_core.inputs.csv_files import open_csv
from recs_core.inputs.folders import check_files, managed_table
from recs_core.inputs.table import FAULT, MALFORMED, ORIGIN, Table
from recs_core.inputs.text_lines import require_separate_objects, with_faults
from recs_core.spark.gateway import SPARK_ERRORS
from recs_core.spark.runtimes import analysed
from recs_core.storage.location import Location

_FORMATS = {"parquet": "parquet", "pq": "parquet", "orc": "orc", "csv": "csv", "tsv": "csv"}
_FORMATS |= dict.fromkeys(("json", "jsonl", "ndjson"), "json")
_COMPRESSED = {".gz", ".bz2", ".zst", ".snappy", ".lz4", ".deflate"}


def open_table(
    spark: SparkSession,
    section: str,
    source: Source,
    period: Period | None,
    errors: ErrorCollector | None = None,
) -> Table:
    try:
        table = _open(spark, section, source, period)
        analysed(table.frame)
    except SPARK_ERRORS as error:
        place, cause = source.path or source.table or source.format, first_line(error)
        if "DATA_SOURCE_NOT_FOUND" in cause or "No suitable driver" in cause:
            cause += " Give spark-submit that source's jar, with --packages or --jars."
        raise InputError(f"Cannot open [{section}] at {place}: {cause}") from None
    return apply_sql_and_where(replace(table, errors=errors), period)


def apply_sql_and_where(table: Table, period: Period | None) -> Table:
    """Apply the table's `sql`, and then its `where`."""
    sql, where = (text and with_period(text, period) for text in (table.source.sql, table.source.where))
    return (_queried(table, sql) if sql else table).where(where)


def with_period(text: str, period: Period | None) -> str:
    if period is None and "{period}" in text:
        raise InputError(f"{text!r} depends on the period, so give --period.")
    return text.replace("{period}", period.label) if period else text


def _open(spark: SparkSession, section: str, source: Source, period: Period | None) -> Table:
    reader = spark.read.options(**source.options)
    if source.path:
        return _open_files(spark, section, source, with_period(source.path, period))
    if source.table:
        return Table(section, _marked(source, reader.table(source.table)), source)
    if source.format and source.format.lower() not in _FORMATS:
        return Table(section, reader.format(source.format).load(), source)
    if source.is_in_catalog:
        return Table(section, spark.range(0).select(), source)
    raise InputError(f"Set {section}.path to a file, folder or glob, or {section}.table to a catalog table.")


def _open_files(spark: SparkSession, section: str, source: Source, path: str) -> Table:
    options = {key.lower(): value for key, value in source.options.items()}
    if source.format and source.format.lower() not in _FORMATS:  # Its path need not be that of a file.
        return Table(
            section, _marked(source, spark.read.options(**options).load(path, source.format)), source
        )
    location = Location.of(spark, path, f"{section}.path")
    if (example := next(location.data_files(), None)) is None:
        raise InputError(f"{section}.path matches no file: {location}")
    if managed := managed_table(example):
        return _open_managed(section, source, location, *managed)
    if not (form := _FORMATS.get(named := (source.format or _extension(example.name)).lower())):
        raise InputError(
            f"{example.name} does not say what it holds. Name it, as in {section}.format = 'csv'."
        )
    if form == "csv":
        usual = "\t" if "tsv" in (named, _extension(example.name)) else ","
        options["sep"] = separator = str(options.get("sep", options.get("delimiter", usual)))
        frame = open_csv(location, section, source, options, partial(_marked, source))
        table = Table(section, frame, source, separator.replace("\\t", "\t"))
    elif source.columns or source.title_rows:
        raise InputError(f"{section}.columns and {section}.title_rows are for CSV files; remove them.")
    else:
        if form == "json":
            options = _json_options(options)
            require_separate_objects(section, location, options)
        reader = spark.read.format(form).options(**options)
        frame, left_out = typed_files.load(reader, location.address, example, form, source)
        frame = _marked(source, frame)
        frame = typed_files.with_nanosecond_times(frame, example) if form == "parquet" else frame
        if form == "json" and MALFORMED not in frame.columns:  # Its rows can still be garbled.
            frame = frame.withColumn(MALFORMED, F.lit(None).cast("string"))
        table = Table(section, frame, source, left_out=left_out)
    if not table.names or re.search("\r(?!\n)", "".join(table.names)):
        raise InputError(f"[{section}] has no usable header. {table.advice('')}")
    check_files(section, location, table.frame)
    return with_faults(table) if table.is_text else table


def _json_options(given: dict[str, Any]) -> dict[str, Any]:
    """Name an encoding, so that a bad byte costs a character and not its line. That needs a line end too."""
    is_by_line = "encoding" in given or str(given.get("multiline")).lower() != "true"
    decoded = {"encoding": given.get("charset", "UTF-8"), "linesep": "\n"} if is_by_line else {}
    return {"columnnameofcorruptrecord": MALFORMED, **decoded, **given}


def _open_managed(section: str, source: Source, location: Location, form: str, root: Location) -> Table:
    """Read a table by its own log, since its folder also holds rows that have been deleted."""
    complaint = f"{root} is a table in the format {form!r}, whose files also hold deleted and replaced rows."
    if source.format or location.uri != root.uri:
        raise InputError(f"{complaint} Set {section}.path = {str(root)!r} and {section}.format = {form!r}.")
    log.info(f"Reading [{section}] as {form}")
    try:
        return Table(
            section,
            _marked(source, analysed(root.spark.read.options(**source.options).load(root.uri, form))),
            source,
        )
    except SPARK_ERRORS as error:
        raise InputError(
            f"{complaint} Give spark-submit that format's package and settings, or export the table as plain "
            f"Parquet. Spark says: {first_line(error)}"
        ) from None


def _queried(table: Table, sql: str) -> Table:
    """Run a query over the rows that could be read. The others pass it by, to be rejected."""
    spark, readable = table.frame.sparkSession, table.frame.where(~table.malformed).drop(MALFORMED, FAULT)

    def as_a_subquery(text: str) -> DataFrame:  # So it cannot be a command.
        text = text.rstrip("; \n").replace("{", "{{").replace("}", "}}")
        return analysed(
            spark.sql(f"WITH source AS (SELECT * FROM {{rows}}) SELECT * FROM (\n{text}\n)", rows=readable)
        )

    try:
        rows = table.with_numbers(sql, as_a_subquery)
    except SPARK_ERRORS as error:
        cause = first_line(error).split(" Did you mean")[0]
        raise InputError(
            f"{table.section}.sql fails: {cause}\nIts table is named source. {table.advice(sql)}"
        ) from None
    if table.is_text:
        rows = rows.unionByName(table.frame.where(table.malformed).select(MALFORMED, FAULT), True)
    return replace(table, frame=rows, unfiltered=table.frame if table.names else None)


def _marked(source: Source, frame: DataFrame) -> DataFrame:
    """Add each row's origin, if a later row can correct an earlier one."""
    if not (isinstance(source, EventSettings) and source.id):
        return frame
    file, place = F.col("_metadata"), F.monotonically_increasing_id()
    delivered = F.unix_micros(file["file_modification_time"]).alias(DELIVERED)
    try:
        return analysed(
            frame.withColumn(ORIGIN, F.struct(delivered, file["file_path"], file["file_block_start"], place))
        )
    except AnalysisException:  # The source is not made of files.
        return frame


def format_of(name: str) -> str | None:
    return _FORMATS.get(_extension(name))


def _extension(name: str) -> str:
    suffixes = [suffix for suffix in PurePosixPath(name.lower()).suffixes if suffix not in _COMPRESSED]
    return suffixes[-1][1:] if suffixes else ""
