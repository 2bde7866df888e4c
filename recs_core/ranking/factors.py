"""A model's vectors, in the shape of MLlib's: id and features."""

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import ArrayType, FloatType, StructType

from recs_core.columns import ID, USER
from recs_core.engine import to_frame
from recs_core.kernels import as_lists
from recs_core.ranking.top_n import TopN

_ROWS_A_BATCH = 10_000


def item_factors(top_n: TopN) -> DataFrame:
    return to_frame(top_n.backend, _table(top_n.fitted.catalogue.ids, top_n.fitted.scorer.item_factors()))


def user_factors(top_n: TopN) -> DataFrame:
    maker, schema = (
        top_n.maker,
        StructType().add(ID, top_n.ids.types[USER]).add("features", ArrayType(FloatType())),
    )
    return top_n.fitted.users.to_rows(
        lambda users: _table(users.ids, maker.value.scorer.user_factors(users)).to_batches(_ROWS_A_BATCH),
        schema,
    )


def _table(ids: pa.Array, vectors: np.ndarray) -> pa.Table:
    return pa.table({ID: ids, "features": as_lists(vectors.astype(np.float32)).cast(pa.list_(pa.float32()))})
