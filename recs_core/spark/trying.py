"""Catching the error of any expression in a row. Spark's SQL has `try_` forms of only some functions."""

from functools import reduce

from pyspark.sql import Column
from pyspark.sql import functions as F


def raises(value: Column, inputs: list[Column]) -> Column:
    """Say whether computing `value` from its `inputs` raises an error in a row. Its type must hold no map.

    `try_to_binary` gives null on any error, even one of its argument's. The hash makes Spark compute the
    value. The condition keeps Spark from computing parts of it beforehand, outside the `try`.
    """
    has_an_input = reduce(Column.__or__, [column.isNotNull() for column in inputs])
    computed = F.when(has_an_input, F.hash(value)).otherwise(0)
    return F.try_to_binary(computed.cast("string"), F.lit("utf-8")).isNull()
