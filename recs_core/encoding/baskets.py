"""Baskets that were not in training, packed as users whose events have just happened."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType

from recs_core.columns import BASKET, FINGERPRINT, ITEM, TIME, USER, WEIGHT
from recs_core.config import Config, Period
from recs_core.data import IdColumns, Table, spark_frame, with_ids
from recs_core.data.entities import merged
from recs_core.data.id_tables import id_name
from recs_core.encoding.packing import SMALL_BLOCK_ROWS, PackedBlock, pack
from recs_core.engine import Backend, Blocks
from recs_core.kernels import Catalogue
from recs_core.kernels.events import Timeline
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
    events = table.frame.select(
        USER, ITEM, F.lit(period.start).cast("long").alias(TIME), F.lit(1.0).alias(WEIGHT)
    )

    own = rule_columns(table, settings)
    listed = (
        table.frame.withColumns(own)
        .groupBy(USER)
        .agg(F.lit(0).cast("long").alias(FINGERPRINT), *merged(table, own))
    )
    rows = events.unionByName(listed, allowMissingColumns=True)
    timeline = Timeline(period, period.start, settings.events.repeats, merges_equal_rows=True)
    blocks = Blocks.from_rows(backend, rows, USER, backend.block_count(events.count(), SMALL_BLOCK_ROWS))
    return pack(blocks, catalogue, NO_PROFILES.index, timeline, settings), rows.schema[USER].dataType
