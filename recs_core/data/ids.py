"""Ids are opaque. They keep their type, unless two tables can only agree on another."""

from functools import reduce

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.types import AtomicType, DataType, DoubleType, FloatType, IntegralType, LongType, StringType

from recs_core.data.rejects import Check
from recs_core.data.table import Table, try_cast
from recs_core.errors import InputError

_EXACT_BELOW: dict[DataType, int] = {FloatType(): 2**24, DoubleType(): 2**53}
_AS_FLOAT = r"^(-?\d+)\.0+$"
_ROUNDED = r"^-?\d\.\d+[eE]\+\d+$"  # A spreadsheet's way with a long number, which loses digits.


def id_column(table: Table, key: str, name: str) -> Column:
    """Return the ids, with null for one that is missing or cannot be trusted."""
    ids = table.column(key, name)
    kind = table.type_of(ids)
    if not isinstance(kind, AtomicType):
        raise InputError(
            f"{table.section}.{key} = {name!r} holds {kind.simpleString()}. Use numbers or text."
        )
    if kind in _EXACT_BELOW:  # pandas turns a column of integers into floats as soon as one is missing.
        return F.when((F.abs(ids) < _EXACT_BELOW[kind]) & (ids == F.rint(ids)), ids.cast("long"))
    if not isinstance(kind, StringType):
        return ids
    return F.when(
        F.trim(ids) != "", F.regexp_replace(ids, _AS_FLOAT, "$1") if table.source.float_ids else ids
    )


def id_checks(table: Table, ids: dict[str, Column], if_missing: str) -> list[Check]:
    checks = [Check(f"no {role}", column.isNull(), if_missing) for role, column in ids.items()]
    if not table.is_text or table.source.float_ids is False:
        return checks

    def any_is(pattern: str) -> Column:
        # The cheap test first: few ids hold a point.
        texts = [column.cast("string") for column in ids.values()]
        return reduce(Column.__or__, [text.contains(".") & text.rlike(pattern) for text in texts])

    keep = f"If the ids are meant so, set {table.section}.float_ids = false."
    strip = f"To read an id such as 17850.0 as 17850, set {table.section}.float_ids = true."
    return [
        *checks,
        Check("id written as a float", any_is(_AS_FLOAT), f"{strip} {keep}", fatal=True),
        Check("id with an exponent", any_is(_ROUNDED), f"Export the ids as text. {keep}", fatal=True),
    ]


def shared_type(in_events: DataType, table: Table, listed: Column) -> DataType:
    """Pick the events' type if all of the table's ids fit it, or else one that holds both."""
    in_table = table.type_of(listed)
    if in_table == in_events or isinstance(in_events, StringType):
        return in_events
    ids = table.frame.select(listed.cast("string").alias("text")).dropna()
    converted = try_cast("text", in_events.simpleString())
    fits = ids.agg(F.count_distinct("text") == F.count_distinct(converted)).head(1)[0][0]
    if fits:
        return in_events
    both_integers = isinstance(in_events, IntegralType) and isinstance(in_table, IntegralType)
    return LongType() if both_integers else StringType()


def as_type(ids: Column, table: Table, kind: DataType) -> Column:
    return ids if table.type_of(ids) == kind else ids.cast("string").cast(kind)
