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

_ROWS_A_BATCH = 10_000


def item_factors(fitted: FittedModel) -> DataFrame:
    return to_frame(fitted.backend, _table(fitted.model.catalogue.ids, fitted.scorer.item_factors()))


def user_factors(fitted: FittedModel) -> DataFrame:
    list_maker = fitted.list_maker

    def rows_of(users: Users) -> list[pa.RecordBatch]:
        return _table(users.ids, list_maker.value.scorer.user_factors(users)).to_batches(_ROWS_A_BATCH)

    schema = StructType().add(ID, fitted.ids.types[USER]).add("features", ArrayType(FloatType()))
    return fitted.model.users.to_rows(rows_of, schema)


def _table(ids: pa.Array, vectors: np.ndarray) -> pa.Table:
    return pa.table({ID: ids, "features": as_lists(vectors.astype(np.float32)).cast(pa.list_(pa.float32()))})
