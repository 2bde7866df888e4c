"""Tables that ask a fitted model about users, or about pairs of a user and an item."""

from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType

from recs_core.columns import REASON
from recs_core.errors import InputError
from recs_core.inputs.ids import id_checks, id_column
from recs_core.inputs.rejects import Check, first_reason, row_checks
from recs_core.inputs.table import Table, blaming_input, try_cast
from recs_core.spark.gateway import NO_CONNECT


def spark_frame(name: str, given: object) -> DataFrame:
    if ".connect." in type(given).__module__:
        raise InputError(NO_CONNECT)
    if not isinstance(given, DataFrame):
        kind = f"{type(given).__module__.partition('.')[0]}.{type(given).__name__}".removeprefix("builtins.")
        raise InputError(f"{name} must be a Spark DataFrame, not {kind}. Use spark.createDataFrame.")
    return given


def id_name(table: Table, role: str, *others: str) -> str:
    """A caller's table names an id column as the events do, or else after its role."""
    names = list(dict.fromkeys([*others, role]))
    if (found := next(filter(table.has, names), None)) is None:
        wanted = " or ".join(map(repr, names))
        raise InputError(f"[{table.section}] needs a column {wanted}. {table.advice(names[0])}")
    return found


def with_ids(
    table: Table, name: str, column: str, kind: DataType | None = None, strict: bool = True
) -> Table:
    """With `name` holding the ids of `column`, in the type `kind`. Rows without an id are left out.

    Unless `strict`, so are those whose id cannot be of that type.
    """
    ids = id_column(table, name, column)
    if table.is_text:
        _require_clean(table, [*row_checks(table), *id_checks(table, {name: ids}, "")[1:]])
    rows = table.frame.withColumn(name, ids).where(F.col(name).isNotNull())
    if kind is not None and table.type_of(ids) != kind:
        rows = rows.withColumn(name, F.col(name).cast("string"))
        converted = try_cast(name, kind.simpleString())
        with blaming_input(table.section):
            if strict and (bad := rows.where(converted.isNull()).head(1)):
                raise InputError(
                    f"[{table.section}] has the {name} {bad[0][name]!r}, and the known ids are "
                    f"{kind.simpleString()}. Write the ids alike in both."
                )
        rows = rows.withColumn(name, converted).where(F.col(name).isNotNull())
    return replace(table, frame=rows)


def _require_clean(table: Table, checks: list[Check]) -> None:
    """Such a table has no `rejected/` to send a row to."""
    reasons = table.frame.select(first_reason(checks).alias(REASON), table.as_json()).dropna()
    with blaming_input(table.section):
        for reason, row in reasons.head(1):
            remedy = next(check.remedy for check in checks if check.reason == reason)
            raise InputError(f"[{table.section}] has an unusable row ({reason}): {row[:300]}\n{remedy}")


def distinct_ids(frame: DataFrame, columns: dict[str, tuple[str, DataType]]) -> DataFrame:
    table = Table("request", spark_frame("The argument", frame))
    for name, (in_events, kind) in columns.items():
        table = with_ids(table, name, id_name(table, name, in_events), kind)
    return table.frame.select(*columns).distinct()
