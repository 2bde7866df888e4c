"""The columns of a table of users' lists, as Spark knows them."""

from pyspark.sql.types import DataType, FloatType, IntegerType, StringType, StructType

from recs_core.columns import ARM, ITEM, RANK, SCORE, USER
from recs_core.scorer import Scorer


def list_schema(scorer: Scorer, id_types: dict[str, DataType], has_arms: bool = False) -> StructType:
    """Return the schema of `ListMaker.recommendations`, given the types of the user's and the item's ids.

    The scorer's `details` are its extra columns, such as `because`. Each is declared as `float` for a number,
    as `int` for an item, or as a list of the texts that it may hold.
    """
    schema = StructType().add(USER, id_types[USER]).add(ITEM, id_types[ITEM])
    schema = schema.add(RANK, IntegerType()).add(SCORE, FloatType())
    for name, detail_type in scorer.details.items():
        if detail_type is float:
            schema = schema.add(name, FloatType())
        elif detail_type is int:
            schema = schema.add(name, id_types[ITEM])
        else:
            schema = schema.add(name, StringType())
    return schema.add(ARM, StringType()) if has_arms else schema
