"""A fold's test, ready for marking: who is tested, what they had, and what they went on to choose."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.columns import ITEM, TIME, USER, WEIGHT
from recs_core.errors import InputError
from recs_core.inputs.dataset import Dataset
from recs_core.inputs.table import blaming_input
from recs_core.kernels.arrow import csr_lists
from recs_core.kernels.audience import audience_of
from recs_core.kernels.blocks import EventBlock, run_starts
from recs_core.settings import OutputSettings, Settings
from recs_core.spark import gateway
from recs_core.spark.packed import Packed
from recs_core.trend import trend
from recs_eval.folds import Fold

POPULAR_SHARE = 0.01  # Of the catalogue: its most popular items.


@dataclass(frozen=True)
class Exam:
    data: Dataset
    tested_on: str
    users: DataFrame  # user, number (null if unknown), items (how many they had)
    truth: DataFrame  # segment, user, item, weight. A hit has a row for each of its segments.
    items: DataFrame  # item, position, is_popular, is_new
    popularity: np.ndarray
    release: Callable[[], None]

    @property
    def pairs(self) -> DataFrame:
        return self.truth.where(F.col("segment") == "all").select(USER, ITEM)


def user_numbers(block_number: int, block: EventBlock, blocks: int) -> np.ndarray:
    """Integers for MLlib, which takes no other ids."""
    return np.arange(len(block.users), dtype=np.int32) * blocks + block_number


def prepare(fold: Fold, settings: Settings, most_users: int | None = None) -> Exam:
    data, evaluation, popularity = fold.data, settings.evaluation, trend(fold.data, np.inf)
    items, is_rated = _item_table(data, popularity), evaluation.candidates == "rated"
    tested = fold.test
    if evaluation.min_weight is not None or not is_rated:
        tested = tested.where(
            F.col(WEIGHT) > 0 if evaluation.min_weight is None else F.col(WEIGHT) >= evaluation.min_weight
        )
    tested = tested.groupBy(USER, ITEM).agg(F.max(F.struct(TIME, WEIGHT))[WEIGHT].alias(WEIGHT))
    choice = F.struct(ITEM, WEIGHT, "position", F.coalesce("is_new", F.lit(True)).alias("is_new"))
    by_user = (
        tested.join(F.broadcast(items), ITEM, "left").groupBy(USER).agg(F.collect_list(choice).alias("hits"))
    )
    by_user = by_user.join(_histories(data, settings.output), USER, "left")
    if not is_rated:
        possible = F.filter(
            "hits", lambda hit: ~F.coalesce(F.array_contains("hidden", hit["position"]), F.lit(False))
        )
        by_user = by_user.withColumn("hits", possible).where(F.size("hits") > 0)
    by_user = by_user.drop("hidden").fillna(0, "items")
    if most_users:
        by_user = by_user.orderBy(F.xxhash64(F.lit(settings.seed), USER), USER).limit(most_users)
    by_user, release = gateway.pin(by_user.repartition(data.blocks.parts, USER), "test users")
    with blaming_input("events"):
        if not by_user.count():
            raise InputError(
                f"No event of {fold.tested_on} is a hit, so there is nothing to measure. "
                "Check evaluation.min_weight, and output.exclude_seen if users only repeat themselves."
            )

    kind = F.when(F.col("items") > 0, "known_users").otherwise("new_users")
    segments = F.array_compact(F.array(F.lit("all"), "kind", F.when(F.col("hit.is_new"), "new_items")))
    truth = by_user.select(USER, kind.alias("kind"), F.explode("hits").alias("hit"))
    truth = truth.select(F.explode(segments).alias("segment"), USER, f"hit.{ITEM}", f"hit.{WEIGHT}")
    return Exam(
        data, fold.tested_on, by_user.select(USER, "number", "items"), truth, items, popularity, release
    )


def _histories(data: Dataset, output: OutputSettings) -> DataFrame:
    parts, now = data.blocks.parts, data.latest

    def rows(numbered: tuple[int, EventBlock]) -> list[pa.RecordBatch]:
        block, owners = numbered[1], numbered[1].owners
        counts = np.bincount(owners[run_starts(owners, block.items)], minlength=len(block.users))
        hidden = csr_lists(audience_of(block, output, now).access.hidden)[0].cast(pa.list_(pa.int32()))
        columns = [block.users, user_numbers(*numbered, parts), counts, hidden]
        return pa.table(columns, [USER, "number", "items", "hidden"]).to_batches()

    schema = f"{USER} {data.scope.user_type.simpleString()}, number int, items long, hidden array<int>"
    return data.blocks.numbered().to_rows(rows, schema)


def _item_table(data: Dataset, popularity: np.ndarray) -> DataFrame:
    count = len(popularity)
    is_popular = np.argsort(np.argsort(-popularity, kind="stable")) < np.ceil(POPULAR_SHARE * count)
    columns = {ITEM: data.catalogue.ids, "position": np.arange(count, dtype=np.int32)}
    table = data.blocks.ship(pa.table(columns | {"is_popular": is_popular, "is_new": data.catalogue.is_new}))
    schema = f"{ITEM} {data.scope.item_type.simpleString()}, position int, is_popular boolean, is_new boolean"
    return Packed.of_tasks(data.spark, [table]).to_rows(lambda shipped: shipped.open().to_batches(), schema)
