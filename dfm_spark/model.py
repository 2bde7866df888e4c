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
from dfm_spark.kernels.scoring import Catalogue, Scorer, coded_items, nearest_in_code, pair_scores, recommend
from dfm_spark.machine import Machine, UserBlock
from dfm_spark.requests import (
    check_settings,
    read_requests,
    requests_of,
    usual_context,
    warn_of_unknown_values,
    warn_of_unused_contexts,
    with_everyone,
)
from recs_core.columns import CODE_SCORE, CONTEXT, ITEM, SCORE, SIMILAR_ITEM, USER
from recs_core.config import as_settings
from recs_core.console import Steps
from recs_core.errors import InputError
from recs_core.inputs.asked import spark_frame
from recs_core.inputs.dataset import Dataset, load_dataset
from recs_core.inputs.frames import given_frames
from recs_core.inputs.table import Table
from recs_core.kernels import sparse
from recs_core.kernels.arrow import positions, sorted_unique
from recs_core.kernels.lists import list_rows
from recs_core.kernels.top import by_priority
from recs_core.settings import Settings
from recs_core.spark.packed import Packed
from recs_core.spark.shipping import Shipped
from recs_core.stores.runs import Run
from recs_core.tables import item_ranges, list_schema, pair_schema, single_list, single_list_frame
from recs_core.trend import trend


def fit(
    events: DataFrame,
    settings: Settings | dict[str, Any] | None = None,
    *,
    users: DataFrame | None = None,
    items: DataFrame | None = None,
    period: str | None = None,
) -> "DfmModel":
    """Fit DFM on the events up to the end of `period`, by default that of the latest event."""
    settings, steps = as_settings(settings), Steps(spark_frame("events", events).sparkSession)
    check_settings(settings)
    data = load_dataset(given_frames(events, users, items, settings, period), settings, steps)
    return build(data, settings, steps)


def build(data: Dataset, settings: Settings, steps: Steps, earlier: Run | None = None) -> "DfmModel":
    trained, item_trend = (
        train(data, settings, steps, earlier),
        trend(data, settings.fire.trend_half_life_days),
    )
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

    def recommendations(
        self, users: DataFrame | None = None, *, requests: DataFrame | None = None
    ) -> DataFrame:
        """user, item, rank, score, code_score: a list for every user, or for those in `users`.

        Lists are for the context `dfm.context`. Or `requests` has a user and a column per context: its users
        then get a list per row, and a column `context` tells the lists apart.
        """
        if requests is None:
            return self._lists(users, None)
        if users is not None or not self._settings.events.context:
            raise InputError("requests needs events.context, and cannot be combined with users.")
        table = Table("requests", spark_frame("requests", requests))
        return self._lists(None, read_requests(table, self._data, self._settings))

    def _lists(self, users: DataFrame | None, asked: DataFrame | None) -> DataFrame:
        data, items, settings = self._data, self._items, self._settings
        usual = usual_context(settings, self._trained.space)
        details: dict[str, DataType] = {CODE_SCORE: FloatType()}
        if asked is not None:
            warn_of_unknown_values(asked, self._trained.space)
            details[CONTEXT] = asked.schema[CONTEXT].dataType
            work = self._with_rows(asked).map(
                lambda task: (task[0], with_everyone(task[1], task[0].users, usual))
            )
        elif users is not None:
            work = self._with_rows(data.asked(users, USER))
            warn_of_unused_contexts(users, self._trained.space)
        else:
            work = self._trained.users.map(lambda block: (block, pa.table({USER: block.users})))

        def rows(task: tuple[UserBlock, pa.Table]) -> Iterator[pa.RecordBatch]:
            (catalogue, ids, space), asked = items.open(), task[1]
            wanted, owners = requests_of(*task, usual, space), asked[USER].combine_chunks()
            if not settings.output.exclude_seen:
                wanted = wanted._replace(seen=sparse.empty(len(asked), len(ids)))
            for some, lists in recommend(wanted, catalogue, settings.output.top_n, settings.dfm.rerank):
                cells = {SCORE: lists.scores, CODE_SCORE: lists.code_scores}
                if CONTEXT in asked.column_names:
                    cells[CONTEXT] = (
                        asked[CONTEXT].take(np.repeat(some, lists.items.shape[1])).combine_chunks()
                    )
                yield list_rows((USER, ITEM), owners.take(some), lists.items, ids, **cells)

        return work.to_rows(rows, list_schema({USER: data.user_type, ITEM: data.item_type}, **details))

    def score(self, pairs: DataFrame) -> DataFrame:
        """user, item, score, for each distinct pair, seen or not, in the context `dfm.context`."""
        items, real = self._items, self._settings.dfm.rerank > 0
        usual = usual_context(self._settings, self._trained.space)
        model = self._trained.real if real else self._trained.codes
        intercept = model.factors.intercept

        def rows(task: tuple[UserBlock, pa.Table]) -> list[pa.RecordBatch]:
            (catalogue, ids, space), (block, asked) = items.open(), task
            users = sorted_unique(asked[USER])
            wanted = requests_of(block, pa.table({USER: users}), usual, space)
            places = positions(asked[USER], users), positions(asked[ITEM], ids)
            scores = pair_scores(wanted, catalogue, real, intercept, *places)
            return asked.append_column(SCORE, pa.array(scores)).to_batches()

        asked = self._data.asked(pairs, USER, ITEM)
        warn_of_unused_contexts(pairs, self._trained.space)
        return self._with_rows(asked).to_rows(rows, pair_schema(self._data))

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
        self._release()
        self._data.release()

    def _release(self) -> None:
        self._trained.users.release()

    def _fallback(self) -> pa.Table:
        catalogue, ids, _ = self._items.open()
        return single_list(
            ids, catalogue.codes.items[:, -1], catalogue.coded.candidates, self._settings.output.top_n
        )

    def _tables(self, requests: DataFrame | None) -> dict[str, DataFrame | pa.Table]:
        return {
            "recommendations": self._lists(None, requests),
            "similar_items": self.similar_items(),
            "fallback": self._fallback(),
            "codes": self.codes(),
            **stored.model_tables(self._trained, self._data, self._trend),
        }

    def _summary(self) -> dict[str, Any]:
        return stored.summary(self._trained)

    def _with_rows(self, frame: DataFrame) -> Packed[tuple[UserBlock, pa.Table]]:
        nothing, factors = sparse.empty(0, len(self._data.catalogue)), self._trained.codes.factors.items[:0]
        sessions = np.zeros((0, self._settings.dfm.session), np.int32)
        audience = Audience(self._data.no_users, np.zeros(0, np.int32), nothing, sessions)
        nobody = UserBlock(0, Queries(nothing.starts, nothing, nothing), factors, factors, audience)
        return self._trained.users.with_rows(frame, USER, absent=nobody)


def _scorer(machine: Machine) -> Scorer:
    return Scorer(machine.objective, machine.factors.shared, machine.item_towers()[0])
