"""Tables that ask a fitted model about users, or about pairs of a user and an item."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType

from recs_core.errors import InputError
from recs_core.inputs.ids import id_column
from recs_core.inputs.rejects import malformed_check
from recs_core.inputs.table import MALFORMED, Table, blaming_input, try_cast
from recs_core.spark.gateway import NO_CONNECT


def spark_frame(name: str, given: object) -> DataFrame:
    if ".connect." in type(given).__module__:
        raise InputError(NO_CONNECT)
    if not isinstance(given, DataFrame):
        kind = f"{type(given).__module__.partition('.')[0]}.{type(given).__name__}".removeprefix("builtins.")
        raise InputError(f"{name} must be a Spark DataFrame, and is a {kind}. Use spark.createDataFrame.")
    return given


def id_name(frame: DataFrame, role: str, in_events: str) -> str:
    """A caller's table names an id column as the events do, or else after its role."""
    return in_events if in_events in frame.columns else role


def with_ids(table: Table, name: str, column: str, kind: DataType) -> Table:
    """With `name` holding the ids of `column` in the events' type. Rows without an id are left out."""
    ids = id_column(table, name, column)
    with blaming_input(table.section):
        if MALFORMED in table.frame.columns and (bad := table.frame.where(table.malformed).head(1)):
            row, remedy = bad[0][MALFORMED][:300], malformed_check(table).remedy
            raise InputError(f"[{table.section}] has a malformed row: {row}\n{remedy}")
    rows = table.frame.withColumn(name, ids).where(F.col(name).isNotNull())
    if table.type_of(ids) == kind:
        return Table(table.section, rows)
    rows, converted = rows.withColumn(name, F.col(name).cast("string")), try_cast(name, kind.simpleString())
    with blaming_input(table.section):
        if bad := rows.where(converted.isNull()).head(1):
            raise InputError(
                f"[{table.section}] has the {name} {bad[0][name]!r}, and the events' ids are "
                f"{kind.simpleString()}. Write the ids alike in both."
            )
    return Table(table.section, rows.withColumn(name, converted))


def distinct_ids(frame: DataFrame, columns: dict[str, tuple[str, DataType]]) -> DataFrame:
    table = Table("request", spark_frame("The argument", frame))
    for name, (in_events, kind) in columns.items():
        table = with_ids(table, name, id_name(frame, name, in_events), kind)
    return table.frame.select(*columns).distinct()
