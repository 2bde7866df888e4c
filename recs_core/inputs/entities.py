"""The users table and the items table: one row per id, and the profiles of their features."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recs_core import limits
from recs_core.columns import CATEGORY, ELIGIBLE, FINGERPRINT, ID, LABEL, MARKET, MEMBERS, REASON, ROW
from recs_core.errors import InputError
from recs_core.inputs import rejects
from recs_core.inputs.features import feature_lists
from recs_core.inputs.ids import id_checks
from recs_core.inputs.markets import market_list
from recs_core.inputs.table import Table, value_text
from recs_core.kernels.profiles import NO_PROFILES, Feature, Profiles, encode_profiles
from recs_core.settings import EntitySettings, ItemSettings
from recs_core.spark import gateway
from recs_core.spark.packed import RESULT_BYTES, Packed, part_count


@dataclass(frozen=True)
class Entities:
    listed: DataFrame  # id, label, eligible, category, fingerprint; and as set: market
    count: int
    profiles: Profiles
    rejected: DataFrame
    rejected_counts: dict[str, int]
    release: Callable[[], None]


def read_entities(table: Table, ids: Column, settings: EntitySettings, max_rejected: float) -> Entities:
    checked, features, checks = _parse(table, ids, settings)
    vectors = [feature for feature in features if feature.kind == "vector"]
    lists = [feature.column for feature in features]
    # A table may have a row for each of an id's markets.
    markets = [F.flatten(F.collect_list(MARKET)).alias(MARKET)] if settings.market else []
    details = F.xxhash64(ELIGIBLE, CATEGORY, FINGERPRINT)
    # Rejected rows fall into one group per reason, so a single pass serves the counts too.
    by_id = checked.groupBy(REASON, F.when(F.col(REASON).isNull(), F.col(ID)).alias(ID)).agg(
        F.count("*").alias("rows"),
        (F.min(details) != F.max(details)).alias("disagree"),
        *(F.min(name).alias(name) for name in (LABEL, ELIGIBLE, CATEGORY, FINGERPRINT)),
        *(F.first(name).alias(name) for name in lists),
        *markets,
    )
    by_id, release = gateway.pin(by_id, table.section)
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
    listed = usable.select(ID, LABEL, ELIGIBLE, CATEGORY, FINGERPRINT, *[MARKET] * len(markets))
    return Entities(
        listed,
        good["ids"],
        _profiles(usable, features, 4 * numbers + 200 * good["profiles"]),
        rejected,
        counts,
        release,
    )


def _parse(
    table: Table, ids: Column, settings: EntitySettings
) -> tuple[DataFrame, list[Feature], list[rejects.Check]]:
    lists, feature_checks = feature_lists(table, settings)
    label = table.column("label", settings.label) if settings.label else F.lit(None)
    checks = [
        *rejects.row_checks(table),
        *id_checks(table, {ID: ids}, f"Leave such rows out with {table.section}.where."),
        *feature_checks,
    ]
    parsed = table.frame.select(
        ids.alias(ID),
        label.cast("string").alias(LABEL),
        *(F.when(~table.malformed, value).alias(name) for name, value in _for_rules(table, settings).items()),
        *(column.alias(feature.column) for feature, column in lists.items()),
        rejects.first_reason(checks).alias(REASON),
        table.as_json().alias(ROW),
    )
    # The hash skips nulls, so a number between the columns keeps (a, null) apart from (null, a).
    parts = [part for number, feature in enumerate(lists) for part in (F.lit(number), F.col(feature.column))]
    return parsed.withColumn(FINGERPRINT, F.xxhash64(F.lit(0), *parts)), list(lists), checks


def _for_rules(table: Table, settings: EntitySettings) -> dict[str, Column]:
    columns = {ELIGIBLE: F.lit(True), CATEGORY: F.lit(None).cast("string")}
    if isinstance(settings, ItemSettings) and settings.eligible:
        columns[ELIGIBLE] = table.condition("eligible", settings.eligible)
    if isinstance(settings, ItemSettings) and settings.category:
        columns[CATEGORY] = value_text(table.expression("category", settings.category))
    if settings.market:
        columns[MARKET] = market_list(table, settings.market, settings.multi.get(settings.market) or "|")
    return columns


def _profiles(usable: DataFrame, features: list[Feature], size: float) -> Profiles:
    if not features:
        return NO_PROFILES
    distinct = usable.groupBy(FINGERPRINT).agg(
        F.count("*").alias(MEMBERS),
        F.min(ID).alias(ID),
        *(F.first(feature.column).alias(feature.column) for feature in features),
    )
    if size <= RESULT_BYTES:
        return encode_profiles(gateway.to_arrow(distinct), features)
    parts = Packed.of_rows(distinct, FINGERPRINT, part_count(usable.sparkSession, size, RESULT_BYTES))
    return encode_profiles(pa.concat_tables(parts.collect(size)), features)
