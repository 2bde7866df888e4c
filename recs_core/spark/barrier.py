"""Keeping Spark's optimiser from rearranging a part of a query."""

from pyspark.sql import Column
from pyspark.sql import functions as F


def optimiser_barrier() -> Column:
    """Return a condition that is always true, and that Spark takes for one that is not deterministic.

    Spark moves no filter past such a condition, and does not copy a column that holds it into later filters.
    """
    return F.monotonically_increasing_id() >= 0
