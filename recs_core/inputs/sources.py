"""Opening a file, folder, glob, catalog table or other source with Spark's readers."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import PurePosixPath

from pyspark.sql import SparkSession

from recs_core.config.periods import Period
from recs_core.config.secrets import public_path
from recs_core.config.sources import EventSettings, Source
from recs_core.console import log
from recs_core.errors import ErrorCollector, InputError, StoreError, first_line
from recs_core.inputs.cancellations import cancelling_rows
from recs_core.inputs.conventions import Conventions, Recall
from recs_core.inputs.csv_files import open_csv
from recs_core.inputs.folders import ManagedTable, find_managed_table
from recs_core.inputs.json_files import open_json
from recs_core.inputs.malformed_rows import mark_malformed_rows
from recs_core.inputs.origins import with_origin
from recs_core.inputs.queries import apply_query
from recs_core.inputs.source_files import SourceFiles
from recs_core.inputs.sql_parts import names_in
from recs_core.inputs.table import Table
from recs_core.inputs.typed_files import open_typed_files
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
# For a file whose name does not say. A CSV file's header may start with the letters ORC too.
_FORMATS_BY_FIRST_BYTES = {rb"PAR1": "parquet", rb"ORC[^\w ,;]": "orc", rb"(\xef\xbb\xbf)?\s*[{[]": "json"}
_WORKBOOK_FIRST_BYTES = (b"PK\3\4", b"\xd0\xcf\x11\xe0")  # ZIP, which includes .xlsx; and .xls.


def open_table(
    spark: SparkSession,
    section: str,
    source: Source,
    period: Period | None,
    errors: ErrorCollector | None = None,
    id_names: Iterable[str] = (),
    recall: Recall = Conventions,
) -> Table:
    """Open the table that the config section `section` describes, and apply its `sql` and `where`.

    `source` has that section's settings, in which `period` replaces `{period}`. With `errors`, the table
    later adds its bad settings to that collector, and does not raise at the first. `id_names` are columns
    to look for in a CSV file besides those that `source` names. `recall` says how earlier nights looked.
    """
    try:
        wanted_names = names_in([*source.expressions, *id_names])
        table = _open_source(spark, section, source, period, wanted_names, recall)
        analysed(table.frame)  # Spark Connect would otherwise raise only at the first use.
    except SPARK_ERRORS as error:
        source_name = public_path(source.path or "") or source.table or source.format
        cause = first_line(error)
        if "DATA_SOURCE_NOT_FOUND" in cause or "No suitable driver" in cause:
            cause += " Give spark-submit that source's jar, with --packages or --jars."
        raise StoreError(f"Cannot open [{section}] at {source_name}: {cause}") from None
    return apply_sql_and_where(replace(table, errors=errors, recall=recall), period)


def apply_sql_and_where(table: Table, period: Period | None) -> Table:
    """Apply the table's settings `sql`, a query, and then `where`, with `{period}` filled in.

    If events have ids of their own, `events.id`, the table also keeps the rows that `where` leaves out for
    what they say, such as a cancelled order's. Each takes the earlier event with its id out of the log.
    """
    sql = table.source.sql
    where = table.source.where
    if sql:
        sql = _fill_in_period(sql, period)
    if where:
        where = _fill_in_period(where, period)
    if sql:
        table = apply_query(table, sql)
    if where and isinstance(table.source, EventSettings) and table.source.id:
        table = replace(table, cancelling_rows=cancelling_rows(table, where))
    return table.where(where)


def format_of(file: Location) -> str:
    """Return Spark's name for a file's format: by its extension, or by its first bytes, or else "csv"."""
    if _extension(file.name) in _FILE_FORMATS:
        return _FILE_FORMATS[_extension(file.name)]
    head = file.head()
    if head.startswith(_WORKBOOK_FIRST_BYTES):
        raise InputError(f"{file} is a workbook or an archive. Save it as CSV, or unpack it.")
    return next((name for start, name in _FORMATS_BY_FIRST_BYTES.items() if re.match(start, head)), "csv")


def _fill_in_period(text: str, period: Period | None) -> str:
    """Replace `{period}` in a path or in SQL by the period's label, such as 2011-11."""
    if "{period}" not in text:
        return text
    if period is None:
        raise InputError(f"{text!r} depends on the period, so give --period.")
    return text.replace("{period}", period.label)


def _open_source(
    spark: SparkSession,
    section: str,
    source: Source,
    period: Period | None,
    wanted_names: set[str],
    recall: Recall,
) -> Table:
    """Open a config section's files, catalog table or other Spark source, before its `sql` and `where`."""
    reader = spark.read.options(**source.options)
    # A format other than CSV, JSON, Parquet and ORC, whose files we check ourselves.
    other_format = source.format if source.format and source.format.lower() not in _FILE_FORMATS else None
    if source.path:
        path = _fill_in_period(source.path, period)
        if other_format:  # Such a format's path need not be that of a file.
            return Table(section, with_origin(reader.load(path, other_format), source), source)
        return _open_files(Location.of(spark, path, f"{section}.path"), section, source, wanted_names, recall)
    if source.table:
        return Table(section, with_origin(reader.table(source.table), source), source)
    if other_format:  # Such as JDBC.
        return Table(section, reader.format(other_format).load(), source)
    if source.is_in_catalog:  # Only `sql` is set. It names its own tables, so it starts from an empty frame.
        return Table(section, spark.range(0).select(), source)
    raise InputError(f"Set {section}.path to a file, folder or glob, or {section}.table to a catalog table.")


def _open_files(
    location: Location, section: str, source: Source, wanted_names: set[str], recall: Recall
) -> Table:
    """Open a file, folder or glob. Unless `format` is set, the first file gives the format.

    A CSV file's header is found by the `wanted_names` in it. `recall` gives the keys that JSON had before.
    """
    first_file = next(location.data_files(), None)
    if first_file is None:
        raise InputError(f"{section}.path matches no file: {location}")
    # A Delta, Hudi or Iceberg table needs its own reader, since its files also hold deleted rows.
    managed_table = find_managed_table(first_file)
    if managed_table is not None:
        return _open_managed_table(location, section, source, managed_table)

    files = SourceFiles.at(location, section, source)
    first_file = files.files[0]
    file_format = _FILE_FORMATS[source.format.lower()] if source.format else format_of(first_file)
    if file_format != "csv" and (source.columns or source.title_rows):
        raise InputError(f"{section}.columns and {section}.title_rows are for CSV files; remove them.")
    if file_format in ("parquet", "orc"):
        return open_typed_files(files, section, source, file_format)

    watched_files = WatchedFiles.at(location, section)
    if file_format == "json":
        table = open_json(files, section, source, recall)
    else:
        is_tsv = "tsv" in ((source.format or "").lower(), _extension(first_file.name))
        table = open_csv(files, section, source, wanted_names, default_separator="\t" if is_tsv else ",")
    if not table.names:
        advice = table.missing_column_advice("")
        raise InputError(f"[{section}] has no usable header. {advice}", advice.remedies)
    return mark_malformed_rows(replace(table, files=watched_files))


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


def _extension(file_name: str) -> str:
    """Return the extension that gives a file's format: "csv" for `Sales.CSV.gz`, or "" if there is none."""
    all_suffixes = PurePosixPath(file_name.lower()).suffixes
    suffixes = [suffix for suffix in all_suffixes if suffix not in _COMPRESSION_SUFFIXES]
    return suffixes[-1].removeprefix(".") if suffixes else ""
