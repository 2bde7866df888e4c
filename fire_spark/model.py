"""Fitting FIRE, and the tables of a fitted model."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import StringType

from fire_spark.history import Interactions, cooccurrence_graph, interactions, singular_vectors
from fire_spark.kernels.matrix import MatrixBlock
from fire_spark.kernels.scoring import SOURCES, ItemFilters, Neighbourhood, no_neighbours, score_users
from fire_spark.kernels.similarity import SideFilter
from fire_spark.sides import side_filter, with_neighbours
from recs_core.columns import ITEM, SIMILAR_ITEM, USER
from recs_core.console import Steps
from recs_core.inputs.dataset import Dataset, Frames, load_dataset, requested_period
from recs_core.kernels import sparse
from recs_core.kernels.lists import list_rows, named
from recs_core.kernels.top import by_priority
from recs_core.settings import Settings
from recs_core.spark.shipping import Shipped
from recs_core.tables import item_ranges, list_schema, single_list, single_list_frame
from recs_core.trend import trend


def fit(
    events: DataFrame,
    settings: Settings | None = None,
    *,
    users: DataFrame | None = None,
    items: DataFrame | None = None,
    period: str | None = None,
) -> "FireModel":
    """Fit FIRE on the events up to the end of `period`, by default that of the latest event."""
    settings, steps = settings or Settings(), Steps(events.sparkSession)
    data = load_dataset(Frames(events, users, items), settings, requested_period(period, settings), steps)
    return build(data, settings, steps)


def build(data: Dataset, settings: Settings, steps: Steps) -> "FireModel":
    fire = settings.fire
    with steps.step("decayed matrix") as step:
        matrix, item_trend = interactions(data, settings), trend(data, fire.trend_half_life_days)
        step.sizes(entries=int(matrix.users.sum()))
    with steps.step("co-occurrence graph") as step:
        graph = cooccurrence_graph(matrix, fire.neighbours)
        step.sizes(edges=len(graph.values))
    with steps.step("singular vectors") as step:
        basis = singular_vectors(matrix, fire.rank, fire.svd_passes, settings.seed)
        step.sizes(vectors=basis.shape[1], passes=fire.svd_passes)
    with steps.step("side filters") as step:
        user_side = side_filter(data.spark, data.user_profiles, fire.user_side, "fire.user_side")
        item_side = side_filter(data.spark, data.item_profiles, fire.item_side, "fire.item_side")
        step.sizes(user_edges=len(user_side.between.values), item_edges=len(item_side.between.values))
    candidates = by_priority(data.catalogue.eligible, item_trend)
    filters = ItemFilters(
        graph, basis, matrix.degrees, item_side, data.catalogue.profiles, item_trend, candidates
    )
    return FireModel(data, settings, matrix, user_side, data.blocks.ship((filters, data.catalogue.ids)))


@dataclass(frozen=True, repr=False)
class FireModel:
    """A fitted FIRE, from `fit`. Its tables are lazy, as DataFrames are."""

    _data: Dataset
    _settings: Settings
    _matrix: Interactions
    _user_side: SideFilter
    _items: Shipped[tuple[ItemFilters, pa.Array]]

    @property
    def period(self) -> str:
        return self._data.period.label

    def recommendations(self) -> DataFrame:
        """user, item, rank, score, source, because: a list for every user."""
        items, fire, output = self._items, self._settings.fire, self._settings.output

        def rows(scorable: tuple[MatrixBlock, Neighbourhood]) -> Iterator[pa.RecordBatch]:
            (block, neighbours), (filters, ids) = scorable, items.open()
            scored = score_users(
                block.weights, block.profiles, neighbours, filters, fire, output.top_n, output.exclude_seen
            )
            for users, lists in scored:
                source, because = named(lists.sources, pa.array(SOURCES)), named(lists.because, ids)
                cells = {"score": lists.scores, "source": source, "because": because}
                yield list_rows((USER, ITEM), block.users[users], lists.items, ids, **cells)

        data = self._data
        schema = list_schema(
            {USER: data.user_type, ITEM: data.item_type}, source=StringType(), because=data.item_type
        )
        return with_neighbours(self._matrix.blocks, self._user_side).to_rows(rows, schema)

    def similar_items(self) -> DataFrame:
        """item, similar_item, rank, score: the best scores, less the trend, of a user with only that item."""
        items, top_n, count = self._items, self._settings.output.top_n, len(self._data.catalogue)
        fire = self._settings.fire.model_copy(update={"trend_weight": 0, "trend_power": 0})
        alone = no_neighbours(self._user_side.identity, count)

        def rows(some: slice) -> Iterator[pa.RecordBatch]:
            filters, ids = items.open()
            baskets = sparse.one_hot(np.arange(some.start, some.stop), count)
            profiles = np.full(baskets.height, -1, np.int32)
            for chunk, lists in score_users(
                baskets, profiles, alone, filters, fire, top_n, exclude_seen=True
            ):
                yield list_rows((ITEM, SIMILAR_ITEM), ids[some][chunk], lists.items, ids, score=lists.scores)

        kind = self._data.item_type
        return item_ranges(self._data).to_rows(rows, list_schema({ITEM: kind, SIMILAR_ITEM: kind}))

    def fallback(self) -> DataFrame:
        """item, rank, score: the list for a visitor nobody knows."""
        return single_list_frame(self._data.spark, self._fallback(), self._data.item_type)

    def unpersist(self) -> None:
        """Free what the model keeps on the executors."""
        self._matrix.blocks.release()
        self._data.release()

    def _fallback(self) -> pa.Table:
        filters, ids = self._items.open()
        return single_list(ids, filters.trend, filters.candidates, self._settings.output.top_n)

    def _tables(self) -> dict[str, DataFrame | pa.Table]:
        filters, ids = self._items.open()
        starts = np.arange(len(ids) + 1) * filters.basis.shape[1]
        return {
            "recommendations": self.recommendations(),
            "similar_items": self.similar_items(),
            "fallback": self._fallback(),
            "model/basis": pa.table(
                {ITEM: ids, "vector": pa.LargeListArray.from_arrays(starts, filters.basis.ravel())}
            ),
        }
