"""Tables that refer to users or items by id: requests, pairs, baskets and lists.

A `role` is `USER` or `ITEM`. It is also our name for the column of those ids.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, StructType

from recs_core.columns import ITEM, REASON, USER
from recs_core.config.settings import Settings
from recs_core.errors import InputError
from recs_core.inputs.ids import id_checks, id_column, id_text
from recs_core.inputs.malformed_rows import malformed_row_checks
from recs_core.inputs.read_failures import as_input_errors
from recs_core.inputs.rejects import Check, first_reason, unusable_row_error
from recs_core.inputs.table import Table, try_cast
from recs_core.spark.gateway import arrow_schema
from recs_core.spark.runtime import is_remote


@dataclass(frozen=True)
class IdColumns:
    """By role, the name of the id column in the user's events, and the type of its ids."""

    names: dict[str, str]
    types: dict[str, DataType]

    @staticmethod
    def of(settings: Settings, user_type: DataType, item_type: DataType) -> "IdColumns":
        """Record the events' user and item columns, by which other tables' ids are found and converted."""
        names = {USER: settings.events.user, ITEM: settings.events.item}
        types = {USER: user_type, ITEM: item_type}
        return IdColumns(names, types)

    def select(self, table: Table, *roles: str, strict: bool = True) -> Table:
        """Return the table with a column of ids for each role, `USER` or `ITEM`, in the events' type.

        The table may name such a column as the events do, or by its role. Rows without an id are left out. An
        id that cannot be converted is an error if `strict`, and otherwise its row is left out too.
        """
        for role in roles:
            column_name = id_column_name(table, [self.names[role], role])
            table = with_ids(table, role, column_name, self.types[role], strict)
        return table

    def distinct(self, frame: DataFrame, *roles: str) -> DataFrame:
        """Return the distinct ids, or pairs of ids, in a caller's DataFrame, in the events' types.

        Each role is `USER` or `ITEM`, and names a column of the result.
        """
        table = Table("request", require_dataframe("The argument", frame))
        return self.select(table, *roles).frame.select(*roles).distinct()

    def array(self, role: str, ids: list) -> pa.Array:
        """Return Python ids as an Arrow array of the type that the events have for `role`: user or item."""
        schema = arrow_schema(StructType().add(role, self.types[role]))
        return pa.array(ids, schema.field(role).type)


def require_dataframe(name: str, given: object) -> DataFrame:
    """Return an argument if it is a DataFrame of classic Spark or Spark Connect, and refuse anything else."""
    if isinstance(given, DataFrame) or is_remote(given):
        return cast(DataFrame, given)
    package, _, _ = type(given).__module__.partition(".")
    type_name = f"{package}.{type(given).__name__}".removeprefix("builtins.")
    raise InputError(f"{name} must be a Spark DataFrame, not {type_name}. Use spark.createDataFrame.")


def id_column_name(table: Table, names: Sequence[str]) -> str:
    """Return the first of these names for an id column that the table has, or raise if it has none."""
    candidates = list(dict.fromkeys(names))
    for name in candidates:
        if table.has(name):
            return name
    wanted = " or ".join(map(repr, candidates))
    advice = table.missing_column_advice(candidates[0])
    raise InputError(f"[{table.section}] needs a column {wanted}. {advice}", advice.remedies)


def with_ids(
    table: Table, name: str, column: str, kind: DataType | None = None, strict: bool = True
) -> Table:
    """Add the column `name` with the ids of `column`, converted to the type `kind` if that is given.

    Rows without an id are left out. An id that cannot be converted is an error if `strict`, and otherwise its
    row is left out too.
    """
    ids = id_column(table, name, column)
    # CSV or JSON, in which a line may be malformed, or an id written as 17850.0.
    if table.is_text:
        _refuse_unusable_rows(table, [*malformed_row_checks(table), *id_checks(table, ids)])
    rows = table.frame.withColumn(name, ids).where(F.col(name).isNotNull())
    if kind is None or table.type_of(ids) == kind:
        return replace(table, frame=rows)

    rows = rows.withColumn(name, id_text(F.col(name), table.type_of(ids)))
    converted = try_cast(name, kind.simpleString())
    if strict:
        with as_input_errors(table.section):
            unconvertible = rows.where(converted.isNull()).first()
        if unconvertible is not None:
            raise InputError(
                f"[{table.section}] has the {name} {unconvertible[name]!r}, and the known ids are "
                f"{kind.simpleString()}. Write the ids alike in both."
            )
    rows = rows.withColumn(name, converted).where(F.col(name).isNotNull())
    return replace(table, frame=rows)


def _refuse_unusable_rows(table: Table, checks: list[Check]) -> None:
    """Raise for the first row that fails a check, in a table of ids such as `output.exclude`.

    A run lists no rejected rows for such a table, so a skipped row would go unnoticed.
    """
    # A row that passes has a null reason, so `dropna` removes it.
    failing_rows = table.frame.select(first_reason(checks).alias(REASON), table.row_text).dropna()
    with as_input_errors(table.section):
        failing_row = failing_rows.first()
        if failing_row is not None:
            reason, row_text = failing_row
            failed_check = next(check for check in checks if check.reason == reason)
            raise unusable_row_error(table.section, failed_check, row_text)
