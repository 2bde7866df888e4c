"""Sets of users and of items, which an update joins with the history and with the earlier run's tables."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from recs_core.columns import ITEM, USER
from recs_core.dataset.building import CheckedTables
from recs_core.inputs.id_sets import IdSet
from recs_core.inputs.table import Table
from recs_core.numerics.spellings import match_ids
from recs_core.numerics.users import Users
from recs_core.pipeline.fitted import FittedModel
from recs_core.spark.blocks import to_frame
from recs_core.spark.caching import computed, for_joining


@dataclass(frozen=True)
class UserSet:
    """Some users, whose ids have the events' type."""

    frame: DataFrame
    count: int
    matches_exactly: bool

    @staticmethod
    def of(tables: CheckedTables, frames: list[DataFrame]) -> "UserSet":
        """Compute the distinct users of these frames."""
        users = reduce(lambda rows, more: rows.union(more), [rows.select(USER) for rows in frames])
        frame, count = computed(tables.backend, users.distinct(), "users of an update")
        has_spellings = isinstance(tables.ids.types[USER], StringType)
        return UserSet(frame, count, tables.settings.events.matches_exactly(USER) or not has_spellings)

    @property
    def ids(self) -> IdSet:
        return IdSet(
            USER, Table("an update's users", for_joining(self.frame, self.count)), self.matches_exactly
        )

    def kept_in(self, fitted: FittedModel) -> FittedModel:
        """Return the model with only those of its users who are in the set."""
        matches_exactly = self.matches_exactly

        def members(block: tuple[Users, pa.Table]) -> Users:
            users, rows = block
            is_member = match_ids(users.ids, rows[USER].combine_chunks(), matches_exactly) >= 0
            return users.take(np.flatnonzero(is_member))

        return fitted.with_users(fitted.model.users.with_rows(self.frame, USER, fitted.no_users).map(members))


def item_set(ids: pa.Array, tables: CheckedTables) -> IdSet:
    """Make a set of these items, which the driver holds, for a join."""
    frame = for_joining(to_frame(tables.backend, pa.table({ITEM: ids})), len(ids))
    return IdSet(ITEM, Table("an update's items", frame), tables.settings.events.matches_exactly(ITEM))


def is_sampled(sample_size: int, user_count: int) -> Column:
    """Say whether a row's user is in a sample of about this size, which their id alone decides."""
    return F.pmod(F.xxhash64(USER), F.lit(user_count // sample_size + 1)) == 0
