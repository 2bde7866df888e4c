"""The steps that score blocks of users. The blend is applied last, so changing it needs no refit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import StringType

from fire_spark.kernels.matrix import MatrixBlock
from fire_spark.kernels.scoring import (
    SOURCES,
    ItemFilters,
    Neighbourhood,
    Popularity,
    no_neighbours,
    score_users,
)
from recs_core.columns import ITEM, SCORE, USER
from recs_core.inputs.dataset import Dataset
from recs_core.kernels import sparse
from recs_core.kernels.arrow import positions, sorted_unique
from recs_core.kernels.lists import list_rows, named
from recs_core.kernels.top import by_priority
from recs_core.settings import FireSettings, Settings
from recs_core.spark.packed import Packed
from recs_core.spark.shipping import Shipped
from recs_core.tables import list_schema, pair_schema
from recs_core.trend import trend

Scorable = tuple[MatrixBlock, Neighbourhood]


@dataclass(frozen=True)
class Serving:
    data: Dataset
    settings: Settings
    blocks: Packed[Scorable]
    items: Shipped[tuple[ItemFilters, pa.Array]]
    popularity: Shipped[Popularity]

    def only(self, users: DataFrame) -> "Serving":
        """For these users alone, known or not."""
        asked = self._with_rows(users)
        return replace(self, blocks=asked.map(lambda task: _chosen(task[0], sorted_unique(task[1][USER]))))

    def blended(self, fire: FireSettings) -> "Serving":
        """With other weights, another trend or another `low_pass`."""
        is_same = fire.trend_half_life_days == self.settings.fire.trend_half_life_days
        popularity = self.popularity if is_same else popularity_of(self.data, fire)
        return replace(self, settings=self.settings.model_copy(update={"fire": fire}), popularity=popularity)

    def lists(self) -> DataFrame:
        items, popularity, settings, data = self.items, self.popularity, self.settings, self.data

        def rows(scorable: Scorable) -> Iterator[pa.RecordBatch]:
            (block, neighbours), (filters, ids) = scorable, items.open()
            scored = score_users(
                block, neighbours, filters, popularity.open(), settings.fire, settings.output
            )
            for users, lists in scored:
                source, because = named(lists.sources, pa.array(SOURCES)), named(lists.because, ids)
                cells = {"score": lists.scores, "source": source, "because": because}
                yield list_rows((USER, ITEM), block.users[users], lists.items, ids, **cells)

        keys = {USER: data.user_type, ITEM: data.item_type}
        return self.blocks.to_rows(rows, list_schema(keys, source=StringType(), because=data.item_type))

    def scores(self, pairs: DataFrame) -> DataFrame:
        """An unknown item scores zero."""
        items, popularity, settings = self.items, self.popularity, self.settings

        def rows(task: tuple[Scorable, pa.Table]) -> list[pa.RecordBatch]:
            (filters, ids), asked = items.open(), task[1]
            block, neighbours = _chosen(task[0], sorted_unique(asked[USER]))
            users, columns = positions(asked[USER], block.users), positions(asked[ITEM], ids)
            order = np.flatnonzero(columns >= 0)[np.argsort(users[columns >= 0], kind="stable")]
            starts = sparse.offsets(np.bincount(users[order], minlength=len(block.users)))
            wanted = sparse.csr(starts, columns[order], np.zeros(len(order)), len(ids))
            scores = np.zeros(len(asked), np.float32)
            for _ in score_users(
                block, neighbours, filters, popularity.open(), settings.fire, settings.output, wanted
            ):
                pass
            scores[order] = wanted.values
            return asked.append_column(SCORE, pa.array(scores)).to_batches()

        return self._with_rows(pairs).to_rows(rows, pair_schema(self.data))

    def _with_rows(self, frame: DataFrame) -> Packed[tuple[Scorable, pa.Table]]:
        count = len(self.data.catalogue)
        nobody = MatrixBlock(self.data.no_users, np.zeros(0, np.int32), sparse.empty(0, count))
        return self.blocks.with_rows(frame, USER, absent=(nobody, no_neighbours(0.0, count)))


def popularity_of(data: Dataset, fire: FireSettings) -> Shipped[Popularity]:
    recent = trend(data, fire.trend_half_life_days)
    return data.blocks.ship(Popularity(recent, by_priority(data.catalogue.eligible, recent)))


def _chosen(scorable: Scorable, users: pa.Array) -> Scorable:
    block, neighbours = scorable
    rows = positions(users, block.users)
    chosen = MatrixBlock(
        users, np.append(block.profiles, np.int32(-1))[rows], block.weights.take_or_empty(rows)
    )
    return chosen.take(np.argsort(chosen.profiles, kind="stable")), neighbours
