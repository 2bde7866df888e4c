"""The users table and the items table: one row per id, and the profiles of their features."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType

from recs_core import limits
from recs_core.columns import FINGERPRINT, ID, LABEL, MEMBERS, REASON
from recs_core.config.sources import EntitySettings
from recs_core.console import log
from recs_core.errors import InputError
from recs_core.inputs import rejects
from recs_core.inputs.features import feature_lists
from recs_core.inputs.ids import as_type, float_checks
from recs_core.inputs.rejects import Check
from recs_core.inputs.table import Table, quoted
from recs_core.inputs.text_lines import row_checks
from recs_core.numerics.profiles import NO_PROFILES, Feature, Profiles, encode_profiles
from recs_core.spark.backend import Backend
from recs_core.spark.blocks import RESULT_BYTES, Blocks
from recs_core.spark.runtimes import to_arrow

_BAD_CELL = "bad_cell"
_TOTAL = r"(?i)^\s*((grand|sub) ?)?(totals?|summe|gesamt):?\s*$"


@dataclass(frozen=True)
class Entities:
    """A table of users or of items, once it has been checked."""

    listed: DataFrame  # id, label, fingerprint and the carried columns
    count: int
    profiles: Profiles
    rejected: DataFrame | None
    rejected_counts: dict[str, int]
    uncache: Callable[[], None]


class EntityTable(NamedTuple):
    """A table of users or of items, with its ids, and the columns that the rules and the ranker want."""

    table: Table
    ids: Column
    carried: dict[str, Column]
    checks: list[Check]  # Of the carried columns.
    id_type: DataType | None = None  # The one that it shares with the events.


def check_entities(listing: EntityTable) -> None:
    """Find the faults of the settings, reading no more than the first rows."""
    no_rows = replace(listing.table, frame=listing.table.frame.limit(0))
    rejects.look_at_the_first_rows(listing.table, _parse(listing._replace(table=no_rows))[2])


def read_entities(listing: EntityTable, max_rejected: float, backend: Backend) -> Entities:
    table, carried = listing.table, listing.carried
    checked, features, checks = _parse(listing)
    vectors = [feature for feature in features if feature.kind == "vector"]
    cell_reasons = [check.reason for check in checks if check.costs_a_cell]
    details = F.xxhash64(FINGERPRINT, *(name for name in carried if not _is_array(table, carried[name])))
    details, preference = F.when(F.col(_BAD_CELL).isNull(), details), F.struct(_BAD_CELL, FINGERPRINT)
    # Rejected rows fall into one group per reason, so a single pass serves the counts too.
    by_id = checked.groupBy(REASON, F.when(F.col(REASON).isNull(), F.col(ID)).alias(ID)).agg(
        F.count("*").alias("rows"),
        (F.min(details) != F.max(details)).alias("disagree"),
        F.min(LABEL).alias(LABEL),
        F.min_by(FINGERPRINT, preference).alias(FINGERPRINT),
        *(F.max(F.size(feature.column)).alias(feature.column) for feature in vectors),
        *(F.count_if(F.col(_BAD_CELL) == x).alias(f"{_BAD_CELL}{n}") for n, x in enumerate(cell_reasons)),
        *merged_columns(table, carried),
    )
    by_id, uncache = backend.cache(by_id, table.section)
    survey = by_id.groupBy(REASON).agg(
        F.count("*").alias("ids"),
        F.sum("rows").alias("rows"),
        F.min(F.when(F.col("disagree"), F.col(ID))).alias("disputed"),
        F.approx_count_distinct(FINGERPRINT).alias("profiles"),
        F.array(*(F.sum(f"{_BAD_CELL}{n}") for n in range(len(cell_reasons)))).alias(_BAD_CELL),
        *(F.max(feature.column).alias(feature.column) for feature in vectors),
    )
    found = {row[REASON]: row for row in survey.collect()}
    rows, good = sum(row["rows"] for row in found.values()), found.pop(None, None)
    bad_cells = {x: n for x, n in zip(cell_reasons, good[_BAD_CELL] if good else [], strict=False) if n}
    counts = {reason: row["rows"] for reason, row in sorted(found.items())} | bad_cells
    with_reasons = checked.withColumn(REASON, F.coalesce(REASON, _BAD_CELL))
    rejects.enforce(checks, counts, rows, max_rejected, table.section, with_reasons)
    if good is None:
        raise InputError(f"[{table.section}] has no rows. Check its path and where, or remove the section.")
    if good["disputed"] is not None:
        raise _listed_twice(table, good["disputed"])
    for reason, count in bad_cells.items():
        log.warning(f"In {count:,} rows of [{table.section}], {reason}. They are used without it.")
    limits.PROFILES.check(good["profiles"], f"[{table.section}]")
    lengths = {feature.name: max(good[feature.column] or 0, 0) for feature in vectors}
    for name, length in lengths.items():
        limits.VECTOR_LENGTH.check(length, f"The column {name!r}")
    limits.VECTOR_NUMBERS.check(numbers := good["profiles"] * sum(lengths.values()), f"[{table.section}]")
    usable = by_id.where(F.col(REASON).isNull())
    profiles = _profiles(usable, checked, features, 4 * numbers + 200 * good["profiles"], backend)
    rejected = rejects.rejected_rows(table.section, with_reasons) if counts else None
    return Entities(
        usable.select(ID, LABEL, FINGERPRINT, *carried), good["ids"], profiles, rejected, counts, uncache
    )


def merged_columns(table: Table, columns: dict[str, Column]) -> list[Column]:
    """Aggregate these columns over an id's rows. Arrays are joined, so each value may have its own row."""
    return [
        (F.flatten(F.collect_list(name)) if _is_array(table, column) else F.min(name)).alias(name)
        for name, column in columns.items()
    ]


def _is_array(table: Table, column: Column) -> bool:
    return isinstance(table.type_of(column), ArrayType)


def _parse(listing: EntityTable) -> tuple[DataFrame, list[Feature], list[Check]]:
    table, ids, settings = listing.table, listing.ids, listing.table.source
    assert isinstance(settings, EntitySettings)
    lists, feature_checks = feature_lists(table, settings)
    label = table.column("label", settings.label) if settings.label else F.lit(None)
    checks = [
        *row_checks(table),
        Check("no id", ids.isNull(), f"Leave such rows out with {table.section}.where."),
        Check("row of totals", is_totals_row(listing), "Remove it.", is_excused=True),
        *float_checks(table, ids),
        *feature_checks,
        *listing.checks,
    ]
    values = {
        LABEL: label.cast("string"),
        **listing.carried,
        **{x.column: value for x, value in lists.items()},
    }
    values[_BAD_CELL] = rejects.first_reason([check for check in checks if check.costs_a_cell])
    parsed = table.frame.select(
        F.when(~is_totals_row(listing), as_type(ids, table, listing.id_type or table.type_of(ids))).alias(ID),
        *(F.when(~table.malformed, value).alias(name) for name, value in values.items()),
        rejects.first_reason([check for check in checks if not check.costs_a_cell]).alias(REASON),
        *rejects.as_rejected(table),
    )
    # The hash skips nulls, so a number between the columns keeps (a, null) apart from (null, a).
    parts = [part for number, feature in enumerate(lists) for part in (F.lit(number), F.col(feature.column))]
    return parsed.withColumn(FINGERPRINT, F.xxhash64(F.lit(0), *parts)), list(lists), checks


def is_totals_row(listing: EntityTable) -> Column:
    """Find a spreadsheet's last row, which has that word and otherwise only numbers."""
    if not (table := listing.table).separator:
        return F.lit(False)
    words = F.regexp_replace(
        F.concat_ws("", *(quoted(x).cast("string") for x in table.names)), r"[^\p{L} :]", ""
    )
    return F.coalesce(listing.ids.cast("string").rlike(_TOTAL) & words.rlike(_TOTAL), F.lit(False))


def _listed_twice(table: Table, example: object) -> InputError:
    assert isinstance(table.source, EntitySettings)
    key, where = table.in_sql(table.source.id), table.source.where
    numbered = f"SELECT *, row_number() OVER (PARTITION BY {key} ORDER BY CHANGED DESC) AS n FROM source"
    return InputError(
        f"[{table.section}] lists {example!r} more than once, with different values. Keep one row per id. "
        f'For the latest by a column CHANGED, set {table.section}.sql = "SELECT * FROM ({numbered}'
        f'{f" WHERE {where}" if where else ""}) WHERE n = 1".'
    )


def _profiles(
    by_id: DataFrame, rows: DataFrame, features: list[Feature], size: float, backend: Backend
) -> Profiles:
    """Read the features from the table again, which is far quicker than keeping long lists in a cache."""
    if not features:
        return NO_PROFILES
    members = by_id.groupBy(FINGERPRINT).agg(F.count("*").alias(MEMBERS), F.min(ID).alias(ID))
    values = rows.select(FINGERPRINT, *(feature.column for feature in features))
    distinct = values.dropDuplicates([FINGERPRINT]).join(members, FINGERPRINT)
    if size <= RESULT_BYTES:
        return encode_profiles(to_arrow(distinct), features)
    parts = Blocks.from_rows(backend, distinct, FINGERPRINT, backend.block_count(size, RESULT_BYTES))
    return encode_profiles(pa.concat_tables(parts.collect(size)), features)
