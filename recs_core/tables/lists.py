"""Where every list is cut: a scorer's candidates pass the rules, and leave as rows with their ids."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql.types import DataType, FloatType, IntegerType, StringType, StructType

from recs_core.columns import CONTEXT, ITEM, MARKET, RANK, SCORE, SIMILAR_ITEM, USER
from recs_core.numerics import sparse
from recs_core.numerics.arrow import indices_of, sorted_unique, take_or_null
from recs_core.numerics.constraints import Constraints, blank_lists
from recs_core.numerics.markets import market_bits
from recs_core.numerics.preferences import Preferences, scale_scores, select_greedily
from recs_core.numerics.users import Users
from recs_core.rules.rule import FittedItems, Rule
from recs_core.scorer import Candidates, Scorer


@dataclass(frozen=True)
class ListMaker:
    """What a worker needs to make any table of lists."""

    scorer: Scorer
    item_ids: pa.Array
    rules: list[Rule]
    for_people: Constraints
    for_items: Constraints  # Without what shapes a list for a person.
    preferences: Preferences | None = None

    @staticmethod
    def of(scorer: Scorer, items: FittedItems, rules: list[Rule], top_n: int) -> "ListMaker":
        """Ask each rule what it allows in a list, and what it prefers."""
        catalogue = items.catalogue
        for_items = catalogue.constraints(items.trend, top_n)
        for_people = for_items
        preferences = Preferences.none(len(catalogue))
        for rule in rules:
            for_people = rule.on_constraints(for_people, catalogue)
            preferences = rule.on_preferences(preferences, items)
        return ListMaker(
            scorer, catalogue.ids, rules, for_people, for_items, preferences if preferences.are_set else None
        )

    def recommendations(self, users: Users) -> Iterator[pa.RecordBatch]:
        constraints = self.for_people.for_rows(users.excluded, users.markets)
        length = constraints.length
        for candidates in self._best(users, constraints):
            places = _filled_places(candidates.items[:, :length])
            for rule in self.rules:
                rule.on_lists(places, candidates.items, constraints)
            rows, columns = self._columns(candidates, places)
            contexts = {} if users.contexts is None else {CONTEXT: users.contexts.take(rows)}
            yield pa.RecordBatch.from_pydict({USER: users.ids.take(rows), **columns, **contexts})

    def similar_items(self, items: np.ndarray) -> Iterator[pa.RecordBatch]:
        for found in self.scorer.similar_items(items, self.for_items.for_similar_items(items)):
            rows, columns = self._columns(found._replace(details={}), _filled_places(found.items))
            owners = self.item_ids.take(items[rows])
            yield pa.RecordBatch.from_pydict({ITEM: owners, SIMILAR_ITEM: columns.pop(ITEM), **columns})

    def fallback(self, market_names: pa.Array) -> pa.Table:
        """Make the list for a visitor without a tag, and then one for each tag."""
        names = pa.array([None, *market_names.to_pylist()], pa.string())
        alone = pa.chunked_array(
            [[[], *([name] for name in market_names.to_pylist())]], pa.list_(pa.string())
        )
        nothing_barred = sparse.empty(len(names), len(self.item_ids))
        constraints = self.for_people.for_rows(nothing_barred, market_bits(alone, market_names))
        if self.preferences:
            unknown_users = self.scorer.unknown_users(len(names), len(self.item_ids))
            no_slots = constraints._replace(cold_items=constraints.cold_items[:0])
            found = Candidates.concatenate(self._best(unknown_users, no_slots))._replace(details={})
        else:
            found = self.scorer.fallback(constraints)
        rows, columns = self._columns(found, _filled_places(found.items))
        return pa.table(columns | ({MARKET: names.take(rows)} if len(market_names) else {}))

    def pair_scores(self, users: Users, pairs: pa.Table) -> list[pa.RecordBatch]:
        asked = users.find(sorted_unique(pairs[USER]))
        rows, items = indices_of(pairs[USER], asked.ids), indices_of(pairs[ITEM], self.item_ids)
        scores = self.scorer.score_as_listed(
            asked, rows, items, self.for_people.for_rows(asked.excluded, asked.markets)
        )
        if self.preferences:
            scores = scale_scores(scores, np.append(self.preferences.factors, 1)[items])
        return pairs.append_column(SCORE, pa.array(scores, pa.float32())).to_batches()

    def _best(self, users: Users, constraints: Constraints) -> Iterator[Candidates]:
        if self.preferences is None:
            return self.scorer.recommend(users, constraints)
        return (_preferred(x, self.preferences, constraints) for x in self.scorer.pools(users, constraints))

    def _columns(self, candidates: Candidates, places: np.ndarray) -> tuple[np.ndarray, dict[str, pa.Array]]:
        """Return each filled place's list, and its item, rank, score and details."""
        row, rank = np.nonzero(places >= 0)
        cells = row * candidates.items.shape[1] + places[row, rank]
        columns = {
            ITEM: self.item_ids.take(candidates.items.take(cells)),
            RANK: pa.array(rank + 1, pa.int32()),
            SCORE: pa.array(candidates.scores.take(cells), pa.float32()),
        }
        for name, detail in candidates.details.items():
            kind, values = self.scorer.details[name], detail.take(cells)
            if kind is float:
                columns[name] = pa.array(values, pa.float32(), from_pandas=True)  # NaN becomes null.
            else:
                columns[name] = take_or_null(self.item_ids if kind is int else pa.array(kind), values)
        return candidates.rows[row], columns


def list_schema(scorer: Scorer, id_types: dict[str, DataType]) -> StructType:
    """Return the schema of `ListMaker.recommendations`, given the types of the user's and the item's ids."""
    schema = StructType().add(USER, id_types[USER]).add(ITEM, id_types[ITEM])
    schema = schema.add(RANK, IntegerType()).add(SCORE, FloatType())
    for name, detail_type in scorer.details.items():
        if detail_type is float:
            schema = schema.add(name, FloatType())
        elif detail_type is int:
            schema = schema.add(name, id_types[ITEM])
        else:
            schema = schema.add(name, StringType())
    return schema


def _preferred(pools: Candidates, preferences: Preferences, constraints: Constraints) -> Candidates:
    """Choose each list from its pool, and put the cold items in order. The result is shaped as `best`'s."""
    items, length = pools.items, constraints.length
    scores, size = (
        scale_scores(pools.scores, preferences.factors[items]),
        items.shape[1] - (constraints.width - length),
    )
    chosen, own_scores = blank_lists(len(items), length), scores[:, :size].copy()
    select_greedily(items[:, :size].copy(), own_scores, preferences.crowding, constraints, chosen)
    cold = np.argsort(np.where(items >= 0, -scores, np.inf)[:, size:], axis=1, kind="stable")
    columns, scores[:, :size] = np.hstack([chosen, size + cold]), own_scores
    found = Candidates.combine(
        pools.rows, [pools._replace(scores=scores)], lambda x: np.take_along_axis(x[0], columns, axis=1)
    )
    return found._replace(items=np.where(columns >= 0, found.items, np.int32(-1)))


def _filled_places(items: np.ndarray) -> np.ndarray:
    return np.where(items >= 0, np.arange(items.shape[1], dtype=np.int32), np.int32(-1))
