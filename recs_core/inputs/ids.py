"""Ids are opaque. They keep their type, unless two tables can only agree on another."""

import json
import re
from functools import partial, reduce

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.types import (
    AtomicType,
    DataType,
    DecimalType,
    DoubleType,
    FloatType,
    IntegralType,
    LongType,
    StringType,
)

from recs_core.columns import ID, ITEM, USER
from recs_core.config.sources import EventSettings
from recs_core.inputs.rejects import SAMPLED_ROWS, Check
from recs_core.inputs.table import Table, try_cast

_EXACT_BELOW: dict[DataType, int] = {FloatType(): 2**24, DoubleType(): 2**53}
_AS_FLOAT = r"^(-?\d+)\.0+$"
_ROUNDED = r"^-?\d\.\d+[eE]\+\d+$"  # A spreadsheet's way with a long number, which loses digits.
_CONSTANT = r"""\s*(\d+|'[^']*'|"[^"]*")\s*"""


def id_column(table: Table, key: str, name: str) -> Column:
    """Return the ids, with null for one that is missing or cannot be trusted."""
    setting = f"{table.section}.{key} = {name!r}"
    if re.fullmatch(_CONSTANT, name) and not table.has(name):
        return table.report_error(name, f"{setting} names no column.\n{table.advice(name)}")
    ids = table.column(key, name)
    ids = ids if table.has(name) else F.when(~table.malformed, ids)
    if not isinstance(kind := table.type_of(ids), AtomicType):
        remedy = f"Use numbers or text. For a row for each value, use explode in {table.section}.sql."
        return table.report_error(name, f"{setting} holds {kind.simpleString()}. {remedy}")
    if kind in _EXACT_BELOW:  # pandas turns a column of integers into floats as soon as one is missing.
        return F.when((F.abs(ids) < _EXACT_BELOW[kind]) & (ids == F.rint(ids)), ids.cast("long"))
    if not isinstance(kind, StringType):
        return ids
    return F.when(
        F.trim(ids) != "", F.regexp_replace(ids, _AS_FLOAT, "$1") if table.source.float_ids else ids
    )


def event_ids(table: Table, settings: EventSettings) -> tuple[dict[str, Column], list[Check]]:
    """Return each event's user, item and perhaps its own id, and the checks that they must pass."""
    names = {USER: settings.user, ITEM: settings.item} | ({ID: settings.id} if settings.id else {})
    ids, checks = {}, []
    for role, name in names.items():
        ids[role] = written = id_column(table, role, name)
        if isinstance(table.type_of(written), StringType):
            ids[role] = F.when(~written.isin(settings.missing_ids), written)
        checks.append(
            Check(f"no {role}", ids[role].isNull(), partial(_if_missing, table, settings, name, written))
        )
    return ids, checks + float_checks(table, *ids.values())


def float_checks(table: Table, *ids: Column) -> list[Check]:
    if not table.is_text or table.source.float_ids is False:
        return []

    def any_is(pattern: str) -> Column:
        # The cheap test first: few ids hold a point.
        return reduce(Column.__or__, [text.contains(".") & text.rlike(pattern) for text in texts])

    texts = [id_text(column, table.type_of(column)) for column in ids]
    keep = f"If the ids are meant so, set {table.section}.float_ids = false."
    strip = f"To read an id such as 17850.0 as 17850, set {table.section}.float_ids = true."
    return [
        Check("id written as a float", any_is(_AS_FLOAT), f"{strip} {keep}", fatal=True),
        Check("id with an exponent", any_is(_ROUNDED), f"Export the ids as text. {keep}", fatal=True),
    ]


def id_text(ids: Column, kind: DataType) -> Column:
    """Write ids as text. A whole decimal, such as BigQuery's NUMERIC, is written as an integer."""
    text = ids.cast("string")
    return F.regexp_replace(text, r"\.0+$|(?<=^0)E-\d+$", "") if isinstance(kind, DecimalType) else text


def shared_type(in_events: DataType, table: Table, listed: Column) -> DataType:
    """Pick the events' type if all of the table's ids fit it, or else one that holds both."""
    in_table = table.type_of(listed)
    if in_table == in_events or isinstance(in_events, StringType):
        return in_events
    ids = table.frame.select(id_text(listed, in_table).alias("text")).dropna()
    converted = try_cast("text", in_events.simpleString())
    fits = ids.agg(F.count_distinct("text") == F.count_distinct(converted)).head(1)[0][0]
    if fits:
        return in_events
    both_integers = isinstance(in_events, IntegralType) and isinstance(in_table, IntegralType)
    return LongType() if both_integers else StringType()


def as_type(ids: Column, table: Table, kind: DataType) -> Column:
    return ids if (own := table.type_of(ids)) == kind else id_text(ids, own).cast(kind)


def _if_missing(table: Table, settings: EventSettings, name: str, written: Column) -> str:
    texts = table.frame.select(written.cast("string").alias(ID))
    marks = sorted({row[0] for row in texts.where(F.col(ID).isin(settings.missing_ids)).head(SAMPLED_ROWS)})
    sql = table.in_sql(name)
    known = f"{sql} NOT IN ({', '.join(map(repr, ['', *marks]))})" if marks else f"{sql} IS NOT NULL"
    where = json.dumps(f"({settings.where}) AND {known}" if settings.where else known, ensure_ascii=False)
    keep = f" If {marks[0]} is a real id, set events.missing_ids = []." if marks else ""
    return f"To leave such rows out, set events.where = {where}.{keep}"
