"""The key that all spellings of an id share, in Spark. `numerics/spellings.py` defines it."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from recs_core.numerics.spellings import SPACES


def spelling_key(frame: DataFrame, name: str) -> Column:
    """Return a column of text ids in lower case, without spaces or leading zeros. Other ids stay as they are.

    `name` is one of our own column names, which need no quotes.
    """
    if not isinstance(frame.schema[name].dataType, StringType):
        return F.col(name)
    sql = f"lower({name})"
    for space in SPACES:
        sql = f"replace({sql}, '{space}', '')"
    return F.expr(f"trim(LEADING '0' FROM {sql})")
