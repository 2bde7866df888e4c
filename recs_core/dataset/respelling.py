"""Writing another table's ids as a dataset does, where the two differ in leading zeros, case or spaces."""

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from recs_core.columns import USER
from recs_core.dataset.dataset import Dataset
from recs_core.spark.blocks import to_frame
from recs_core.spark.spellings import spelling_key


def respelled(rows: DataFrame, role: str, data: Dataset) -> DataFrame:
    """Give the ids in the column `role`, `USER` or `ITEM`, the dataset's spelling if it has them."""
    if not isinstance(data.ids.types[role], StringType) or data.settings.events.matches_exactly(role):
        return rows
    if role == USER:
        known = data.users.to_rows(lambda users: pa.table({"known": users.ids}).to_batches(), "known string")
    else:
        known = to_frame(data.backend, pa.table({"known": data.catalogue.ids}))
    pairs = rows.join(known, spelling_key(rows, role) == spelling_key(known, "known"), "left")
    return pairs.withColumn(role, F.coalesce("known", role)).drop("known")
