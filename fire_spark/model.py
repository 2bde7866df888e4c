"""Fitting FIRE, and the tables of a fitted model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from fire_spark import warm_start
from fire_spark.history import Interactions, cooccurrence_graph, interactions, singular_vectors
from fire_spark.kernels.matrix import MatrixBlock
from fire_spark.kernels.scoring import ItemFilters, no_neighbours, score_users
from fire_spark.serving import Serving, popularity_of
from fire_spark.sides import side_filter, similarities, with_neighbours
from recs_core import limits
from recs_core.columns import ITEM, SIMILAR_ITEM, USER
from recs_core.config import as_settings
from recs_core.console import Steps
from recs_core.inputs.asked import spark_frame
from recs_core.inputs.dataset import Dataset, load_dataset
from recs_core.inputs.frames import given_frames
from recs_core.kernels import sparse
from recs_core.kernels.lists import list_rows
from recs_core.settings import Settings
from recs_core.stores.runs import Run
from recs_core.tables import item_ranges, list_schema, single_list, single_list_frame


def fit(
    events: DataFrame,
    settings: Settings | dict[str, Any] | None = None,
    *,
    users: DataFrame | None = None,
    items: DataFrame | None = None,
    period: str | None = None,
) -> "FireModel":
    """Fit FIRE on the events up to the end of `period`, by default that of the latest event."""
    settings, steps = as_settings(settings), Steps(spark_frame("events", events).sparkSession)
    data = load_dataset(given_frames(events, users, items, settings, period), settings, steps)
    return build(data, settings, steps)


def build(data: Dataset, settings: Settings, steps: Steps, earlier: Run | None = None) -> "FireModel":
    fire, ids = settings.fire, data.catalogue.ids
    limits.FACTORS.check(len(ids) * min(fire.rank, len(ids)), "items × fire.rank")
    with steps.step("decayed matrix") as step:
        matrix, popularity = interactions(data, settings), popularity_of(data, fire)
        step.sizes(entries=int(matrix.users.sum()))
    with steps.step("co-occurrence graph") as step:
        graph = cooccurrence_graph(matrix, fire.neighbours)
        step.sizes(edges=len(graph.values))
    with steps.step("singular vectors") as step:
        start = warm_start.earlier_basis(earlier, ids, fire.rank)
        passes = fire.svd_passes if start is None else max(1, fire.svd_passes - warm_start.PASSES_SAVED)
        basis = singular_vectors(matrix, fire.rank, passes, settings.seed, start)
        step.summary = f"{basis.shape[1]} vectors, {passes} {'pass' if passes == 1 else 'passes'}"
    sides, drift, kept = {}, {}, {"model/basis": warm_start.basis_table(ids, basis)}
    for side, profiles in ((USER, data.user_profiles), (ITEM, data.item_profiles)):
        with steps.step(f"{side} side", quiet=not len(profiles)) as step:
            cut, key = getattr(fire, f"{side}_side"), f"fire.{side}_side"
            known, drift[side] = warm_start.earlier_similarities(earlier, side, profiles, settings)
            similar = similarities(data.spark, profiles, cut, key, known)
            sides[side] = side_filter(data.spark, similar, profiles.members, cut, key)
            if len(similar.values):
                kept[f"model/{side}_similarity"] = warm_start.similarity_table(profiles, similar)
            step.sizes(
                edges=len(similar.values), profiles_reused=int((~known.is_fresh).sum()) if known else 0
            )
    filters = ItemFilters(graph, basis, matrix.degrees, sides[ITEM], data.catalogue.profiles)
    blocks, items = with_neighbours(matrix.blocks, sides[USER]), data.blocks.ship((filters, ids))
    summary = {"warm_start": earlier._name if earlier and start is not None else None, "drift": drift}
    return FireModel(Serving(data, settings, blocks, items, popularity), matrix, kept, summary)


@dataclass(frozen=True, repr=False)
class FireModel:
    """A fitted FIRE, from `fit`. Its tables are lazy, as DataFrames are."""

    _serving: Serving
    _matrix: Interactions
    _kept: dict[str, pa.Table]  # For a warm start.
    _summary: dict[str, Any]

    @property
    def period(self) -> str:
        return self._serving.data.period.label

    def recommendations(self, users: DataFrame | None = None) -> DataFrame:
        """user, item, rank, score, source, because: a list for every user, or for those in `users`."""
        serving = self._serving
        return (serving if users is None else serving.only(serving.data.asked(users, USER))).lists()

    def score(self, pairs: DataFrame) -> DataFrame:
        """user, item, score, for each distinct pair, seen or not."""
        return self._serving.scores(self._serving.data.asked(pairs, USER, ITEM))

    def similar_items(self) -> DataFrame:
        """item, similar_item, rank, score: the best scores, less the trend, of a user with only that item."""
        data, settings = self._serving.data, self._serving.settings
        items, popularity, count = self._serving.items, self._serving.popularity, len(data.catalogue)
        fire = settings.fire.model_copy(update={"trend_weight": 0, "trend_power": 0})
        output = settings.output.model_copy(update={"exclude_seen": True})
        alone = no_neighbours(float(fire.user_side.coefficients[0]), count)

        def rows(some: slice) -> Iterator[pa.RecordBatch]:
            filters, ids = items.open()
            own = np.arange(some.start, some.stop)
            baskets = MatrixBlock(ids[some], np.full(len(own), -1, np.int32), sparse.one_hot(own, count))
            for chunk, lists in score_users(baskets, alone, filters, popularity.open(), fire, output):
                yield list_rows((ITEM, SIMILAR_ITEM), ids[some][chunk], lists.items, ids, score=lists.scores)

        return item_ranges(data).to_rows(
            rows, list_schema({ITEM: data.item_type, SIMILAR_ITEM: data.item_type})
        )

    def fallback(self) -> DataFrame:
        """item, rank, score: the list for a visitor nobody knows."""
        return single_list_frame(self._serving.data.spark, self._fallback(), self._serving.data.item_type)

    def unpersist(self) -> None:
        """Free what the model keeps on the executors."""
        self._release()
        self._serving.data.release()

    def _release(self) -> None:
        self._matrix.blocks.release()

    def _fallback(self) -> pa.Table:
        serving = self._serving
        return single_list(
            serving.data.catalogue.ids, *serving.popularity.open(), serving.settings.output.top_n
        )

    def _tables(self) -> dict[str, DataFrame | pa.Table]:
        return {
            "recommendations": self.recommendations(),
            "similar_items": self.similar_items(),
            "fallback": self._fallback(),
            **self._kept,
        }
