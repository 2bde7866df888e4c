import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recs_core.inputs.parquet_schemas import read_parquet_schema, spark_field
from recs_core.spark.session import reading_options
from recs_core.storage.location import Location

READABLE = [
    *(pa.int8(), pa.uint8(), pa.uint16(), pa.uint32(), pa.uint64(), pa.int64(), pa.float32(), pa.bool_()),
    *(pa.string(), pa.large_string(), pa.binary(), pa.binary(4), pa.dictionary(pa.int8(), pa.string())),
    *(pa.date32(), pa.duration("s"), pa.decimal128(9, 2), pa.decimal256(30, 2)),
    *(pa.list_(pa.uint32()), pa.large_list(pa.string()), pa.list_(pa.float32(), 2)),
    *(pa.struct([("a", pa.timestamp("ns")), ("b", pa.uint8())]), pa.map_(pa.string(), pa.int32())),
    *(pa.timestamp(unit, zone) for unit in ("s", "ms", "us", "ns") for zone in (None, "Asia/Tokyo")),
]


@pytest.mark.parametrize("as_int96", [False, True])
def test_each_column_gets_the_type_that_sparks_own_reader_gives_it(spark, tmp_path, as_int96):
    table = pa.table({f"c{number}": pa.nulls(0, kind) for number, kind in enumerate(READABLE)})
    pq.write_table(table, tmp_path / "file", use_deprecated_int96_timestamps=as_int96)
    with reading_options(spark, "Asia/Tokyo"):
        expected = spark.read.parquet(str(tmp_path / "file")).schema
    footer = read_parquet_schema(Location.of(spark, str(tmp_path / "file")))
    assert [spark_field(field).simpleString() for field in footer] == [x.simpleString() for x in expected]


@pytest.mark.parametrize("kind", [pa.decimal256(50), pa.time64("us"), pa.list_(pa.time32("ms"))])
def test_a_type_that_spark_lacks_gives_no_field(kind):
    assert spark_field(pa.field("column", kind)) is None


def test_a_file_that_is_not_parquet_has_no_schema(spark, tmp_path):
    (tmp_path / "file").write_text("a,b")
    assert read_parquet_schema(Location.of(spark, str(tmp_path / "file"))) is None
