"""The tables of a run that have rows by user, which erasing rewrites and an update carries over."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.types import BinaryType

from recs_core.columns import ITEM, RANK, USER
from recs_core.inputs.id_sets import IdSet
from recs_core.storage.entries import Entry
from recs_core.storage.layout import NAMED_LISTS_PREFIX

LISTS = "recommendations"
USER_COUNTS = "model/user_counts"
USER_HASHES = "model/user_hashes"
OUTCOMES = "experiment"
_OTHER_TABLES_WITH_USERS = (
    "changed",
    "audiences",
    "codes",
    "model/users",
    "model/events",
    USER_COUNTS,
    USER_HASHES,
    OUTCOMES,
    "rejected",
)


def holds_users_lists(table: str) -> bool:
    """Say whether the table of this name is `recommendations`, or that of a `[lists.NAME]`."""
    return table == LISTS or table.startswith(NAMED_LISTS_PREFIX)


def has_rows_by_user(table: str) -> bool:
    """Say whether the table of this name has rows that belong to users."""
    return holds_users_lists(table) or table in _OTHER_TABLES_WITH_USERS


def user_of(table: str) -> Column:
    """Return the user of each of a table's rows. In `codes` it is text, and null for items and features."""
    if table == "codes":
        return F.when(F.col("field") == USER, F.col("value"))
    return F.col(USER)


def without_users(run: Entry, table: str, users: IdSet) -> DataFrame:
    """Return a table without these users' rows. An audience's later users move up."""
    remaining = users.remove_from(run.frame(table), user_of(table))
    if table == "codes" and run.frame("model/users").schema[USER].dataType == BinaryType():
        return users.remove_from(remaining, F.unhex(user_of(table)).cast("string"))  # It has them in hex.
    if table == "audiences":
        return remaining.withColumn(RANK, F.row_number().over(Window.partitionBy(ITEM).orderBy(RANK)))
    return remaining
