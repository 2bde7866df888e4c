"""A model's vectors, in the shape of MLlib's: id and features."""

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import ArrayType, FloatType, StructType

from recs_core.columns import ID, USER
from recs_core.numerics.arrow import as_lists
from recs_core.numerics.users import Users
from recs_core.pipeline.fitted import FittedModel
from recs_core.spark.blocks import to_frame

_ROWS_PER_BATCH = 10_000


def item_factors(fitted: FittedModel) -> DataFrame:
    """Return each item's `id` and its vector as `features`, like MLlib's `itemFactors`."""
    table = _factor_table(fitted.model.catalogue.ids, fitted.scorer.item_factors())
    return to_frame(fitted.backend, table)


def user_factors(fitted: FittedModel) -> DataFrame:
    """Return each user's `id` and their vector as `features`, like MLlib's `userFactors`."""
    list_maker = fitted.list_maker  # This broadcast has the scorer, which is then sent only once.

    def rows_of(users: Users) -> list[pa.RecordBatch]:
        factors = list_maker.value.scorer.user_factors(users)
        return _factor_table(users.ids, factors).to_batches(_ROWS_PER_BATCH)

    schema = StructType().add(ID, fitted.ids.types[USER]).add("features", ArrayType(FloatType()))
    return fitted.model.users.to_rows(rows_of, schema)


def _factor_table(ids: pa.Array, factors: np.ndarray) -> pa.Table:
    """Pair each id with its row of `factors`."""
    features = as_lists(factors.astype(np.float32))
    return pa.table({ID: ids, "features": features.cast(pa.list_(pa.float32()))})
