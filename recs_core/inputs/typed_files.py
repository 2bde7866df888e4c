"""Parquet and ORC files. A column that Spark cannot read is left out, and the others are read."""

import re
from collections import Counter
from contextlib import suppress

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType, LongType, StructField, StructType

from recs_core.config.sources import Source
from recs_core.inputs.merging import merge_by_name
from recs_core.inputs.origins import with_origin
from recs_core.inputs.parquet_schemas import is_nanosecond_time, read_parquet_schema, spark_field
from recs_core.inputs.source_files import FileGroup, SourceFiles
from recs_core.inputs.table import Table, UnreadableColumns, quoted
from recs_core.spark.gateway import SPARK_ERRORS
from recs_core.spark.session import sql_options
from recs_core.storage.location import Location

# The files of one write of Spark's have its id in their names, and one schema.
_WRITE_ID = re.compile(r"part-\d+-([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})")
_TIME_OF_DAY = re.compile(r"[:<,]time\(\d\)")


def open_typed_files(files: SourceFiles, section: str, source: Source, file_format: str) -> Table:
    """Open Parquet or ORC files as one table. Files with different schemas are read separately."""
    frames = {}
    unreadable_columns: UnreadableColumns = {}
    for group in files.grouped_by(_schemas_as_text(files, file_format)).values():
        frame, unreadable_in_group = load_readable_columns(group, file_format, source)
        frame = with_origin(frame, source)
        if file_format == "parquet":
            frame = _with_nanosecond_times(frame, group.example)
        frames[str(group.example)] = frame
        unreadable_columns |= unreadable_in_group
    frame, not_in_all_files = merge_by_name(section, source, frames)
    return Table(section, frame, source, unreadable_columns=not_in_all_files | unreadable_columns)


def load_readable_columns(
    group: FileGroup, file_format: str, source: Source
) -> tuple[DataFrame, UnreadableColumns]:
    """Load Parquet, ORC or JSON files. If Spark refuses their schema, leave out the offending columns.

    Those have a type that Spark lacks, or a name that differs from another only in case. Returns the frame,
    and by name the reason for each column that is left out.
    """
    try:
        frame = group.load(file_format)
        # Spark 4.1 and later take a time of day into the schema, and refuse it only once a query runs.
        if not _TIME_OF_DAY.search(frame.schema.simpleString()):
            return frame, {}
        schema, unreadable = _readable_parquet_schema(group.example)
    except SPARK_ERRORS:
        schema, unreadable = None, {}
        with suppress(*SPARK_ERRORS):  # If this fails too, the first error says more.
            if file_format == "parquet":
                schema, unreadable = _readable_parquet_schema(group.example)
            else:
                schema = _case_sensitive_schema(group, file_format)
        if schema is None:
            raise
    assert schema is not None
    # Keeps the spelling that the settings use, and adds the others to `unreadable`.
    schema = _without_case_clashes(schema, source.column_expressions, unreadable)
    return group.load(file_format, schema), unreadable


def _schemas_as_text(files: SourceFiles, file_format: str) -> list[str | None]:
    """Describe each file's columns and types, from its footer. An unreadable footer gives None."""
    if len(files.files) == 1:
        return [None]
    schemas_by_write: dict[str, str | None] = {}

    def schema_of(file: Location) -> str | None:
        write_id = _WRITE_ID.match(file.name)
        key = write_id[1] if write_id else file.uri
        if key not in schemas_by_write:
            schemas_by_write[key] = _parquet_columns(file) if file_format == "parquet" else _orc_columns(file)
        return schemas_by_write[key]

    return files.describe_each(schema_of)


def _parquet_columns(file: Location) -> str | None:
    """Return a text that is equal for Parquet files of one schema, or None if the footer is unreadable."""
    schema = read_parquet_schema(file)
    return None if schema is None else str([(field.name, str(field.type)) for field in schema])


def _orc_columns(file: Location) -> str | None:
    """Return a text that is equal for ORC files of one schema, or None if the footer is unreadable."""
    try:
        return file.spark.read.orc(file.escaped_uri).schema.simpleString()
    except SPARK_ERRORS:
        return None


def _with_nanosecond_times(frame: DataFrame, example_file: Location) -> DataFrame:
    """Convert Parquet's nanosecond times. Spark reads them as integers; only the footer marks them."""
    long_columns = [field.name for field in frame.schema if field.dataType == LongType()]
    if not long_columns:
        return frame
    for field in read_parquet_schema(example_file) or []:
        if field.name in long_columns and is_nanosecond_time(field.type):
            # A decimal divides exactly, and a double would round.
            microseconds = F.floor(quoted(field.name).cast("decimal(20)") / 1000).cast("long")
            time = F.timestamp_micros(microseconds)
            is_local_time = field.type.tz is None
            if is_local_time:
                time = F.to_utc_timestamp(time, F.current_timezone())
            frame = frame.withColumn(field.name, time)
    return frame


def _readable_parquet_schema(file: Location) -> tuple[StructType | None, UnreadableColumns]:
    """Return the schema of a Parquet file's columns that Spark can read, and for each other one the reason.

    The schema is None if the file's footer cannot be parsed.
    """
    arrow_schema = read_parquet_schema(file)
    if arrow_schema is None:
        return None, {}
    schema = StructType()
    unreadable = {}
    for arrow_field in arrow_schema:
        field = spark_field(arrow_field)
        if field is None:
            unreadable[arrow_field.name] = f"its Parquet type is {arrow_field.type}. Export it as text."
        else:
            schema.add(field)
    return schema, unreadable


def _case_sensitive_schema(group: FileGroup, file_format: str) -> StructType:
    """Infer a schema in which names may differ only in case, which Spark otherwise refuses."""
    with sql_options(group.example.spark, {"spark.sql.caseSensitive": "true"}):
        return group.load(file_format).schema


def _without_case_clashes(
    schema: StructType, settings_text: str, unreadable: UnreadableColumns
) -> StructType:
    """Return the schema without names that differ only in case, which Spark refuses, at any depth.

    Of such fields at most one stays: the first that is spelled so in `settings_text`, the column names and
    SQL of the table's settings. The dropped fields are added to `unreadable`, each with the reason.
    """

    def cleaned(data_type: DataType) -> DataType:
        if isinstance(data_type, ArrayType):
            return ArrayType(cleaned(data_type.elementType))
        if isinstance(data_type, StructType):
            return _without_case_clashes(data_type, settings_text, unreadable)
        return data_type

    spelling_counts = Counter(name.lower() for name in schema.names)
    kept: dict[str, StructField] = {}  # By lower-cased name.
    for field in schema:
        lower_name = field.name.lower()
        is_unique = spelling_counts[lower_name] == 1
        is_first_used_spelling = field.name in settings_text and lower_name not in kept
        if is_unique or is_first_used_spelling:
            kept[lower_name] = StructField(field.name, cleaned(field.dataType))
        else:
            unreadable[field.name] = "another's name differs from it only in case. Write it as the file does."
    return StructType(list(kept.values()))
