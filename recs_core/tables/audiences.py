"""The table `audiences`: the best users for each item.

A model's scores are on each user's own scale, so what compares is the item's place in the user's ranking:

    score = (activity + 0.1)^0.75 / (place + 30)

The most active users, who fill most audiences, are ranked deeply. Where an item is in none of their rankings,
they still stand in, at twice that depth.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.types import FloatType, StructType

from recs_core.columns import ITEM, RANK, SCORE, USER
from recs_core.inputs.id_tables import IdColumns
from recs_core.model import Model
from recs_core.numerics import sparse
from recs_core.numerics.arrow import indices_of
from recs_core.numerics.constraints import Constraints, first_permitted_rows
from recs_core.numerics.events import run_starts
from recs_core.numerics.hash_sampling import hash_ids
from recs_core.numerics.ranges import chunks
from recs_core.numerics.users import Users
from recs_core.scorer import Scorer
from recs_core.tables.neighbours import item_ranges

DEFAULT_AUDIENCE_SIZE = 100
_IDLE, _ACTIVITY_POWER, _PLACE_OFFSET = 0.1, 0.75, 30
_DEPTH, _LEADERS_DEPTH = 100, 1000
_FEWEST_LEADERS, _LEADERS_A_PLACE = 1000, 3
_CELLS_AT_ONCE = 1 << 21


@dataclass(frozen=True)
class _Ranking:
    """What a worker needs to offer users to the audiences."""

    scorer: Scorer
    item_ids: pa.Array
    constraints: Constraints
    is_wanted: np.ndarray
    size: int

    def by_place(self, users: Users, depth: int) -> Iterator[pa.RecordBatch]:
        """Yield, for some users at a time, the best of them for each item that they rank."""
        for some in chunks(len(users), _CELLS_AT_ONCE // depth):
            own = users.take(np.arange(some.start, some.stop))
            constraints = self.constraints._replace(top_n=depth).for_rows(own.excluded, own.markets)
            parts = []
            for found in self.scorer.recommend(own, constraints):
                rows, columns = np.nonzero((found.items >= 0) & self.is_wanted[found.items])
                parts.append((found.rows[rows], found.items[rows, columns], columns % constraints.length))
            rows, items, places = map(np.concatenate, zip(*parts, strict=True))
            scores = _scores(own.activity[rows], places)
            # Ties stay, since only the ids can settle them alike in every block.
            order = np.lexsort((-scores, items))
            starts = run_starts(items[order])
            stops = np.append(starts, len(order))[1:]
            bars = np.repeat(scores[order[np.minimum(starts + self.size, stops) - 1]], stops - starts)
            kept = order[scores[order] >= bars]
            yield self._rows(items[kept], own.ids.take(rows[kept]), scores[kept])

    def stand_ins(self, leaders: Users, items: np.ndarray) -> Iterator[pa.RecordBatch]:
        """Yield, for each of these items, the most active users who may get it."""
        constraints, items = (
            self.constraints.for_rows(leaders.excluded, leaders.markets),
            items[self.is_wanted[items]],
        )
        for some in chunks(len(items), _CELLS_AT_ONCE // self.size):
            best = np.full((some.stop - some.start, self.size), -1, np.int32)
            first_permitted_rows(items[some], constraints, best)
            rows = best[best >= 0]
            scores = _scores(leaders.activity[rows], 2 * _LEADERS_DEPTH)
            yield self._rows(items[some][np.nonzero(best >= 0)[0]], leaders.ids.take(rows), scores)

    def _rows(self, items: np.ndarray, users: pa.Array, scores: np.ndarray) -> pa.RecordBatch:
        return pa.RecordBatch.from_pydict({ITEM: self.item_ids.take(items), USER: users, SCORE: scores})


def audiences(
    model: Model, scorer: Scorer | None, ids: IdColumns, size: int, item_ids: pa.Array | None = None
) -> DataFrame:
    """Make the audiences of these items, by default all. Without a scorer, activity alone counts."""
    catalogue, backend = model.catalogue, model.users.backend
    constraints = catalogue.constraints(model.trend, _DEPTH)._replace(cold_items=catalogue.cold_items)
    is_wanted = catalogue.eligible
    if item_ids is not None:
        is_wanted = is_wanted & (indices_of(catalogue.ids, item_ids) >= 0)
    ranking = backend.broadcast(_Ranking(scorer or model.scorer, catalogue.ids, constraints, is_wanted, size))
    found, least = _leaders(model, max(_FEWEST_LEADERS, _LEADERS_A_PLACE * size))
    leaders = backend.broadcast(found)

    def by_place(users: Users) -> Iterator[pa.RecordBatch]:
        is_leader = _standing(users) >= least
        for group, depth in ((is_leader, _LEADERS_DEPTH), (users.served & ~is_leader, _DEPTH)):
            yield from ranking.value.by_place(users.take(np.flatnonzero(group)), depth)

    schema = StructType().add(ITEM, ids.types[ITEM]).add(USER, ids.types[USER]).add(SCORE, FloatType())
    offers = item_ranges(backend, len(catalogue)).to_rows(
        lambda items: ranking.value.stand_ins(leaders.value, items), schema
    )
    offers = offers.union(model.users.to_rows(by_place, schema)) if scorer else offers
    best = offers.repartition(ITEM).groupBy(ITEM, USER).agg(F.max(SCORE).alias(SCORE))
    rank = F.row_number().over(Window.partitionBy(ITEM).orderBy(F.desc(SCORE), USER))
    return best.select(ITEM, USER, rank.alias(RANK), SCORE).where(F.col(RANK) <= size)


def _scores(activity: np.ndarray, places: np.ndarray | int) -> np.ndarray:
    return ((activity + _IDLE) ** _ACTIVITY_POWER / (places + _PLACE_OFFSET)).astype(np.float32)


def _standing(users: Users) -> np.ndarray:
    """Order the users by activity, with no ties. One who is not served comes below zero."""
    return np.where(users.served, (users.activity + _IDLE) * (1 + 1e-8 * hash_ids(users.ids, 0)), -1)


def _leaders(model: Model, count: int) -> tuple[Users, float]:
    """Collect what the most active users may get, the most active first. Also returns the least standing."""
    tops = model.users.map(lambda users: np.sort(_standing(users))[-count:])
    least = max(float(np.sort(np.concatenate(tops.collect(8 * count * tops.count)))[-count:][0]), 0)

    def leading(users: Users) -> tuple:
        own = users.take(np.flatnonzero(_standing(users) >= least))
        return own.ids, own.activity, own.excluded, own.markets

    ids, activity, excluded, markets = zip(*model.users.map(leading).collect(10_000 * count), strict=True)
    blank = Users.unknown(pa.concat_arrays(ids), len(model.catalogue))
    users = replace(
        blank, activity=np.concatenate(activity), excluded=sparse.stack(excluded), markets=np.vstack(markets)
    )
    return users.take(np.argsort(-_standing(users))), least
