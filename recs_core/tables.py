"""What the models' jobs publish alike."""

from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import DataType, FloatType, IntegerType, StructField, StructType

from recs_core.columns import ITEM, MARKET, RANK, SCORE, SIMILAR_ITEM, USER
from recs_core.inputs.scope import Scope
from recs_core.kernels.lists import blank_lists, list_rows
from recs_core.kernels.markets import market_bits
from recs_core.kernels.ranges import even_ranges
from recs_core.kernels.rules import Rules, select, visitors
from recs_core.spark.packed import Packed, part_count

_ITEMS_PER_TASK = 50_000


def schema_of(columns: dict[str, DataType]) -> StructType:
    return StructType([StructField(name, kind) for name, kind in columns.items()])


def list_schema(keys: dict[str, DataType], **details: DataType) -> StructType:
    return schema_of({**keys, RANK: IntegerType(), SCORE: FloatType(), **details})


def pair_schema(scope: Scope) -> StructType:
    return schema_of({USER: scope.user_type, ITEM: scope.item_type, SCORE: FloatType()})


def similar_items_table(scope: Scope, rows_of: Callable[[slice], Iterable[pa.RecordBatch]]) -> DataFrame:
    """`rows_of` gives the lists of a range of items."""
    count, schema = len(scope.catalogue), list_schema({ITEM: scope.item_type, SIMILAR_ITEM: scope.item_type})
    ranges = even_ranges(np.ones(count), part_count(scope.spark, count, _ITEMS_PER_TASK))
    return Packed.of_tasks(scope.spark, ranges).to_rows(rows_of, schema)


def fallback_table(scope: Scope, scores: np.ndarray, rules: Rules, top_n: int) -> pa.Table:
    """With markets, a list for each, after the one for a visitor whose market is not known."""
    names = pa.array([None, *scope.markets.to_pylist()], pa.string())
    alone = pa.chunked_array([[[], *([name] for name in names[1:].to_pylist())]], pa.list_(pa.string()))
    access, scores = visitors(market_bits(alone, scope.markets), rules), np.array(scores, np.float32)
    best = blank_lists(len(names), rules.longest(top_n))
    select(scores[None], rules, access, best)
    rows = list_rows((MARKET, ITEM), names, best, scope.catalogue.ids, score=scores[best])
    return pa.table(rows).select([ITEM, RANK, SCORE, *[MARKET] * bool(len(scope.markets))])


def as_frame(scope: Scope, table: pa.Table) -> DataFrame:
    """Of a small table that the driver holds."""
    schema = from_arrow_schema(table.schema)
    return Packed.of_tasks(scope.spark, [table]).to_rows(lambda rows: rows.to_batches(), schema)
