"""What the models' jobs publish alike."""

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import DataType, FloatType, IntegerType, StructField, StructType

from recs_core.columns import ITEM, RANK, SCORE, USER
from recs_core.inputs.dataset import Dataset
from recs_core.kernels.sparse import even_ranges
from recs_core.kernels.top import Candidates, top
from recs_core.spark.packed import Packed, part_count

_ITEMS_PER_TASK = 50_000


def list_schema(keys: dict[str, DataType], **details: DataType) -> StructType:
    columns = {**keys, RANK: IntegerType(), SCORE: FloatType(), **details}
    return StructType([StructField(name, kind) for name, kind in columns.items()])


def pair_schema(data: Dataset) -> StructType:
    columns = {USER: data.user_type, ITEM: data.item_type, SCORE: FloatType()}
    return StructType([StructField(name, kind) for name, kind in columns.items()])


def item_ranges(data: Dataset) -> Packed[slice]:
    count = len(data.catalogue)
    return Packed.of_tasks(
        data.spark, even_ranges(np.ones(count), part_count(data.spark, count, _ITEMS_PER_TASK))
    )


def single_list(ids: pa.Array, scores: np.ndarray, candidates: Candidates, top_n: int) -> pa.Table:
    best = top(scores, candidates, top_n)
    ranks = np.arange(1, len(best) + 1, dtype=np.int32)
    return pa.table({ITEM: ids.take(best), RANK: ranks, SCORE: scores[best].astype(np.float32)})


def single_list_frame(spark: SparkSession, table: pa.Table, item_type: DataType) -> DataFrame:
    return Packed.of_tasks(spark, [table]).to_rows(
        lambda rows: rows.to_batches(), list_schema({ITEM: item_type})
    )
