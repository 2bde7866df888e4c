"""The steps that score blocks of users. The blend is applied last, so changing it needs no refit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import StringType

from fire_spark.kernels.scoring import Task, score_users
from fire_spark.kernels.signals import SOURCES, ItemFilters, Neighbourhood, no_neighbours
from recs_core.columns import ITEM, SCORE, SIMILAR_ITEM, USER
from recs_core.inputs.baskets import basket_blocks
from recs_core.inputs.scope import Scope
from recs_core.kernels import sparse
from recs_core.kernels.arrow import positions, sorted_unique
from recs_core.kernels.audience import Audience, Histories, audience_of
from recs_core.kernels.blocks import EventBlock, decayed_matrix
from recs_core.kernels.lists import list_rows, named
from recs_core.kernels.rules import Rules, others
from recs_core.periods import Period
from recs_core.settings import Settings
from recs_core.spark.packed import Packed
from recs_core.spark.shipping import Shipped, ship
from recs_core.tables import fallback_table, list_schema, pair_schema, similar_items_table

Scorable = tuple[Histories, Neighbourhood]
Popularity = tuple[np.ndarray, Rules]  # t, and the rules whose ties it breaks.


@dataclass(frozen=True)
class Serving:
    scope: Scope  # With its catalogue in the order of the filters.
    settings: Settings
    blocks: Packed[Scorable]
    items: Shipped[tuple[ItemFilters, pa.Array]]
    popularity: Shipped[Popularity]

    def only(self, users: DataFrame) -> "Serving":
        """For these users alone, known or not."""
        asked = self._with_rows(users)
        return replace(self, blocks=asked.map(lambda x: (x[0][0].of(sorted_unique(x[1][USER])), x[0][1])))

    def of_baskets(self, baskets: DataFrame) -> "Serving":
        blocks, kind = basket_blocks(baskets, self.scope, 1, {})
        settings, period, alone = self.settings, self.scope.period, self._alone
        scorable = blocks.map(lambda block: (histories(block, period, period.start, settings), alone))
        return replace(self, scope=replace(self.scope, user_type=kind), blocks=scorable)

    def lists(self) -> DataFrame:
        items, popularity, settings, scope = self.items, self.popularity, self.settings, self.scope

        def rows(scorable: Scorable) -> Iterator[pa.RecordBatch]:
            (block, neighbours), (filters, ids), (trend, rules) = scorable, items.open(), popularity.open()
            block, task = _served(block), Task(rules, settings.output.top_n, explains=True)
            for users, lists in score_users(block, neighbours, filters, trend, settings.fire, task):
                source, because = named(lists.sources, pa.array(SOURCES)), named(lists.because, ids)
                cells = {"score": lists.scores, "source": source, "because": because}
                yield list_rows((USER, ITEM), block.audience.users[users], lists.items, ids, **cells)

        keys = {USER: scope.user_type, ITEM: scope.item_type}
        return self.blocks.to_rows(rows, list_schema(keys, source=StringType(), because=scope.item_type))

    def scores(self, pairs: DataFrame) -> DataFrame:
        """An unknown item scores zero."""
        items, popularity, fire = self.items, self.popularity, self.settings.fire

        def rows(task: tuple[Scorable, pa.Table]) -> list[pa.RecordBatch]:
            (block, neighbours), asked = task
            (filters, ids), (trend, rules) = items.open(), popularity.open()
            block = _served(block.of(sorted_unique(asked[USER])))
            users, columns = positions(asked[USER], block.audience.users), positions(asked[ITEM], ids)
            order = np.flatnonzero(columns >= 0)[np.argsort(users[columns >= 0], kind="stable")]
            starts = sparse.offsets(np.bincount(users[order], minlength=block.weights.height))
            wanted = sparse.csr(starts, columns[order], np.zeros(len(order)), len(ids))
            filling = Task(rules.plain(), 1, wanted=wanted)
            for _ in score_users(block, neighbours, filters, trend, fire, filling):
                pass
            scores = np.zeros(len(asked), np.float32)
            scores[order] = wanted.values
            return asked.append_column(SCORE, pa.array(scores)).to_batches()

        return self._with_rows(pairs).to_rows(rows, pair_schema(self.scope))

    def similar_items(self) -> DataFrame:
        """The best scores, less the trend, of a user with only that item."""
        items, popularity, top_n, alone = self.items, self.popularity, self.settings.output.top_n, self._alone
        fire = self.settings.fire.model_copy(update={"trend_weight": 0, "trend_power": 0})

        def rows(some: slice) -> Iterator[pa.RecordBatch]:
            (filters, ids), (trend, rules) = items.open(), popularity.open()
            access = others(own := np.arange(some.start, some.stop), rules)
            audience = Audience(ids[some], np.full(len(own), -1, np.int32), access, np.ones(len(own), bool))
            baskets, task = Histories(audience, access.hidden), Task(rules.plain(), top_n)
            for chunk, lists in score_users(baskets, alone, filters, trend, fire, task):
                yield list_rows((ITEM, SIMILAR_ITEM), ids[some][chunk], lists.items, ids, score=lists.scores)

        return similar_items_table(self.scope, rows)

    def fallback(self) -> pa.Table:
        return fallback_table(self.scope, *self.popularity.open(), self.settings.output.top_n)

    def release(self) -> None:
        self.blocks.release()

    @property
    def _alone(self) -> Neighbourhood:
        return no_neighbours(self.settings.fire.user_side.coefficients[0], len(self.scope.catalogue))

    def _with_rows(self, frame: DataFrame) -> Packed[tuple[Scorable, pa.Table]]:
        return self.blocks.holding(frame, USER).with_rows(frame, USER, (self.scope.nobody, self._alone))


def histories(block: EventBlock, period: Period, now: int, settings: Settings) -> Histories:
    fire = settings.fire
    weights = decayed_matrix(block, period, settings.events.repeats, fire.half_life_days, fire.decay)
    return Histories(audience_of(block, settings.output, now), weights)


def popularity_of(scope: Scope, trend: np.ndarray, settings: Settings) -> Shipped[Popularity]:
    return ship(scope.spark, (trend, scope.catalogue.rules(trend, settings.output)))


def _served(block: Histories) -> Histories:
    """With the users of one profile together."""
    audience = block.audience
    rows = np.flatnonzero(audience.served)[np.argsort(audience.profiles[audience.served], kind="stable")]
    return block.of(audience.users.take(rows))
