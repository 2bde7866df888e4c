"""Parquet, ORC and JSON files. A column that Spark cannot read is left out, and the others are read."""

from collections import Counter
from contextlib import suppress

from pyspark.sql import DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType, LongType, StructField, StructType

from recs_core.config.sources import Source
from recs_core.inputs.parquet_schemas import is_nanosecond_time, read_parquet_schema, spark_field
from recs_core.inputs.table import quoted
from recs_core.spark.gateway import SPARK_ERRORS
from recs_core.spark.runtimes import analysed
from recs_core.spark.session import sql_options
from recs_core.storage.location import Location

UnreadableColumns = dict[str, str]  # For each column's name, why Spark cannot read that column.


def load_readable_columns(
    reader: DataFrameReader, path: str, file_format: str, first_file: Location, source: Source
) -> tuple[DataFrame, UnreadableColumns]:
    """Load Parquet, ORC or JSON files. If Spark refuses their schema, leave out the offending columns.

    Those have a type that Spark lacks, or a name that differs from another only in case. Returns the frame,
    and by name the reason for each column that is left out.
    """
    try:
        frame = analysed(reader.load(path))
    except SPARK_ERRORS:
        schema = None
        unreadable: UnreadableColumns = {}
        with suppress(*SPARK_ERRORS):  # If this fails too, the first error says more.
            if file_format == "parquet":
                schema, unreadable = _readable_parquet_schema(first_file)
            else:
                schema = _case_sensitive_schema(first_file.spark, reader, path)
        if schema is None:
            raise
        # Keeps the spelling that the settings use, and adds the others to `unreadable`.
        schema = _without_case_clashes(schema, source.column_expressions, unreadable)
        return reader.schema(schema).load(path), unreadable

    if file_format == "json":
        # Spark Connect opens the files anew for every query, and would read all JSON each time for its types.
        frame = reader.schema(frame.schema).load(path)
    return frame, {}


def with_nanosecond_times(frame: DataFrame, first_file: Location) -> DataFrame:
    """Convert Parquet's nanosecond times. Spark reads them as integers; only the footer marks them."""
    long_columns = [field.name for field in frame.schema if field.dataType == LongType()]
    if not long_columns:
        return frame
    for field in read_parquet_schema(first_file) or []:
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


def _case_sensitive_schema(spark: SparkSession, reader: DataFrameReader, path: str) -> StructType:
    """Infer a schema in which names may differ only in case, which Spark otherwise refuses."""
    with sql_options(spark, {"spark.sql.caseSensitive": "true"}):
        return reader.load(path).schema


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
