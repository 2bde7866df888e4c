"""What the models' jobs publish alike."""

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, FloatType, IntegerType, StructField, StructType

from recs_core.columns import BECAUSE, ITEM, RANK, REASON, ROW, SCORE, SOURCE, TABLE, USER
from recs_core.console import Steps, log
from recs_core.inputs.dataset import Dataset
from recs_core.kernels.sparse import even_ranges
from recs_core.kernels.top import Candidates, top
from recs_core.runs import Draft, Run
from recs_core.settings import Settings
from recs_core.spark.packed import Packed, part_count
from recs_core.spark.session import reading_options

_NO_REJECTS = pa.schema([(name, pa.string()) for name in (TABLE, REASON, ROW)]).empty_table()
_ITEMS_PER_TASK = 50_000
_USERS_SHOWN, _PLACES_SHOWN = 3, 4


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


def write_tables(
    draft: Draft, tables: dict[str, DataFrame | pa.Table], data: Dataset, settings: Settings, steps: Steps
) -> None:
    """Write a model's tables, the rejected rows, and what the manifest says of the run."""
    for name, table in tables.items():
        with steps.step(name) as step:
            step.sizes(rows=draft.write(name, table))
    with reading_options(data.spark, settings.period.timezone):
        draft.write("rejected", _NO_REJECTS if data.rejected is None else data.rejected)
    draft.manifest.update(
        input=data.counts,
        rejected=data.rejected_counts,
        seconds=steps.seconds,
        settings=settings.as_json(),
    )


def show_run(run: Run, data: Dataset) -> None:
    """Where the tables are, and the start of a few lists."""
    log.info(f"\nPublished {run.period} in {run.path}")
    for reason, count in data.rejected_counts.items():
        log.info(f"  {count:,} rejected from {reason}")
    lists: dict[object, list[dict]] = {}
    for row in run.table("recommendations").where(F.col(RANK) <= _PLACES_SHOWN).head(500 * _PLACES_SHOWN):
        lists.setdefault(row[USER], []).append(row.asDict())
    users = list(lists)[len(lists) // (2 * _USERS_SHOWN) :: max(len(lists) // _USERS_SHOWN, 1)][:_USERS_SHOWN]
    for user, name in zip(users, data.user_labels(users), strict=True):
        log.info(f"\nUser {name}")
        for place in lists[user][:_PLACES_SHOWN]:
            labels = data.catalogue.labels_of([place[ITEM], place.get(BECAUSE)])
            label, own = (" ".join(text.split()) for text in labels)
            reason = place.get(SOURCE, "") + ("" if place.get(BECAUSE) is None else f"; goes with {own}")
            log.info(f"  {place[RANK]}. {label:<40.40} {place[SCORE]:7.3g}  {reason}".rstrip())
