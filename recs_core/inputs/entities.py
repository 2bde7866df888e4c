"""Reading the users table or the items table: one row for each id, and the profiles of their features.

An *entity* is a user or an item.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType

from recs_core import limits
from recs_core.columns import FINGERPRINT, ID, LABEL, MEMBERS, REASON
from recs_core.config.sources import EntitySettings
from recs_core.console import log
from recs_core.errors import Advice, InputError, Remedy
from recs_core.inputs import rejects
from recs_core.inputs.features import feature_arrays
from recs_core.inputs.ids import as_type, id_checks
from recs_core.inputs.malformed_rows import malformed_row_checks
from recs_core.inputs.rejects import Check
from recs_core.inputs.table import Table, backticked, quoted
from recs_core.numerics.profiles import NO_PROFILES, Feature, Profiles, encode_profiles
from recs_core.spark.backend import Backend
from recs_core.spark.blocks import to_table

_CELL_REASON = "cell_reason"  # Why a row is used without one of its cells.
_WORD_FOR_TOTAL = r"(?i)^\s*((grand|sub) ?)?(totals?|summe|gesamt):?\s*$"
# For an estimate of the profiles' size on the driver.
_BYTES_PER_VECTOR_NUMBER = 4
_OTHER_BYTES_PER_PROFILE = 200


class EntityTable(NamedTuple):
    """A table of users or of items that is opened and not yet read."""

    table: Table
    ids: Column
    extra_columns: dict[str, Column]  # The columns that the rules and the ranker need, by our names for them.
    checks: list[Check]  # The checks of the carried columns.
    id_type: DataType | None = None  # The type to convert the ids to, so that they match the events' ids.


@dataclass(frozen=True)
class Entities:
    """A table of users or of items that has been read and checked."""

    listed: DataFrame  # A row for each usable id: id, label, fingerprint and the carried columns.
    count: int  # The number of rows in `listed`.
    profiles: Profiles
    rejected: DataFrame | None
    rejected_counts: dict[str, int]  # By reason.
    uncache: Callable[[], None]  # Frees the cache behind `listed`.


@dataclass(frozen=True)
class _ParsedRows:
    """Every row of an entity table under our column names, before the rows of one id are merged."""

    # id, label, the carried columns, an array for each feature, fingerprint, reason, cell_reason and details.
    frame: DataFrame
    features: list[Feature]
    checks: list[Check]

    @property
    def vector_features(self) -> list[Feature]:
        """The features that are embeddings, whose lengths are checked before the driver collects them."""
        return [feature for feature in self.features if feature.kind == "vector"]

    @property
    def cell_count_columns(self) -> dict[str, str]:
        """For each reason to ignore a bad cell and keep its row, a name for the column that counts it."""
        reasons = [check.reason for check in self.checks if check.drops_only_a_cell]
        return {reason: f"dropped_cells_{index}" for index, reason in enumerate(reasons)}


def check_entities(entity_table: EntityTable) -> None:
    """Report the errors in the settings of a users or items table, reading no more than its first rows."""
    table = entity_table.table
    # Parsing finds the deciles of numeric features, which on the whole table would take a pass each.
    empty_table = replace(table, frame=table.frame.limit(0))
    checks = _parse(entity_table._replace(table=empty_table)).checks
    rejects.check_first_rows(table, checks)


def read_entities(entity_table: EntityTable, max_rejected: float, backend: Backend) -> Entities:
    """Read and check a users or items table. Returns a row per id, the profiles and the rejected rows.

    A bad row is dropped, but a row with only a bad cell, such as a word in a numeric feature, is used without
    that cell. Both are listed as rejected. `max_rejected` is the share of unusable rows above which the job
    stops.
    """
    table = entity_table.table
    section = table.section
    parsed = _parse(entity_table)
    by_id, uncache = backend.cache(_merge_rows_by_id(entity_table, parsed), section)

    # A row of counts for each reason of rejection, and one with a null reason for all usable rows.
    totals = _totals_by_reason(by_id, parsed)
    row_count = sum(row["rows"] for row in totals)
    usable_totals = next((row for row in totals if row[REASON] is None), None)
    dropped_rows = {row[REASON]: row["rows"] for row in totals if row[REASON] is not None}
    dropped_cells = _dropped_cell_counts(usable_totals, parsed)
    rejected_counts = dict(sorted(dropped_rows.items())) | dropped_cells

    checked = parsed.frame.withColumn(REASON, F.coalesce(REASON, _CELL_REASON))
    # Raises if a bad setting caused rejections, or if there are too many.
    rejects.enforce(parsed.checks, rejected_counts, row_count, max_rejected, section, checked)
    if usable_totals is None:
        raise InputError(f"[{section}] has no rows. Check its path and where, or remove the section.")
    if usable_totals["conflicting_id"] is not None:
        raise _conflicting_rows_error(table, usable_totals["conflicting_id"])
    for reason, count in dropped_cells.items():
        log.warning(f"In {count:,} of the rows of [{section}], {reason}. Such a row is used without it.")

    profile_bytes = _checked_profile_bytes(section, usable_totals, parsed.vector_features)
    usable = by_id.where(F.col(REASON).isNull())
    user_column = ID if section == "users" else None
    return Entities(
        listed=usable.select(ID, LABEL, FINGERPRINT, *entity_table.extra_columns),
        count=usable_totals["ids"],
        profiles=_collect_profiles(usable, parsed, profile_bytes, backend),
        rejected=rejects.rejected_rows(table, checked, user_column) if rejected_counts else None,
        rejected_counts=rejected_counts,
        uncache=uncache,
    )


def merged_columns(table: Table, columns: dict[str, Column]) -> list[Column]:
    """Return aggregates that merge these columns over the rows of one user or item.

    Arrays are concatenated, so that a table may give each value, such as a market, a row of its own. Of any
    other column, the smallest value is taken. The grouped frame must have each column under its key.
    """
    aggregates = []
    for name, column in columns.items():
        merged = F.flatten(F.collect_list(name)) if _is_array(table, column) else F.min(name)
        aggregates.append(merged.alias(name))
    return aggregates


def is_totals_row(entity_table: EntityTable) -> Column:
    """Say whether a row of a users or items table is the sum that a spreadsheet puts under the data.

    Its id is a word such as "Total", and it has no other words.
    """
    table = entity_table.table
    # Only a CSV table has a separator.
    if not table.separator:
        return F.lit(False)
    all_cells = F.concat_ws("", *(quoted(name).cast("string") for name in table.names))
    words_in_row = F.regexp_replace(all_cells, r"[^\p{L} :]", "")
    id_says_total = entity_table.ids.cast("string").rlike(_WORD_FOR_TOTAL)
    return F.coalesce(id_says_total & words_in_row.rlike(_WORD_FOR_TOTAL), F.lit(False))


def _parse(entity_table: EntityTable) -> _ParsedRows:
    """Put each row of a users or items table under our column names, with the checks that it must pass.

    A row gets its id, its label for display, the extra columns that the rules and the ranker need, an array
    for each feature, and a hash of those arrays. `REASON` says why the row is unusable, and `_CELL_REASON`
    why it is used without one of its cells. Both are null in a good row.
    """
    table = entity_table.table
    ids = entity_table.ids
    settings = table.source
    assert isinstance(settings, EntitySettings)
    arrays, feature_checks = feature_arrays(table, settings)
    label = table.column(setting="label", sql=settings.label) if settings.label else F.lit(None)
    is_totals = is_totals_row(entity_table)
    checks = [
        *malformed_row_checks(table),
        Check(rejects.SQL_FAILS, table.filter_failed, rejects.sql_failure_advice(table)),
        Check("no id", ids.isNull(), Advice(f"Leave such rows out with {table.section}.where.")),
        Check("row of totals", is_totals, Advice("Remove it."), is_minor=True),
        *id_checks(table, ids),
        *feature_checks,
        *entity_table.checks,
        Check(
            "SQL fails on a cell",
            table.any_sql_fails,
            lambda: rejects.failing_cell_advice(table),
            drops_only_a_cell=True,
        ),
    ]
    cell_checks = [check for check in checks if check.drops_only_a_cell]
    row_checks = [check for check in checks if not check.drops_only_a_cell]

    values = {
        LABEL: label.cast("string"),
        **entity_table.extra_columns,
        **{feature.column: array for feature, array in arrays.items()},
        _CELL_REASON: rejects.first_reason(cell_checks),
    }
    converted_ids = as_type(ids, table, entity_table.id_type or table.type_of(ids))
    rows = table.frame.select(
        F.when(~is_totals, converted_ids).alias(ID),  # "Total" would fail the cast to a numeric id.
        *(F.when(~table.malformed, value).alias(name) for name, value in values.items()),
        rejects.first_reason(row_checks).alias(REASON),
        rejects.row_details(table),
    )
    features = list(arrays)
    return _ParsedRows(rows.withColumn(FINGERPRINT, _fingerprint(features)), features, checks)


def _fingerprint(features: list[Feature]) -> Column:
    """Return a hash of a row's features. Users or items with the same hash share a profile."""
    parts = [F.lit(0)]  # The hash needs an argument even without features.
    for index, feature in enumerate(features):
        # The hash skips nulls, so a number between the columns keeps (a, null) apart from (null, a).
        parts += [F.lit(index), F.col(feature.column)]
    return F.xxhash64(*parts)


def _merge_rows_by_id(entity_table: EntityTable, parsed: _ParsedRows) -> DataFrame:
    """Group a users or items table into a row per usable id, and a row per reason of rejection.

    One pass then counts both. Of the features, a row keeps only their hash, `FINGERPRINT`, and each vector's
    length under the vector's name. `_CELL_REASON` marks the rows that are used without a bad cell, which are
    counted too. `rows_conflict` says that an id's rows have different values.
    """
    table = entity_table.table
    extra_columns = entity_table.extra_columns
    # An id's rows must agree in their features and single values. A row that lost a cell is not compared.
    single_valued = [name for name, column in extra_columns.items() if not _is_array(table, column)]
    values_hash = F.when(F.col(_CELL_REASON).isNull(), F.xxhash64(FINGERPRINT, *single_valued))
    complete_rows_first = F.struct(_CELL_REASON, FINGERPRINT)  # A null reason sorts first.
    vector_lengths = [F.max(F.size(vector.column)).alias(vector.column) for vector in parsed.vector_features]
    cell_counts = [
        F.count_if(F.col(_CELL_REASON) == reason).alias(name)
        for reason, name in parsed.cell_count_columns.items()
    ]
    usable_id = F.when(F.col(REASON).isNull(), F.col(ID))
    return parsed.frame.groupBy(REASON, usable_id.alias(ID)).agg(
        F.count("*").alias("rows"),
        (F.min(values_hash) != F.max(values_hash)).alias("rows_conflict"),
        F.min(LABEL).alias(LABEL),
        F.min_by(FINGERPRINT, complete_rows_first).alias(FINGERPRINT),
        *vector_lengths,
        *cell_counts,
        *merged_columns(table, extra_columns),
    )


def _totals_by_reason(by_id: DataFrame, parsed: _ParsedRows) -> list[Row]:
    """Collect the counts of a users or items table: a row for each reason of rejection, null for usable.

    `by_id` has a row for each usable id, and one for each reason. Beside the counts of ids and source rows, a
    result has an id whose rows disagree, if any, the approximate number of profiles, the counts of ignored
    bad cells, and each vector feature's greatest length.
    """
    totals = by_id.groupBy(REASON).agg(
        F.count("*").alias("ids"),
        F.sum("rows").alias("rows"),
        F.min(F.when(F.col("rows_conflict"), F.col(ID))).alias("conflicting_id"),
        F.approx_count_distinct(FINGERPRINT).alias("profiles"),
        *(F.sum(name).alias(name) for name in parsed.cell_count_columns.values()),
        *(F.max(vector.column).alias(vector.column) for vector in parsed.vector_features),
    )
    return totals.collect()


def _dropped_cell_counts(usable_totals: Row | None, parsed: _ParsedRows) -> dict[str, int]:
    """Return how many users' or items' rows are used without a bad cell, for each reason that occurs.

    `usable_totals` has the sums over the table's usable rows, and is None if there is no such row.
    """
    if usable_totals is None:
        return {}
    counts = {reason: usable_totals[name] for reason, name in parsed.cell_count_columns.items()}
    return {reason: count for reason, count in counts.items() if count > 0}


def _checked_profile_bytes(section: str, usable_totals: Row, vector_features: list[Feature]) -> int:
    """Estimate the bytes that the profiles take on the driver, and refuse profiles that exceed a limit.

    `usable_totals` has the table's number of profiles, and each vector feature's greatest length.
    """
    profile_count = usable_totals["profiles"]
    limits.PROFILES.check(profile_count, f"[{section}]")
    numbers_per_profile = 0
    for vector in vector_features:
        length = max(usable_totals[vector.column] or 0, 0)  # The size of a null array is null or -1.
        limits.VECTOR_LENGTH.check(length, f"The column {vector.name!r}")
        numbers_per_profile += length
    number_count = profile_count * numbers_per_profile
    limits.VECTOR_NUMBERS.check(number_count, f"[{section}]")
    return _BYTES_PER_VECTOR_NUMBER * number_count + _OTHER_BYTES_PER_PROFILE * profile_count


def _collect_profiles(
    usable: DataFrame, parsed: _ParsedRows, size_in_bytes: int, backend: Backend
) -> Profiles:
    """Bring the distinct feature rows of the `usable` users or items to the driver, as profiles.

    `usable` has only a hash of each id's features, `FINGERPRINT`. The features are read from the table again,
    which is far quicker than keeping long arrays in a cache. `size_in_bytes` estimates the result.
    """
    features = parsed.features
    if not features:
        return NO_PROFILES
    # Each profile's number of ids, and its smallest id, by which the profiles get a fixed order.
    members = usable.groupBy(FINGERPRINT).agg(F.count("*").alias(MEMBERS), F.min(ID).alias(ID))
    feature_rows = parsed.frame.select(FINGERPRINT, *(feature.column for feature in features))
    distinct_rows = feature_rows.dropDuplicates([FINGERPRINT]).join(members, FINGERPRINT)
    return encode_profiles(to_table(backend, distinct_rows, FINGERPRINT, size_in_bytes), features)


def _conflicting_rows_error(table: Table, example_id: object) -> InputError:
    """Return the error for a user or item whose rows differ, advising a query that keeps the fullest row."""
    settings = table.source
    assert isinstance(settings, EntitySettings)
    names = [backticked(name) for name in table.used_names]
    empty_cells = " + ".join(f"int({name} IS NULL)" for name in names)
    # The values settle a tie, so that every run keeps the same row.
    order = ", ".join([empty_cells, *names])
    row_number = f"row_number() OVER (PARTITION BY {table.in_sql(settings.id)} ORDER BY {order})"
    numbered_rows = f"SELECT *, {row_number} AS n FROM source"
    if settings.where:
        numbered_rows += f" WHERE {settings.where}"
    remedy = Remedy(f"{table.section}.sql", f"SELECT * FROM ({numbered_rows}) WHERE n = 1")
    return InputError(
        f"[{table.section}] lists {example_id!r} more than once, with different values. Keep one row per id. "
        f"For the one with the fewest empty cells, set {remedy}. For the latest, order by its time, DESC.",
        [remedy],
    )


def _is_array(table: Table, column: Column) -> bool:
    return isinstance(table.type_of(column), ArrayType)
