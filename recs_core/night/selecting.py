"""Packing only the users whom an update needs, with counts that still describe the whole log."""

from collections import Counter

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.columns import USER
from recs_core.dataset.building import CheckedTables, UserSelection
from recs_core.dataset.dataset import Dataset
from recs_core.inputs.id_sets import IdSet
from recs_core.inputs.table import Table
from recs_core.night.checkpoint import Checkpoint
from recs_core.night.id_sets import UserSet, item_set
from recs_core.pipeline.ingest import pack
from recs_core.runs.user_tables import USER_COUNTS

_MAX_SELECTED_SHARE = 0.7  # Of the users. Picking more of them costs as much as it saves.


def why_all_are_packed(tables: CheckedTables) -> str | None:
    """Name the setting for which an update needs every user's events, if there is one."""
    settings = tables.settings
    if tables.users and len(tables.users.profiles) > 0:
        return "the features in [users]"
    # An experiment sums each user's events at tonight's prices. Were only the active users' sums made anew, a
    # change of prices would favour the arm that has more of them.
    keys = ("events.basket", "output.audience_size", "output.save_model", "experiment.control")
    return next((key for key in keys if settings.value(key)), None)


def pack_users(users: UserSet, checkpoint: Checkpoint, tables: CheckedTables, block_rows: int) -> Dataset:
    """Pack these users, among whom are all whose rows have changed. If they are most users, pack all."""
    are_most_users = users.count > _MAX_SELECTED_SHARE * checkpoint.run.manifest["input"]["users"]
    if are_most_users or users.count == 0:  # A dataset needs a block.
        return pack(tables, block_rows)

    others = users.ids.remove_from(checkpoint.run.frame(USER_COUNTS))
    [totals] = others.agg(
        F.count("*").alias("users"),
        F.count_if("served").alias("served"),
        F.coalesce(F.sum("events"), F.lit(0)).alias("events"),
    ).collect()
    other_counts = Counter(totals.asDict())
    other_counts["blocked_pairs"] = _count_excluded_pairs(others, tables)
    row_count = tables.events.rows - other_counts["events"]
    return pack(tables, block_rows, UserSelection(users.ids, row_count, other_counts, checkpoint.by_day))


def _count_excluded_pairs(users: DataFrame, tables: CheckedTables) -> int:
    """Count these users' excluded pairs whose item is known, as packing them would."""
    if tables.excluded_pairs is None:
        return 0
    user_ids = IdSet(USER, Table("the other users", users), tables.settings.events.matches_exactly(USER))
    return user_ids.rows_in(item_set(tables.catalogue.ids, tables).rows_in(tables.excluded_pairs)).count()
