"""The steps that score blocks of users."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import DataType, FloatType

from dfm_spark.kernels.features import FeatureSpace
from dfm_spark.kernels.fold_in import folded_in
from dfm_spark.kernels.queries import latest_items, queries_of
from dfm_spark.kernels.scoring import Catalogue, Scorer, coded_items, nearest_in_code, pair_scores, recommend
from dfm_spark.requests import requests_of, usual_context, warn_of_unknown_values, with_everyone
from dfm_spark.trained import Members, Trained
from recs_core.columns import CODE_SCORE, CONTEXT, ITEM, SCORE, SIMILAR_ITEM, USER
from recs_core.inputs.baskets import basket_blocks
from recs_core.inputs.scope import Scope
from recs_core.kernels.arrow import positions, sorted_unique
from recs_core.kernels.audience import audience_of
from recs_core.kernels.blocks import EventBlock
from recs_core.kernels.lists import list_rows
from recs_core.settings import Settings
from recs_core.spark.packed import Packed
from recs_core.spark.shipping import Shipped, ship
from recs_core.tables import fallback_table, list_schema, pair_schema, similar_items_table

Work = Packed[tuple[Members, pa.Table]]  # Each block, with a row for each list that it is asked for.


@dataclass(frozen=True)
class Serving:
    trained: Trained
    settings: Settings
    items: Shipped[tuple[Catalogue, pa.Array, FeatureSpace]]

    @property
    def scope(self) -> Scope:
        return self.trained.scope

    def lists(self, requests: DataFrame | None = None) -> DataFrame:
        """For all who are served. One who is in `requests` gets a list for each of their rows there."""
        members, usual = self.trained.members, self._usual
        if requests is None:
            return self._lists(members.map(lambda block: (block, pa.table({USER: _served(block)}))))
        warn_of_unknown_values(requests, self.trained.space)
        work = members.with_rows(requests, USER, self._nobody)
        work = work.map(lambda task: (task[0], with_everyone(task[1], _served(task[0]), usual)))
        return self._lists(work, context=requests.schema[CONTEXT].dataType)

    def lists_for(self, users: DataFrame) -> DataFrame:
        return self._lists(self._with_rows(users))

    def of_baskets(self, baskets: DataFrame) -> "Serving":
        """A basket's items count as events of weight 1, or as the highest rating."""
        trained, settings, items = self.trained, self.settings, self.items
        ratings, period, is_ranking = trained.ratings, trained.scope.period, trained.codes.objective.ranking
        blocks, kind = basket_blocks(baskets, trained.scope, 1 if is_ranking else ratings[1], self._usual)

        def members(block: EventBlock) -> Members:
            catalogue, _, space = items.open()
            queries = queries_of(block, space, period, settings, ratings)
            has_code = catalogue.coded.scales > 0
            factors = [folded_in(queries, scorer, has_code) for scorer in (catalogue.codes, catalogue.real)]
            audience = audience_of(block, settings.output, period.start)
            return Members(audience, latest_items(block, settings.dfm), *factors)

        scope = replace(trained.scope, user_type=kind)
        return replace(self, trained=replace(trained, scope=scope, members=blocks.map(members)))

    def scores(self, pairs: DataFrame) -> DataFrame:
        items, usual, real = self.items, self._usual, self.settings.dfm.rerank > 0
        intercept = (self.trained.real if real else self.trained.codes).factors.intercept

        def rows(task: tuple[Members, pa.Table]) -> list[pa.RecordBatch]:
            (catalogue, ids, space), (block, asked) = items.open(), task
            users = sorted_unique(asked[USER])
            wanted = requests_of(block, pa.table({USER: users}), usual, space)
            places = positions(asked[USER], users), positions(asked[ITEM], ids)
            scores = pair_scores(wanted, catalogue, real, intercept, *places)
            return asked.append_column(SCORE, pa.array(scores)).to_batches()

        return self._with_rows(pairs).to_rows(rows, pair_schema(self.scope))

    def similar_items(self) -> DataFrame:
        """The nearest in code, scored from 1 for the same code to −1."""
        items, top_n, scope = self.items, self.settings.output.top_n, self.scope
        own, catalogue = self.trained.codes.factors.items, items.open()[0]
        # An item without events takes the signs of its features' sum. With no known feature it has no code.
        sums = catalogue.codes.items
        signs = np.where(sums > 0, 1, -1).astype(np.float32) * sums[:, :-1].any(axis=1, keepdims=True)
        codes = np.where(own[:, :1] != 0, own, signs)
        coded = ship(scope.spark, coded_items(codes, 1, catalogue.coded.profiles))

        def rows(some: slice) -> Iterator[pa.RecordBatch]:
            catalogue, ids, _ = items.open()
            for chunk, best, scores in nearest_in_code(coded.open(), catalogue.rules, some, top_n):
                yield list_rows((ITEM, SIMILAR_ITEM), ids[some][chunk], best, ids, score=scores)

        return similar_items_table(scope, rows)

    def fallback(self) -> pa.Table:
        catalogue, top_n = self.items.open()[0], self.settings.output.top_n
        return fallback_table(self.scope, catalogue.codes.items[:, -1], catalogue.rules, top_n)

    def release(self) -> None:
        self.trained.members.release()

    def _lists(self, work: Work, **details: DataType) -> DataFrame:
        items, settings, usual, scope = self.items, self.settings, self._usual, self.scope

        def rows(task: tuple[Members, pa.Table]) -> Iterator[pa.RecordBatch]:
            (catalogue, ids, space), asked = items.open(), task[1]
            wanted, owners = requests_of(*task, usual, space), asked[USER].combine_chunks()
            for some, lists in recommend(wanted, catalogue, settings.output.top_n, settings.dfm.rerank):
                cells, places = {SCORE: lists.scores, CODE_SCORE: lists.code_scores}, lists.items.shape[1]
                if CONTEXT in asked.column_names:
                    cells[CONTEXT] = asked[CONTEXT].take(np.repeat(some, places)).combine_chunks()
                yield list_rows((USER, ITEM), owners.take(some), lists.items, ids, **cells)

        keys = {USER: scope.user_type, ITEM: scope.item_type}
        return work.to_rows(rows, list_schema(keys, code_score=FloatType(), **details))

    @property
    def _usual(self) -> dict[str, str | None]:
        return usual_context(self.settings, self.trained.space)

    @property
    def _nobody(self) -> Members:
        sessions, factors = np.zeros((0, self.settings.dfm.session), np.int32), self.trained.codes.factors
        return Members(self.scope.nobody.audience, sessions, factors.items[:0], factors.items[:0])

    def _with_rows(self, frame: DataFrame) -> Work:
        return self.trained.members.holding(frame, USER).with_rows(frame, USER, self._nobody)


def serving_of(trained: Trained, settings: Settings) -> Serving:
    (objective, factors), space, items = trained.codes, trained.space, trained.scope.catalogue
    features = space.item_profiles.take(items.profiles)
    sides = space.item_profiles.scipy() @ factors.shared[:, :-1]
    codes, real = (
        Scorer(x.objective, x.factors.shared, x.factors.towers(features, x.objective))
        for x in (trained.codes, trained.real)
    )
    catalogue = Catalogue(
        coded=coded_items(factors.items, objective.scale, items.profiles % len(sides)),
        rules=items.rules(trained.trend, settings.output),
        codes=codes,
        real=real,
        user_profiles=space.user_profiles,
        item_profiles=sides if sides.any() else sides[:0],
    )
    return Serving(trained, settings, ship(trained.scope.spark, (catalogue, items.ids, space)))


def _served(block: Members) -> pa.Array:
    return block.audience.users.filter(block.audience.served)
