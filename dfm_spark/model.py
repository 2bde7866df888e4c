"""Fitting DFM, and the tables of a fitted model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import DataType, FloatType

from dfm_spark import stored
from dfm_spark.fitting import Trained, train
from dfm_spark.kernels.features import FeatureSpace
from dfm_spark.kernels.queries import Audience, Queries
from dfm_spark.kernels.scoring import Catalogue, Scorer, coded_items, nearest_in_code, recommend
from dfm_spark.requests import check_settings, read_requests, requests_of, usual_context
from dfm_spark.training import Machine, UserBlock
from recs_core.columns import CODE_SCORE, CONTEXT, ITEM, SCORE, SIMILAR_ITEM, USER
from recs_core.console import Steps
from recs_core.inputs.dataset import Dataset, Frames, load_dataset, requested_period
from recs_core.kernels import sparse
from recs_core.kernels.lists import list_rows
from recs_core.kernels.top import by_priority
from recs_core.settings import Settings
from recs_core.spark.packed import Packed
from recs_core.spark.session import reading_options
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
) -> "DfmModel":
    """Fit DFM on the events up to the end of `period`, by default that of the latest event."""
    settings, steps = settings or Settings(), Steps(events.sparkSession)
    check_settings(settings)
    data = load_dataset(Frames(events, users, items), settings, requested_period(period, settings), steps)
    return build(data, settings, steps)


def build(data: Dataset, settings: Settings, steps: Steps) -> "DfmModel":
    trained, item_trend = train(data, settings, steps), trend(data, settings.fire.trend_half_life_days)
    codes, space, profiles = trained.codes, trained.space, data.catalogue.profiles
    candidates = by_priority(data.catalogue.eligible, item_trend)
    sides = space.item_profiles.scipy() @ codes.factors.shared[:, :-1]
    catalogue = Catalogue(
        coded=coded_items(codes.factors.items, codes.objective.scale, profiles % len(sides), candidates),
        codes=_scorer(codes),
        real=_scorer(trained.real),
        user_profiles=space.user_profiles,
        item_profiles=sides if sides.any() else sides[:0],
    )
    return DfmModel(
        data, settings, trained, item_trend, data.blocks.ship((catalogue, data.catalogue.ids, space))
    )


@dataclass(frozen=True, repr=False)
class DfmModel:
    """A fitted DFM, from `fit`. Its tables are lazy, as DataFrames are."""

    _data: Dataset
    _settings: Settings
    _trained: Trained
    _trend: np.ndarray
    _items: Shipped[tuple[Catalogue, pa.Array, FeatureSpace]]

    @property
    def period(self) -> str:
        return self._data.period.label

    def recommendations(self, requests: DataFrame | None = None) -> DataFrame:
        """user, item, rank, score, code_score: a list for every user, in the context `dfm.context`.

        `requests` has a user and a column per context. Its users get a list per row instead, and a column
        `context` tells the lists apart.
        """
        data, items, output, rerank = (
            self._data,
            self._items,
            self._settings.output,
            self._settings.dfm.rerank,
        )
        usual, users = usual_context(self._settings, self._trained.space), self._trained.users
        details: dict[str, DataType] = {CODE_SCORE: FloatType()}
        work: Packed[tuple[UserBlock, list[pa.Table]]] = users.map(lambda block: (block, []))
        if with_context := requests is not None:
            with reading_options(data.spark, self._settings.period.timezone):
                asked = read_requests(requests, data, self._settings)
            details[CONTEXT] = asked.schema[CONTEXT].dataType
            work = users.with_rows(asked, USER, absent=self._no_users())

        def rows(task: tuple[UserBlock, list[pa.Table]]) -> Iterator[pa.RecordBatch]:
            catalogue, ids, space = items.open()
            owners, contexts, wanted = requests_of(*task, usual, space)
            if not output.exclude_seen:
                wanted = wanted._replace(seen=sparse.empty(len(owners), len(ids)))
            for some, lists in recommend(wanted, catalogue, output.top_n, rerank):
                cells = {SCORE: lists.scores, CODE_SCORE: lists.code_scores}
                if with_context:
                    places = np.repeat(some, lists.items.shape[1])
                    cells[CONTEXT] = pa.StructArray.from_arrays(list(contexts.values()), list(contexts)).take(
                        places
                    )
                yield list_rows((USER, ITEM), owners.take(some), lists.items, ids, **cells)

        return work.to_rows(rows, list_schema({USER: data.user_type, ITEM: data.item_type}, **details))

    def similar_items(self) -> DataFrame:
        """item, similar_item, rank, score: the nearest in code, from 1 for the same code to −1."""
        items, top_n, kind = self._items, self._settings.output.top_n, self._data.item_type
        own = self._trained.codes.factors.items
        catalogue = items.open()[0]
        # An item without events takes the signs of its features' sum.
        codes = np.where(own[:, :1] != 0, own, np.where(catalogue.codes.items > 0, 1, -1)).astype(np.float32)
        coded = self._data.blocks.ship(
            coded_items(codes, 1, catalogue.coded.profiles, catalogue.coded.candidates)
        )

        def rows(some: slice) -> Iterator[pa.RecordBatch]:
            ids = items.open()[1]
            for chunk, best, scores in nearest_in_code(coded.open(), some, top_n):
                yield list_rows((ITEM, SIMILAR_ITEM), ids[some][chunk], best, ids, score=scores)

        return item_ranges(self._data).to_rows(rows, list_schema({ITEM: kind, SIMILAR_ITEM: kind}))

    def fallback(self) -> DataFrame:
        """item, rank, score: the list for a visitor nobody knows."""
        return single_list_frame(self._data.spark, self._fallback(), self._data.item_type)

    def codes(self) -> DataFrame:
        """field, value, weight, code: every feature that training met."""
        return stored.codes_table(self._trained, self._data)

    def unpersist(self) -> None:
        """Free what the model keeps on the executors."""
        self._trained.users.release()
        self._data.release()

    def _fallback(self) -> pa.Table:
        catalogue, ids, _ = self._items.open()
        return single_list(
            ids, catalogue.codes.items[:, -1], catalogue.coded.candidates, self._settings.output.top_n
        )

    def _tables(self, requests: DataFrame | None) -> dict[str, DataFrame | pa.Table]:
        return {
            "recommendations": self.recommendations(requests),
            "similar_items": self.similar_items(),
            "fallback": self._fallback(),
            "codes": self.codes(),
            **stored.model_tables(self._trained, self._data, self._trend),
        }

    def _summary(self) -> dict[str, Any]:
        return stored.summary(self._trained)

    def _no_users(self) -> UserBlock:
        nothing, factors = sparse.empty(0, len(self._data.catalogue)), self._trained.codes.factors.items[:0]
        sessions = np.zeros((0, self._settings.dfm.session), np.int32)
        audience = Audience(self._data.no_users, np.zeros(0, np.int32), nothing, sessions)
        return UserBlock(0, Queries(nothing.starts, nothing, nothing), factors, factors, audience)


def _scorer(machine: Machine) -> Scorer:
    return Scorer(machine.objective, machine.factors.shared, machine.item_towers()[0])
