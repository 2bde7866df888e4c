"""The five kinds of feature column, each brought to a list: of tokens, of words or of numbers."""

from math import inf

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, AtomicType, DataType, NullType, NumericType, StringType

from recs_core.config.sources import EntitySettings
from recs_core.inputs.rejects import Check, cell_check, decimal_check
from recs_core.inputs.table import Table
from recs_core.numerics.profiles import Feature

_NUMBER = r"^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$"
_NO_NUMBER = r"(?i)^\s*(|na|n/a|nan|null|none)\s*$"
_EXACT_QUANTILES_UP_TO = 500_000


def feature_lists(table: Table, settings: EntitySettings) -> tuple[dict[Feature, Column], list[Check]]:
    lists: dict[Feature, Column] = {}
    checks = []
    for number, name in enumerate(settings.features):
        alias = f"feature_{number}"
        if name in settings.categorical:
            lists[Feature(name, "tokens", alias)] = _tokens(F.array(_plain(table, "categorical", name)))
        elif name in settings.multi:
            lists[Feature(name, "tokens", alias)] = _tokens(_parts(table, name, settings.multi[name]))
        elif name in settings.numeric:
            value, number_checks = number_column(table, "numeric", name)
            lists[Feature(name, "tokens", alias)] = _tokens(
                F.array(decile(value, table.frame).cast("string"))
            )
            checks += number_checks
        elif name in settings.text:
            words = F.regexp_extract_all(
                F.lower(_plain(table, "text", name)), F.lit(r"[\p{L}\p{M}\p{N}]+"), 0
            )
            lists[Feature(name, "text", alias)] = F.array_sort(words)
        else:
            vector, is_broken = _vector(table, name)
            lists[Feature(name, "vector", alias)] = F.when(~is_broken, vector)
            checks.append(
                cell_check(f"{name} is not a vector", is_broken, "Write finite numbers, as in [0.1, -2].")
            )
    return lists, checks


def number_column(table: Table, key: str, name: str) -> tuple[Column, list[Check]]:
    """Read a column of numbers, with null where it is blank, and the checks that its rows must pass."""
    text = table.number(_plain(table, key, name))
    value = F.when(text.rlike(_NUMBER), text.cast("double"))
    remedy = (
        f"Write numbers with no unit or thousands separator, or strip those by SQL in {table.section}.{key}."
    )
    is_other_text = value.isNull() & ~text.rlike(_NO_NUMBER)
    return value, [decimal_check(table, text), cell_check(f"{name} is not a number", is_other_text, remedy)]


def decile(value: Column, rows: DataFrame) -> Column:
    """Number a value's decile from 1 to 10: one more than the number of the nine edges below it."""
    shares = [tenth / 10 for tenth in range(1, 10)]
    edges = rows.agg(F.percentile_approx(value, shares, 2 * _EXACT_QUANTILES_UP_TO)).head(1)[0][0] or [0.0]
    return F.when(value.isNotNull(), F.size(F.filter(F.lit(edges), lambda edge: edge < value)) + 1)


def split_at(text: Column, separator: str) -> Column:
    return F.split(text, "".join(f"\\x{{{ord(character):x}}}" for character in separator))


def _tokens(values: Column) -> Column:
    present = F.filter(F.transform(values, lambda value: F.trim(value)), lambda value: value != "")
    return F.array_sort(F.array_distinct(present))


def _plain(table: Table, key: str, name: str) -> Column:
    column = table.column(key, name)
    if not isinstance(kind := table.type_of(column), AtomicType | NullType):
        return _wrong_kind(table, key, name, kind, "List an array under multi or vector.")
    return column.cast("string")


def _parts(table: Table, name: str, separator: str) -> Column:
    column = table.column("multi", name)
    if isinstance(kind := table.type_of(column), ArrayType):
        return column.cast("array<string>")
    if not separator:
        return F.array(_wrong_kind(table, "multi", name, kind, "Give its separator, such as '|'."))
    return split_at(_plain(table, "multi", name), separator)


def _vector(table: Table, name: str) -> tuple[Column, Column]:
    column = table.column("vector", name)
    kind = table.type_of(column)
    if isinstance(kind, StringType | NullType):
        column = column.cast("string")
        vector = F.from_json(column, "array<float>")
        is_unreadable = vector.isNull() & ~column.rlike(_NO_NUMBER)
    elif isinstance(kind, ArrayType) and isinstance(kind.elementType, NumericType):
        vector, is_unreadable = column.cast("array<float>"), F.lit(False)
    else:
        return F.array(_wrong_kind(table, "vector", name, kind, "Use an array of numbers.")), F.lit(False)
    # Spark compiles these, and would interpret `exists`. To it, NaN is above every number.
    is_odd = F.array_contains(vector, F.lit(-inf).cast("float")) | (F.array_max(vector) >= inf)
    holds_a_null = is_odd.isNull() & (F.size(vector) > 0)
    return vector, is_unreadable | holds_a_null | F.coalesce(is_odd, F.lit(False))


def _wrong_kind(table: Table, key: str, name: str, kind: DataType, remedy: str) -> Column:
    return table.report_error(
        name, f"{table.section}.{key}: column {name!r} holds {kind.simpleString()}. {remedy}"
    )
