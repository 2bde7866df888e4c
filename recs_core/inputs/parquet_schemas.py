"""The column types in a Parquet file's footer, as Arrow reads them and as Spark would."""

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql.types import StructField

from recs_core.spark.gateway import SPARK_ERRORS, spark_schema
from recs_core.storage.location import Location

_TRAILER_BYTES = 8  # A file ends with its footer, the footer's length in four bytes, and "PAR1".
# Spark's own INT96 times would otherwise pass for nanoseconds. No other Parquet time is in seconds.
_INT96_UNIT = "s"
# Spark has no unsigned integers, and reads each as the next wider type.
_SIGNED_TYPES = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
}


def read_parquet_schema(file: Location) -> pa.Schema | None:
    """Return a file's schema, reading only its footer, or None if Arrow cannot parse the footer."""
    # A Parquet file ends with its footer, the footer's length in four bytes, and "PAR1".
    trailer = file.files.tail(file.uri, _TRAILER_BYTES)
    if not trailer.endswith(b"PAR1"):
        return None
    footer_length = int.from_bytes(trailer[:4], "little")
    footer = pa.BufferReader(file.files.tail(file.uri, footer_length + _TRAILER_BYTES))
    try:
        # Spark's own INT96 times get a unit that no other time has, or they would pass for nanoseconds.
        return pq.ParquetFile(footer, coerce_int96_timestamp_unit=_INT96_UNIT).schema_arrow
    except (pa.ArrowException, OSError):
        return None


def is_nanosecond_time(arrow_type: pa.DataType) -> bool:
    """Say whether a type is a timestamp in nanoseconds, which pandas writes and Spark reads as integers."""
    return pa.types.is_timestamp(arrow_type) and arrow_type.unit == "ns"


def spark_field(field: pa.Field) -> StructField | None:
    """Return a Parquet column with the type that Spark's reader gives it, or None if Spark lacks the type."""
    try:
        schema = pa.schema([(field.name, _as_spark_reads(field.type))])
        [converted] = spark_schema(schema, prefer_timestamp_ntz=True)
    except (TypeError, *SPARK_ERRORS):
        return None
    return converted


def _as_spark_reads(arrow_type: pa.DataType) -> pa.DataType:
    """Map a Parquet column's Arrow type to the Arrow type of what Spark reads from that column.

    Raises `TypeError` if Spark cannot read it, so that the file can be opened without that column.
    """
    if isinstance(arrow_type, pa.BaseExtensionType):
        return _as_spark_reads(arrow_type.storage_type)
    if pa.types.is_dictionary(arrow_type):
        return _as_spark_reads(arrow_type.value_type)
    if pa.types.is_struct(arrow_type):
        return pa.struct([(field.name, _as_spark_reads(field.type)) for field in arrow_type])
    if pa.types.is_map(arrow_type):
        return pa.map_(_as_spark_reads(arrow_type.key_type), _as_spark_reads(arrow_type.item_type))
    if pa.types.is_nested(arrow_type):  # Any kind of list.
        return pa.list_(_as_spark_reads(arrow_type.value_type))
    if pa.types.is_time(arrow_type):
        raise TypeError("Spark reads no times of day.")
    if pa.types.is_duration(arrow_type) or is_nanosecond_time(arrow_type):
        return pa.int64()
    # The footer was read so that only Spark's own INT96 times have this unit.
    if pa.types.is_timestamp(arrow_type) and arrow_type.unit == _INT96_UNIT:
        return pa.timestamp("us", "UTC")
    if pa.types.is_decimal(arrow_type):
        if arrow_type.precision > 38:
            raise TypeError("Spark's decimals have at most 38 digits.")
        return pa.decimal128(arrow_type.precision, arrow_type.scale)
    if pa.types.is_string_view(arrow_type):
        return pa.string()
    # pyspark 3.5 cannot convert bytes of a fixed length, such as a UUID's, though its reader takes them.
    if pa.types.is_binary_view(arrow_type) or pa.types.is_fixed_size_binary(arrow_type):
        return pa.binary()
    # Spark reads an unsigned integer as the next wider signed type.
    return _SIGNED_TYPES.get(arrow_type, arrow_type)
