"""A fitted model under the rules: the Spark steps that make its tables."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import DataType, FloatType, IntegerType, StringType, StructField, StructType

from recs_core.columns import BASKET, CONTEXT, ITEM, RANK, SCORE, SIMILAR_ITEM, USER
from recs_core.config import Config, Period
from recs_core.data import IdColumns
from recs_core.encoding.baskets import encode_baskets
from recs_core.engine import Backend, Blocks, Broadcast, to_arrow
from recs_core.kernels import Csr, Users, positions, sorted_unique
from recs_core.kernels.preferences import Preferences
from recs_core.model import Fitted, Model
from recs_core.ranking.audiences import audiences
from recs_core.ranking.contexts import in_contexts, warn_of_unknown_values
from recs_core.ranking.lists import ListMaker
from recs_core.ranking.neighbours import ModelItems, item_ranges
from recs_core.rules.rule import rules_of


@dataclass(frozen=True)
class TopN:
    """The source of every list and score that a job, a backtest or a program gets. Its frames are lazy."""

    model: Model
    fitted: Fitted
    settings: Config
    period: Period
    ids: IdColumns
    bought_together: Callable[[], pa.Table] | None = None  # If the events have baskets.
    neighbours: dict[int, Csr] = field(default_factory=dict)  # Kept for copies with other rules.

    @property
    def backend(self) -> Backend:
        return self.fitted.users.backend

    @property
    def nobody(self) -> Users:
        """A block without users, which stands in for one that the log left empty."""
        blank = Users.unknown(self.ids.array(USER, []), *self.fitted.catalogue.tags.shape)
        return replace(blank, vectors=self.fitted.scorer.blank_vectors())

    def with_users(self, users: Blocks[Users]) -> "TopN":
        return replace(self, fitted=replace(self.fitted, users=users))

    def with_blend(self, settings: Config) -> "TopN":
        """Apply the model's settings that need no new fit."""
        if not self.fitted.with_blend:
            return self
        blended = self.fitted.with_blend(self.model.settings_in(settings))
        return replace(self, fitted=blended, neighbours={}).with_users(self.fitted.users)

    def find(self, users: DataFrame) -> Blocks[Users]:
        """Look up these users, known or not. Only the blocks that hold them are opened."""
        return self._with_rows(users).map(lambda asked: asked[0].find(sorted_unique(asked[1][USER])))

    def for_users(self, users: DataFrame) -> DataFrame:
        return self.lists_of(self.find(users), self.ids.types[USER])

    def for_everyone(self, requests: DataFrame | None = None) -> DataFrame:
        """Make lists for all who are served. A user in `requests` gets one for each of their rows there."""
        users = self.fitted.users
        if requests is None:
            return self.lists_of(users.map(lambda x: x.take(np.flatnonzero(x.served))), self.ids.types[USER])
        warn_of_unknown_values(requests, self.fitted.contexts)
        usual = self.model.settings_in(self.settings).usual_context(self.fitted.contexts)
        asked = users.with_rows(requests, USER, self.nobody).map(lambda x: in_contexts(*x, usual))
        return self.lists_of(asked, self.ids.types[USER], context=requests.schema[CONTEXT].dataType)

    def for_baskets(self, baskets: DataFrame) -> DataFrame:
        catalogue, own = self.fitted.catalogue, self._for_baskets
        maker = own.maker
        blocks, id_type = encode_baskets(
            baskets, catalogue, self.ids, self.period, self.settings, self.backend
        )
        users = blocks.map(lambda block: maker.value.scorer.fold_in(block.users, block.events))
        return own.lists_of(users, id_type).withColumnRenamed(USER, BASKET)

    def audiences(self, size: int, items: DataFrame | None = None) -> DataFrame:
        """Find the best users for each item, or for each of these."""
        known = self.fitted.catalogue.ids
        is_wanted = None if items is None else positions(known, to_arrow(items)[ITEM].combine_chunks()) >= 0
        return audiences(self.fitted, self.ids, size, is_wanted)

    def scores(self, pairs: DataFrame) -> DataFrame:
        maker = self.maker
        schema = _schema({**self.ids.types, SCORE: FloatType()})
        return self._with_rows(pairs).to_rows(lambda asked: maker.value.pair_scores(*asked), schema)

    def similar_items(self) -> DataFrame:
        maker, ranges = self.maker, item_ranges(self.backend, len(self.fitted.catalogue))
        schema = _list_schema(dict.fromkeys((ITEM, SIMILAR_ITEM), self.ids.types[ITEM]))
        return ranges.to_rows(lambda items: maker.value.similar_items(items), schema)

    def fallback(self) -> pa.Table:
        return self.maker.value.fallback(self.fitted.catalogue.tag_names)

    @cached_property
    def _for_baskets(self) -> "TopN":
        scorer = self.fitted.for_baskets()
        return replace(self, fitted=replace(self.fitted, scorer=scorer)) if scorer else self

    @cached_property
    def maker(self) -> Broadcast[ListMaker]:
        catalogue, rules = self.fitted.catalogue, rules_of(self.settings)
        for_items = for_people = catalogue.constraints(self.fitted.trend, self.settings.output.top_n)
        preferences = Preferences.none(len(catalogue))
        for rule in rules:
            for_people = rule.on_constraints(for_people, catalogue)
            preferences = rule.on_preferences(preferences, ModelItems(self.fitted, self.neighbours))
        return self.backend.broadcast(
            ListMaker(
                self.fitted.scorer,
                catalogue.ids,
                rules,
                for_people,
                for_items,
                preferences if preferences.are_set else None,
            )
        )

    def lists_of(self, users: Blocks[Users], id_type: DataType, **more: DataType) -> DataFrame:
        maker, item_type = self.maker, self.ids.types[ITEM]
        details = {
            name: FloatType() if kind is float else item_type if kind is int else StringType()
            for name, kind in self.fitted.scorer.details.items()
        }
        schema = _list_schema({USER: id_type, ITEM: item_type}, **details, **more)
        return users.to_rows(lambda block: maker.value.recommendations(block), schema)

    def _with_rows(self, frame: DataFrame) -> Blocks[tuple[Users, pa.Table]]:
        return self.fitted.users.holding(frame, USER).with_rows(frame, USER, self.nobody)


def _schema(columns: dict[str, DataType]) -> StructType:
    return StructType([StructField(name, kind) for name, kind in columns.items()])


def _list_schema(keys: dict[str, DataType], **details: DataType) -> StructType:
    return _schema({**keys, RANK: IntegerType(), SCORE: FloatType(), **details})
