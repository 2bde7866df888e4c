"""Which lists differ between two versions of a table of lists, such as two runs' `recommendations`."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.columns import RANK


def keys_with_a_list(lists: DataFrame, key: str) -> DataFrame:
    """Return the distinct values of `key`, the column that says whose list a row is in, such as the user."""
    return lists.where(F.col(RANK) == 1).select(key).distinct()


def keys_whose_list_differs(old: DataFrame, new: DataFrame, key: str) -> DataFrame:
    """Return the values of `key` whose list is new, is gone, or differs in any row or column.

    `key` is the column that says whose list a row is in, and must have the same type in both tables.
    """
    row_hashes = [lists.select(key, F.xxhash64(*lists.columns).alias("hash")) for lists in (old, new)]
    # A row that both tables have cancels out. Each task sums its own rows, so one number a list is shuffled.
    by_key = row_hashes[0].union(row_hashes[1]).groupBy(key).agg(F.bit_xor("hash").alias("difference"))
    return by_key.where(F.col("difference") != 0).select(key)
