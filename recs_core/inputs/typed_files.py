"""Files that carry their columns' types. A column that Spark cannot read is left out, and stops nothing."""

from collections import Counter
from contextlib import suppress

from pyspark.sql import DataFrame, DataFrameReader
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType, LongType, StructField, StructType

from recs_core.config.sources import Source
from recs_core.inputs.table import quoted
from recs_core.spark.gateway import SPARK_ERRORS
from recs_core.spark.runtimes import analysed
from recs_core.spark.session import sql_options
from recs_core.storage.location import Location

LeftOut = dict[str, str]  # The reason for each column.


def load(
    reader: DataFrameReader, path: str, example: Location, form: str, source: Source
) -> tuple[DataFrame, LeftOut]:
    try:
        frame = analysed(reader.load(path))
        # Spark Connect opens the files anew for every query, and would read all JSON each time for its types.
        return reader.schema(frame.schema).load(path) if form == "json" else frame, {}
    except SPARK_ERRORS:
        left_out: LeftOut = {}
        schema = None
        with suppress(*SPARK_ERRORS):  # Then the first error says more.
            schema = (
                _parquet_schema(example, left_out)
                if form == "parquet"
                else _exact_schema(reader, path, example)
            )
        if schema is None:
            raise
        return reader.schema(_without_twins(schema, source.column_expressions, left_out)).load(path), left_out  # type: ignore[arg-type]


def with_nanosecond_times(frame: DataFrame, example: Location) -> DataFrame:
    """Convert nanosecond times. Spark reads them as numbers, and only the footer says what they are."""
    numbers = [field.name for field in frame.schema if field.dataType == LongType()]
    for name, annotation in example.files.parquet_types(example.uri).items() if numbers else ():
        if annotation.startswith("TIMESTAMP(NANOS") and name in numbers:
            time = F.timestamp_micros(F.floor(quoted(name).cast("decimal(20)") / 1000).cast("long"))
            is_wall_clock = annotation.endswith("false)")
            frame = frame.withColumn(
                name, F.to_utc_timestamp(time, F.current_timezone()) if is_wall_clock else time
            )
    return frame


def _parquet_schema(example: Location, left_out: LeftOut) -> StructType:
    fields, annotations = example.files.parquet_fields(example.uri), example.files.parquet_types(example.uri)
    for name, field in fields.items():
        if field is None:
            kind = "one that it lacks" if annotations[name] == "None" else annotations[name]
            left_out[name] = f"its Parquet type is {kind}. Export it as text."
    return StructType([field for field in fields.values() if field])


def _exact_schema(reader: DataFrameReader, path: str, example: Location) -> StructType:
    with sql_options(example.spark, {"spark.sql.caseSensitive": "true"}):
        return reader.load(path).schema


def _without_twins(kind: DataType, used: str, left_out: LeftOut) -> DataType:
    """Of fields whose names differ only in case, keep at most the one that the settings write."""
    if isinstance(kind, ArrayType):
        return ArrayType(_without_twins(kind.elementType, used, left_out))
    if not isinstance(kind, StructType):
        return kind
    counts, kept = Counter(name.lower() for name in kind.names), {}
    for field in kind:
        if counts[name := field.name.lower()] == 1 or (field.name in used and name not in kept):
            kept[name] = StructField(field.name, _without_twins(field.dataType, used, left_out))
        else:
            left_out[field.name] = "another's name differs from it only in case. Write it as the file does."
    return StructType(list(kept.values()))
