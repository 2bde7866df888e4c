"""The users table and the items table: one row per id, and the profiles of their features."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType

from recs_core import limits
from recs_core.columns import FINGERPRINT, ID, LABEL, MEMBERS, REASON, ROW
from recs_core.config import EntitySettings
from recs_core.data import rejects
from recs_core.data.features import feature_lists
from recs_core.data.ids import id_checks
from recs_core.data.table import Table
from recs_core.engine import RESULT_BYTES, Backend, Blocks, to_arrow
from recs_core.errors import InputError
from recs_core.kernels import Profiles
from recs_core.kernels.profiles import NO_PROFILES, Feature, encode_profiles


@dataclass(frozen=True)
class Entities:
    """A table of users or of items, once it has been checked."""

    listed: DataFrame  # id, label, fingerprint and the carried columns
    count: int
    profiles: Profiles
    rejected: DataFrame
    rejected_counts: dict[str, int]
    uncache: Callable[[], None]


def read_entities(
    table: Table,
    ids: Column,
    settings: EntitySettings,
    carried: dict[str, Column],
    their_checks: list[rejects.Check],
    max_rejected: float,
    backend: Backend,
) -> Entities:
    """Read the table's features, and carry along the columns that the rules and the ranker want."""
    checked, features, checks = _parse(table, ids, settings, carried, their_checks)
    vectors = [feature for feature in features if feature.kind == "vector"]
    details = F.xxhash64(FINGERPRINT, *(name for name in carried if not _is_array(table, carried[name])))
    # Rejected rows fall into one group per reason, so a single pass serves the counts too.
    by_id = checked.groupBy(REASON, F.when(F.col(REASON).isNull(), F.col(ID)).alias(ID)).agg(
        F.count("*").alias("rows"),
        (F.min(details) != F.max(details)).alias("disagree"),
        *(F.min(name).alias(name) for name in (LABEL, FINGERPRINT)),
        *(F.first(feature.column).alias(feature.column) for feature in features),
        *merged(table, carried),
    )
    by_id, uncache = backend.cache(by_id, table.section)
    survey = by_id.groupBy(REASON).agg(
        F.count("*").alias("ids"),
        F.sum("rows").alias("rows"),
        F.min(F.when(F.col("disagree"), F.col(ID))).alias("disputed"),
        F.approx_count_distinct(FINGERPRINT).alias("profiles"),
        *(F.max(F.size(feature.column)).alias(feature.column) for feature in vectors),
    )
    found = {row[REASON]: row for row in survey.collect()}
    good = found.pop(None, None)
    counts = {reason: row["rows"] for reason, row in sorted(found.items())}
    rejected = rejects.rejected_rows(table.section, checked)
    rejects.enforce(checks, counts, good["rows"] if good else 0, max_rejected, rejected)
    if good is None:
        raise InputError(f"[{table.section}] has no rows. Check its path and where, or remove the section.")
    if good["disputed"] is not None:
        raise InputError(
            f"[{table.section}] lists {good['disputed']!r} more than once, with different values. "
            f"Keep one row per id, for example with {table.section}.where."
        )
    limits.PROFILES.check(good["profiles"], f"[{table.section}]")
    lengths = {feature.name: max(good[feature.column] or 0, 0) for feature in vectors}
    for name, length in lengths.items():
        limits.VECTOR_LENGTH.check(length, f"The column {name!r}")
    limits.VECTOR_NUMBERS.check(numbers := good["profiles"] * sum(lengths.values()), f"[{table.section}]")
    usable = by_id.where(F.col(REASON).isNull())
    profiles = _profiles(usable, features, 4 * numbers + 200 * good["profiles"], backend)
    return Entities(
        usable.select(ID, LABEL, FINGERPRINT, *carried), good["ids"], profiles, rejected, counts, uncache
    )


def merged(table: Table, columns: dict[str, Column]) -> list[Column]:
    """Aggregate these columns over an id's rows. Arrays are joined, so each value may have its own row."""
    return [
        (F.flatten(F.collect_list(name)) if _is_array(table, column) else F.min(name)).alias(name)
        for name, column in columns.items()
    ]


def _is_array(table: Table, column: Column) -> bool:
    return isinstance(table.type_of(column), ArrayType)


def _parse(
    table: Table,
    ids: Column,
    settings: EntitySettings,
    carried: dict[str, Column],
    their_checks: list[rejects.Check],
) -> tuple[DataFrame, list[Feature], list[rejects.Check]]:
    lists, feature_checks = feature_lists(table, settings)
    label = table.column("label", settings.label) if settings.label else F.lit(None)
    checks = [
        *rejects.row_checks(table),
        *id_checks(table, {ID: ids}, f"Leave such rows out with {table.section}.where."),
        *feature_checks,
        *their_checks,
    ]
    parsed = table.frame.select(
        ids.alias(ID),
        label.cast("string").alias(LABEL),
        *(F.when(~table.malformed, value).alias(name) for name, value in carried.items()),
        *(column.alias(feature.column) for feature, column in lists.items()),
        rejects.first_reason(checks).alias(REASON),
        table.as_json().alias(ROW),
    )
    # The hash skips nulls, so a number between the columns keeps (a, null) apart from (null, a).
    parts = [part for number, feature in enumerate(lists) for part in (F.lit(number), F.col(feature.column))]
    return parsed.withColumn(FINGERPRINT, F.xxhash64(F.lit(0), *parts)), list(lists), checks


def _profiles(usable: DataFrame, features: list[Feature], size: float, backend: Backend) -> Profiles:
    if not features:
        return NO_PROFILES
    distinct = usable.groupBy(FINGERPRINT).agg(
        F.count("*").alias(MEMBERS),
        F.min(ID).alias(ID),
        *(F.first(feature.column).alias(feature.column) for feature in features),
    )
    if size <= RESULT_BYTES:
        return encode_profiles(to_arrow(distinct), features)
    parts = Blocks.from_rows(backend, distinct, FINGERPRINT, backend.block_count(size, RESULT_BYTES))
    return encode_profiles(pa.concat_tables(parts.collect(size)), features)
