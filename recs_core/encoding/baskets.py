"""Baskets that were not in training, packed as users whose events have just happened."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.types import DataType

from recs_core.columns import BASKET, FINGERPRINT, ITEM, POSITION, TIME, USER, WEIGHT
from recs_core.config import Config, Period
from recs_core.data import IdColumns, Table, spark_frame, with_ids
from recs_core.data.entities import merged
from recs_core.data.id_tables import id_name
from recs_core.data.table import backticked
from recs_core.encoding.packing import SMALL_BLOCK_ROWS, PackedBlock, pack
from recs_core.engine import Backend, Blocks
from recs_core.kernels import Catalogue
from recs_core.kernels.events import BASKET_FADING, DECAY_FLOOR, Timeline
from recs_core.kernels.profiles import NO_PROFILES
from recs_core.rules.rule import rule_columns


def encode_baskets(
    baskets: DataFrame,
    catalogue: Catalogue,
    ids: IdColumns,
    period: Period,
    settings: Config,
    backend: Backend,
) -> tuple[Blocks[PackedBlock], DataType]:
    """Return the blocks, and the type of the baskets' ids. Items that the catalogue lacks are left out."""
    table = Table("baskets", spark_frame("baskets", baskets))
    table = with_ids(table, USER, id_name(table, BASKET, BASKET, ids.names[USER], USER))
    table = ids.select(table, ITEM)
    back = _steps_back(table, settings)
    time, weight = (F.lit(period.start) - back).cast("long"), F.pow(F.lit(BASKET_FADING), back)
    events = table.frame.select(
        USER, ITEM, time.alias(TIME), F.greatest(weight, F.lit(DECAY_FLOOR)).alias(WEIGHT)
    )

    own = rule_columns(table, settings)
    listed = (
        table.frame.withColumns(own | {FINGERPRINT: F.lit(0).cast("long")})
        .groupBy(USER)
        .agg(F.max(FINGERPRINT).alias(FINGERPRINT), *merged(table, own))
    )
    rows = events.unionByName(listed, allowMissingColumns=True)
    timeline = Timeline(period, period.start, settings.events.repeats, merges_equal_rows=True)
    blocks = Blocks.from_rows(backend, rows, USER, backend.block_count(events.count(), SMALL_BLOCK_ROWS))
    return pack(blocks, catalogue, NO_PROFILES.index, timeline, settings), rows.schema[USER].dataType


def _steps_back(table: Table, settings: Config) -> Column:
    """Count the later steps of each item's basket. Without a column for their order, all are of one step."""
    if not (name := next(filter(table.has, [POSITION, settings.events.time or TIME, TIME]), None)):
        return F.lit(0)
    order = table.column(POSITION, name)
    as_number = F.expr(f"try_cast(CAST({backticked(name)} AS string) AS double)")  # As text, 9 follows 10.
    return F.dense_rank().over(Window.partitionBy(USER).orderBy(as_number.desc(), order.desc())) - 1
