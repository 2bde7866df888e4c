"""A set of user or item ids in Spark, by which rows are kept or left out. Ids match in any spelling."""

from collections.abc import Iterable
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recs_core.inputs.id_tables import with_ids
from recs_core.inputs.table import INTERNAL_PREFIX, Table
from recs_core.spark.spellings import spelling_key

_ROW_ID = f"{INTERNAL_PREFIX}row_id"
_LISTED_ID = f"{INTERNAL_PREFIX}listed_id"


@dataclass(frozen=True)
class IdSet:
    """Some users or items. An instance is falsy if it has no table, and then holds no id."""

    role: str  # `USER` or `ITEM`. The table has the ids in the column of this name.
    table: Table | None = None
    matches_exactly: bool = False  # Whether ids that differ in leading zeros, case or spaces are other ids.

    def __bool__(self) -> bool:
        return self.table is not None

    def remove_from(self, rows: DataFrame, ids: Column | None = None) -> DataFrame:
        """Return the rows whose id is not in the set. `ids` is by default the column of the set's role."""
        return self._join(rows, ids, "left_anti") if self else rows

    def rows_in(self, rows: DataFrame) -> DataFrame:
        """Return the rows whose id, in the column of the set's role, is in the set."""
        return self._join(rows, None, "left_semi") if self else rows.limit(0)

    def _join(self, rows: DataFrame, ids: Column | None, how: str) -> DataFrame:
        """Keep ("left_semi") or drop ("left_anti") the rows whose id is in the set."""
        assert self.table is not None
        rows = rows.withColumn(_ROW_ID, F.col(self.role) if ids is None else ids)
        # The set's ids get the rows' type. One that cannot be converted matches no row anyway.
        converted = with_ids(self.table, self.role, self.role, rows.schema[_ROW_ID].dataType, strict=False)
        listed = converted.frame.select(F.col(self.role).alias(_LISTED_ID))
        if self.matches_exactly:
            is_match = F.col(_ROW_ID) == F.col(_LISTED_ID)
        else:
            is_match = spelling_key(rows, _ROW_ID) == spelling_key(listed, _LISTED_ID)
        return rows.join(listed, is_match, how).drop(_ROW_ID)


def without_any_of(id_sets: Iterable[IdSet], rows: DataFrame) -> DataFrame:
    """Return the rows whose id is in none of the sets."""
    for id_set in id_sets:
        rows = id_set.remove_from(rows)
    return rows
