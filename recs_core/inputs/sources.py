"""Opening a file, folder, glob, catalog table or other source with Spark's readers."""

import re
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recs_core.config.periods import Period
from recs_core.config.secrets import public_path
from recs_core.config.sources import EventSettings, Source
from recs_core.console import log
from recs_core.errors import ErrorCollector, InputError, Remedy, first_line
from recs_core.inputs.cancellations import cancelling_rows
from recs_core.inputs.csv_files import open_csv
from recs_core.inputs.folders import ManagedTable, check_input_files, find_managed_table
from recs_core.inputs.json_files import json_options, require_separate_objects
from recs_core.inputs.malformed_rows import mark_malformed_rows
from recs_core.inputs.origins import place_in_source, with_origin
from recs_core.inputs.table import MALFORMED_REASON, MALFORMED_TEXT, PLACE_IN_SOURCE, Table, sql_error_cause
from recs_core.inputs.typed_files import load_readable_columns, with_nanosecond_times
from recs_core.inputs.watched_files import WatchedFiles
from recs_core.spark.gateway import SPARK_ERRORS
from recs_core.spark.runtimes import analysed
from recs_core.storage.location import Location

# Spark's name for each format whose files we check, by a file's extension or by the setting `format`.
_FILE_FORMATS = {
    "parquet": "parquet",
    "pq": "parquet",
    "orc": "orc",
    "csv": "csv",
    "tsv": "csv",
    "json": "json",
    "jsonl": "json",
    "ndjson": "json",
}
_COMPRESSION_SUFFIXES = {".gz", ".bz2", ".zst", ".snappy", ".lz4", ".deflate"}


def open_table(
    spark: SparkSession,
    section: str,
    source: Source,
    period: Period | None,
    errors: ErrorCollector | None = None,
) -> Table:
    """Open the table that the config section `section` describes, and apply its `sql` and `where`.

    `source` has that section's settings, in which `period` replaces `{period}`. With `errors`, the table
    later adds its bad settings to that collector, and does not raise at the first.
    """
    try:
        table = _open_source(spark, section, source, period)
        analysed(table.frame)  # Spark Connect would otherwise raise only at the first use.
    except SPARK_ERRORS as error:
        source_name = public_path(source.path or "") or source.table or source.format
        cause = first_line(error)
        if "DATA_SOURCE_NOT_FOUND" in cause or "No suitable driver" in cause:
            cause += " Give spark-submit that source's jar, with --packages or --jars."
        raise InputError(f"Cannot open [{section}] at {source_name}: {cause}") from None
    return apply_sql_and_where(replace(table, errors=errors), period)


def apply_sql_and_where(table: Table, period: Period | None) -> Table:
    """Apply the table's settings `sql`, a query, and then `where`, with `{period}` filled in."""
    sql = table.source.sql
    where = table.source.where
    if sql:
        sql = _fill_in_period(sql, period)
    if where:
        where = _fill_in_period(where, period)
    if sql:
        table = _apply_query(table, sql)
    if where and isinstance(table.source, EventSettings) and table.source.id:
        table = replace(table, cancelling_rows=cancelling_rows(table, where))
    return table.where(where)


def format_of(file_name: str) -> str | None:
    """Return Spark's name for the format that a file's extension stands for, or None for other extensions."""
    return _FILE_FORMATS.get(_extension(file_name))


def _fill_in_period(text: str, period: Period | None) -> str:
    """Replace `{period}` in a path or in SQL by the period's label, such as 2011-11."""
    if "{period}" not in text:
        return text
    if period is None:
        raise InputError(f"{text!r} depends on the period, so give --period.")
    return text.replace("{period}", period.label)


def _open_source(spark: SparkSession, section: str, source: Source, period: Period | None) -> Table:
    """Open a config section's files, catalog table or other Spark source, before its `sql` and `where`."""
    reader = spark.read.options(**source.options)
    # A format other than CSV, JSON, Parquet and ORC, whose files we check ourselves.
    other_format = source.format if source.format and source.format.lower() not in _FILE_FORMATS else None
    if source.path:
        path = _fill_in_period(source.path, period)
        if other_format:  # Such a format's path need not be that of a file.
            return Table(section, with_origin(reader.load(path, other_format), source), source)
        return _open_files(Location.of(spark, path, f"{section}.path"), section, source)
    if source.table:
        return Table(section, with_origin(reader.table(source.table), source), source)
    if other_format:  # Such as JDBC.
        return Table(section, reader.format(other_format).load(), source)
    if source.is_in_catalog:  # Only `sql` is set. It names its own tables, so it starts from an empty frame.
        return Table(section, spark.range(0).select(), source)
    raise InputError(f"Set {section}.path to a file, folder or glob, or {section}.table to a catalog table.")


def _open_files(location: Location, section: str, source: Source) -> Table:
    """Open a file, folder or glob. Unless `format` is set, the first file's name gives the format."""
    first_file = next(location.data_files(), None)
    if first_file is None:
        raise InputError(f"{section}.path matches no file: {location}")
    # A Delta, Hudi or Iceberg table needs its own reader, since its files also hold deleted rows.
    managed_table = find_managed_table(first_file)
    if managed_table is not None:
        return _open_managed_table(location, section, source, managed_table)

    format_name = (source.format or _extension(first_file.name)).lower()
    if format_name not in _FILE_FORMATS:
        remedy = Remedy(f"{section}.format", "csv")
        raise InputError(f"{first_file.name} does not say what it holds. Name it, as in {remedy}.", [remedy])
    file_format = _FILE_FORMATS[format_name]
    files = WatchedFiles.at(location, section) if file_format in ("csv", "json") else None
    if file_format == "csv":
        is_tsv = "tsv" in (format_name, _extension(first_file.name))
        table = _open_csv_files(location, section, source, default_separator="\t" if is_tsv else ",")
    else:
        table = _open_typed_files(location, section, source, file_format, first_file)

    # With bare CRs as line ends, the whole file is taken for its header.
    header_has_bare_cr = re.search("\r(?!\n)", "".join(table.names))
    if not table.names or header_has_bare_cr:
        advice = table.missing_column_advice("")
        raise InputError(f"[{section}] has no usable header. {advice}", advice.remedies)
    check_input_files(location, table)
    return mark_malformed_rows(replace(table, files=files)) if table.is_text else table


def _open_csv_files(location: Location, section: str, source: Source, default_separator: str) -> Table:
    """Open CSV files as a table that knows its separator: the options' own, or else `default_separator`."""
    options = _lower_cased_options(source)
    separator = str(options.get("sep", options.get("delimiter", default_separator)))
    frame = open_csv(location, section, source, options | {"sep": separator})
    # Spark also takes a backslash and a "t" for a tab.
    return Table(section, frame, source, separator=separator.replace("\\t", "\t"))


def _open_typed_files(
    location: Location, section: str, source: Source, file_format: str, first_file: Location
) -> Table:
    """Open Parquet, ORC or JSON files, leaving out any column that Spark cannot read.

    The table records why for each such column, in case a setting asks for it.
    """
    if source.columns or source.title_rows:
        raise InputError(f"{section}.columns and {section}.title_rows are for CSV files; remove them.")
    options = _lower_cased_options(source)
    if file_format == "json":
        options = json_options(options)
        require_separate_objects(section, location, options)

    reader = location.spark.read.format(file_format).options(**options)
    frame, unreadable_columns = load_readable_columns(
        reader, location.address, file_format, first_file, source
    )
    frame = with_origin(frame, source, counts_rows=file_format == "json")
    if file_format == "parquet":
        frame = with_nanosecond_times(frame, first_file)
    if file_format == "json" and MALFORMED_TEXT not in frame.columns:
        # Spark adds this column only if a line fails to parse, but a parsed row can still have bad bytes.
        frame = frame.withColumn(MALFORMED_TEXT, F.lit(None).cast("string"))
    return Table(section, frame, source, unreadable_columns=unreadable_columns)


def _open_managed_table(location: Location, section: str, source: Source, managed: ManagedTable) -> Table:
    """Open a Delta, Hudi or Iceberg table with its own reader, since its files also hold deleted rows.

    `location` is the user's path. It is refused if it is not the table's root, or if `format` asks for plain
    files.
    """
    root = managed.root
    cause = (
        f"{root} is a table in the format {managed.format!r}, "
        "whose files also hold deleted and replaced rows."
    )
    asks_for_plain_files = source.format or location.uri != root.uri
    if asks_for_plain_files:
        raise InputError(
            f"{cause} Set {section}.path = {str(root)!r} and {section}.format = {managed.format!r}."
        )
    log.info(f"Reading [{section}] as {managed.format}")
    try:
        frame = analysed(root.spark.read.options(**source.options).load(root.uri, managed.format))
        return Table(section, with_origin(frame, source), source)
    except SPARK_ERRORS as error:
        raise InputError(
            f"{cause} Give spark-submit that format's package and settings, or export the table as plain "
            f"Parquet. Spark says: {first_line(error)}"
        ) from None


def _apply_query(table: Table, sql: str) -> Table:
    """Return the table with its rows replaced by the result of the user's query, the setting `sql`.

    The query sees the well-formed rows as `source`. Malformed rows are added back, to be rejected later. The
    rows from before the query stay in `unfiltered`, so that a manifest can count them.
    """
    spark = table.frame.sparkSession
    # With its place, every row would differ from every other, and a query's DISTINCT would remove none.
    parsed_rows = table.frame.where(~table.malformed).drop(MALFORMED_TEXT, MALFORMED_REASON, PLACE_IN_SOURCE)

    def run_query(query: str) -> DataFrame:
        query = query.rstrip("; \n")
        query = query.replace("{", "{{").replace("}", "}}")  # `spark.sql` takes a format string.
        # As a subquery, the user's SQL cannot be a command such as DROP.
        wrapped = f"WITH source AS (SELECT * FROM {{rows}}) SELECT * FROM (\n{query}\n)"
        return analysed(spark.sql(wrapped, rows=parsed_rows))

    try:
        rows = table.analyse_with_number_casts(sql, run_query)
    except SPARK_ERRORS as error:
        advice = table.missing_column_advice(sql)
        message = f"{table.section}.sql fails: {sql_error_cause(error)}\nIts table is named source. {advice}"
        raise InputError(message, advice.remedies) from None
    if table.is_text:
        place = place_in_source(table).alias(PLACE_IN_SOURCE)
        malformed_rows = table.frame.where(table.malformed).select(MALFORMED_TEXT, MALFORMED_REASON, place)
        rows = rows.unionByName(malformed_rows, allowMissingColumns=True)
    has_source_table = bool(table.names)  # A query of the catalog alone has none.
    return replace(table, frame=rows, unfiltered=table.frame if has_source_table else None)


def _lower_cased_options(source: Source) -> dict[str, Any]:
    """Return the reader's options with lower-cased keys, since Spark ignores their case."""
    return {key.lower(): value for key, value in source.options.items()}


def _extension(file_name: str) -> str:
    """Return the extension that gives a file's format: "csv" for `Sales.CSV.gz`, or "" if there is none."""
    all_suffixes = PurePosixPath(file_name.lower()).suffixes
    suffixes = [suffix for suffix in all_suffixes if suffix not in _COMPRESSION_SUFFIXES]
    return suffixes[-1].removeprefix(".") if suffixes else ""
