"""Copying a DataFrame's rows into Postgres from the workers, and the types that its columns get there."""

import io
from typing import Any

import pyarrow.csv
from pyspark import TaskContext
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import BinaryType, DataType, DecimalType, StructType

from recs_core.sinks.server import Partition

Connection = Any  # A `psycopg.Connection`. The package is optional, so it is imported only where it is used.

# Spark's simple types as Postgres names them. Any other becomes text.
_POSTGRES_TYPES = {
    "bigint": "bigint",
    "int": "integer",
    "smallint": "smallint",
    "tinyint": "smallint",
    "float": "real",
}


def connect(url: str) -> Connection:
    """Open a connection to Postgres. Outside a `transaction()`, each statement commits at once."""
    import psycopg  # The package is an optional extra.

    return psycopg.connect(url, autocommit=True, connect_timeout=20, client_encoding="UTF8")


def copy_partition(url: str, staging_table: str, progress_table: str, partition: Partition) -> int:
    """On a worker, copy a partition into the staging table, unless an earlier attempt at this task has.

    Returns 0 as its count for `load_partitions`, since the driver counts the rows in the database.
    """
    task = TaskContext.get()
    assert task is not None
    csv_options = pyarrow.csv.WriteOptions(include_header=False)
    with connect(url) as database, database.transaction():
        # `progress_table` has a unique row for each loaded partition. The row commits together with the copy,
        # so a retried or speculative task inserts nothing here and skips the copy.
        claim = f"INSERT INTO {progress_table} VALUES (%s, %s) ON CONFLICT DO NOTHING"
        is_first_attempt = database.execute(claim, [staging_table, task.partitionId()]).rowcount > 0
        if is_first_attempt:
            with database.cursor().copy(f"COPY {staging_table} FROM STDIN (FORMAT csv)") as copy:
                for record_batch in partition:
                    buffer = io.BytesIO()
                    pyarrow.csv.write_csv(record_batch, buffer, csv_options)
                    copy.write(buffer.getvalue())
    return 0


def postgres_type(spark_type: DataType) -> str:
    """Return the type in Postgres of an exported column. Any type without a counterpart becomes text."""
    if isinstance(spark_type, StructType):
        return "jsonb"
    if isinstance(spark_type, DecimalType):
        return "numeric"
    return _POSTGRES_TYPES.get(spark_type.simpleString(), "text")


def with_csv_types(frame: DataFrame) -> DataFrame:
    """Prepare a frame for COPY, which gets CSV: structs become JSON, and binary ids hexadecimal text."""
    for field in frame.schema:
        if isinstance(field.dataType, StructType):
            frame = frame.withColumn(field.name, F.to_json(field.name))
        elif isinstance(field.dataType, BinaryType):
            frame = frame.withColumn(field.name, F.hex(field.name))
    return frame
