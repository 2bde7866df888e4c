"""Tables that name users or items: requests, pairs, baskets and lists."""

from dataclasses import dataclass, replace
from typing import cast

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, StructType

from recs_core.columns import ITEM, REASON, USER
from recs_core.config.settings import Settings
from recs_core.errors import InputError
from recs_core.inputs.ids import float_checks, id_column, id_text
from recs_core.inputs.read_failures import as_input_errors
from recs_core.inputs.rejects import Check, first_reason, unusable
from recs_core.inputs.table import Table, try_cast
from recs_core.inputs.text_lines import row_checks
from recs_core.spark.gateway import arrow_schema
from recs_core.spark.runtime import is_remote


@dataclass(frozen=True)
class IdColumns:
    """What the events call the user and the item, and the types of those ids."""

    names: dict[str, str]
    types: dict[str, DataType]

    @staticmethod
    def of(settings: Settings, user_type: DataType, item_type: DataType) -> "IdColumns":
        names = {USER: settings.events.user, ITEM: settings.events.item}
        return IdColumns(names, {USER: user_type, ITEM: item_type})

    def select(self, table: Table, *roles: str, strict: bool = True) -> Table:
        """Give a table its users, its items or both, under our names and in the events' types."""
        for role in roles:
            table = with_ids(table, role, id_name(table, role, self.names[role]), self.types[role], strict)
        return table

    def distinct(self, frame: DataFrame, *roles: str) -> DataFrame:
        table = self.select(Table("request", require_dataframe("The argument", frame)), *roles)
        return table.frame.select(*roles).distinct()

    def array(self, role: str, ids: list) -> pa.Array:
        return pa.array(ids, arrow_schema(StructType().add(role, self.types[role]))[0].type)


def require_dataframe(name: str, given: object) -> DataFrame:
    if not (isinstance(given, DataFrame) or is_remote(given)):
        kind = f"{type(given).__module__.partition('.')[0]}.{type(given).__name__}".removeprefix("builtins.")
        raise InputError(f"{name} must be a Spark DataFrame, not {kind}. Use spark.createDataFrame.")
    return cast(DataFrame, given)


def id_name(table: Table, role: str, *others: str) -> str:
    """Find a table's id column, which is named as in the events or else after its role."""
    names = list(dict.fromkeys([*others, role]))
    if (found := next(filter(table.has, names), None)) is None:
        wanted = " or ".join(map(repr, names))
        raise InputError(f"[{table.section}] needs a column {wanted}. {table.advice(names[0])}")
    return found


def with_ids(
    table: Table, name: str, column: str, kind: DataType | None = None, strict: bool = True
) -> Table:
    """Add the column `name` with the ids of `column`, in the type `kind`. Rows without an id are left out.

    Unless `strict`, so are those whose id cannot be of that type.
    """
    ids = id_column(table, name, column)
    if table.is_text:
        _require_clean(table, [*row_checks(table), *float_checks(table, ids)])
    rows = table.frame.withColumn(name, ids).where(F.col(name).isNotNull())
    if kind is not None and table.type_of(ids) != kind:
        rows = rows.withColumn(name, id_text(F.col(name), table.type_of(ids)))
        converted = try_cast(name, kind.simpleString())
        with as_input_errors(table.section):
            if strict and (bad := rows.where(converted.isNull()).head(1)):
                raise InputError(
                    f"[{table.section}] has the {name} {bad[0][name]!r}, and the known ids are "
                    f"{kind.simpleString()}. Write the ids alike in both."
                )
        rows = rows.withColumn(name, converted).where(F.col(name).isNotNull())
    return replace(table, frame=rows)


def _require_clean(table: Table, checks: list[Check]) -> None:
    """Refuse the first unusable row, since such a table has no `rejected/` to send it to."""
    reasons = table.frame.select(first_reason(checks).alias(REASON), table.as_json()).dropna()
    with as_input_errors(table.section):
        for reason, row in reasons.head(1):
            raise InputError(unusable(table.section, next(x for x in checks if x.reason == reason), row))
