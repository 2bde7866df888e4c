"""Where every list is cut: a scorer's candidates pass the rules, and leave as rows with their ids."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recs_core.columns import CONTEXT, ITEM, MARKET, RANK, SCORE, SIMILAR_ITEM, USER
from recs_core.kernels import Constraints, Users, blank_lists, positions, sorted_unique, sparse
from recs_core.kernels.arrow import take_or_null
from recs_core.kernels.preferences import Preferences, choose, weighed
from recs_core.kernels.tags import tag_bits
from recs_core.model import Candidates, Scorer
from recs_core.rules.rule import Rule


@dataclass(frozen=True)
class ListMaker:
    """What a worker needs to make any table of lists."""

    scorer: Scorer
    item_ids: pa.Array
    rules: list[Rule]
    for_people: Constraints
    for_items: Constraints  # Without what shapes a list for a person.
    preferences: Preferences | None = None

    def recommendations(self, users: Users) -> Iterator[pa.RecordBatch]:
        constraints = self.for_people.for_rows(users.barred, users.tags)
        length = constraints.length
        for candidates in self._best(users, constraints):
            places = _filled_places(candidates.items[:, :length])
            for rule in self.rules:
                rule.on_lists(places, candidates.items, constraints)
            rows, columns = self._columns(candidates, places)
            contexts = {} if users.contexts is None else {CONTEXT: users.contexts.take(rows)}
            yield pa.RecordBatch.from_pydict({USER: users.ids.take(rows), **columns, **contexts})

    def similar_items(self, items: np.ndarray) -> Iterator[pa.RecordBatch]:
        for found in self.scorer.similar(items, self.for_items.beside(items)):
            rows, columns = self._columns(found._replace(details={}), _filled_places(found.items))
            owners = self.item_ids.take(items[rows])
            yield pa.RecordBatch.from_pydict({ITEM: owners, SIMILAR_ITEM: columns.pop(ITEM), **columns})

    def fallback(self, tag_names: pa.Array) -> pa.Table:
        """Make the list for a visitor without a tag, and then one for each tag."""
        names = pa.array([None, *tag_names.to_pylist()], pa.string())
        alone = pa.chunked_array([[[], *([name] for name in tag_names.to_pylist())]], pa.list_(pa.string()))
        nothing_barred = sparse.empty(len(names), len(self.item_ids))
        constraints = self.for_people.for_rows(nothing_barred, tag_bits(alone, tag_names))
        if self.preferences:
            strangers = self.scorer.strangers(len(names), len(self.item_ids))
            no_slots = constraints._replace(cold_items=constraints.cold_items[:0])
            found = Candidates.gathered(self._best(strangers, no_slots))._replace(details={})
        else:
            found = self.scorer.fallback(constraints)
        rows, columns = self._columns(found, _filled_places(found.items))
        return pa.table(columns | ({MARKET: names.take(rows)} if len(tag_names) else {}))

    def pair_scores(self, users: Users, pairs: pa.Table) -> list[pa.RecordBatch]:
        asked = users.find(sorted_unique(pairs[USER]))
        rows, items = positions(pairs[USER], asked.ids), positions(pairs[ITEM], self.item_ids)
        scores = self.scorer.score_as_listed(
            asked, rows, items, self.for_people.for_rows(asked.barred, asked.tags)
        )
        if self.preferences:
            scores = weighed(scores, np.append(self.preferences.factors, 1)[items])
        return pairs.append_column(SCORE, pa.array(scores, pa.float32())).to_batches()

    def _best(self, users: Users, constraints: Constraints) -> Iterator[Candidates]:
        if self.preferences is None:
            return self.scorer.best(users, constraints)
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


def _preferred(pools: Candidates, preferences: Preferences, constraints: Constraints) -> Candidates:
    """Choose each list from its pool, and put the cold items in order. The result is shaped as `best`'s."""
    items, length = pools.items, constraints.length
    scores, size = (
        weighed(pools.scores, preferences.factors[items]),
        items.shape[1] - (constraints.width - length),
    )
    chosen, own_scores = blank_lists(len(items), length), scores[:, :size].copy()
    choose(items[:, :size].copy(), own_scores, preferences.crowding, constraints, chosen)
    cold = np.argsort(np.where(items >= 0, -scores, np.inf)[:, size:], axis=1, kind="stable")
    columns, scores[:, :size] = np.hstack([chosen, size + cold]), own_scores
    found = Candidates.merged(
        pools.rows, [pools._replace(scores=scores)], lambda x: np.take_along_axis(x[0], columns, axis=1)
    )
    return found._replace(items=np.where(columns >= 0, found.items, np.int32(-1)))


def _filled_places(items: np.ndarray) -> np.ndarray:
    return np.where(items >= 0, np.arange(items.shape[1], dtype=np.int32), np.int32(-1))
