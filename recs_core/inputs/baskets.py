"""Baskets that were not in training, packed as users whose events have just happened."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType

from recs_core.columns import BASKET, CONTEXT, FINGERPRINT, ITEM, MARKET, TIME, USER, WEIGHT
from recs_core.inputs.asked import id_name, spark_frame, with_ids
from recs_core.inputs.dataset import BLOCK_QUERIES
from recs_core.inputs.markets import market_list
from recs_core.inputs.scope import Scope
from recs_core.inputs.table import Table
from recs_core.kernels.blocks import EventBlock, Lookups, pack_events
from recs_core.kernels.profiles import NO_PROFILES
from recs_core.spark.packed import Packed, part_count


def basket_blocks(
    baskets: DataFrame, scope: Scope, weight: float, contexts: dict[str, str | None]
) -> tuple[Packed[EventBlock], DataType]:
    """With the type of the baskets' ids. Items that the catalogue lacks are left out."""
    table = Table("baskets", spark_frame("baskets", baskets))
    table = with_ids(table, USER, id_name(table, BASKET, BASKET, scope.id_columns[USER], USER))
    table = with_ids(table, ITEM, id_name(table, ITEM, scope.id_columns[ITEM]), scope.item_type)
    events = table.frame.select(
        USER,
        ITEM,
        F.lit(scope.period.start).cast("long").alias(TIME),
        F.lit(float(weight)).alias(WEIGHT),
        *(F.lit(x).cast("string").alias(f"{CONTEXT}{n}") for n, x in enumerate(contexts.values())),
    )
    markets = market_list(table, MARKET) if table.has(MARKET) else F.array().cast("array<string>")
    listed = table.frame.groupBy(USER).agg(F.flatten(F.collect_list(markets)).alias(MARKET))
    rows = events.unionByName(listed.withColumn(FINGERPRINT, F.lit(0).cast("long")), allowMissingColumns=True)
    grouped = Packed.of_rows(rows, USER, part_count(scope.spark, events.count(), BLOCK_QUERIES))
    known, names = grouped.ship(Lookups(scope.catalogue.ids, NO_PROFILES.index, scope.markets)), [*contexts]
    return grouped.map(lambda some: pack_events(some, known.open(), True, names)), rows.schema[USER].dataType
