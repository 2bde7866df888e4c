"""The short way to a model: one function that scores every item for a few users."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace

import numpy as np

from recs_core.data import Dataset
from recs_core.engine import Blocks
from recs_core.kernels import (
    Constraints,
    Csr,
    EventBlock,
    Users,
    blank_lists,
    chunks,
    decayed_matrix,
    select,
    sparse,
)
from recs_core.kernels.arrow import matrix_table, table_matrix, take_or
from recs_core.kernels.constraints import select_cold
from recs_core.model import Candidates, Fitted, Scorer, State, Stored

_CELLS_AT_ONCE = 1 << 23


@dataclass(frozen=True)
class DenseScorer(Scorer):
    """A scorer whose fields are NumPy arrays or `Csr` matrices, which are stored under their names."""

    @abstractmethod
    def scores(self, users: Users) -> np.ndarray:
        """Score every item for each of these users, some of whom may have no interactions."""

    def fold_in(self, users: Users, events: EventBlock) -> Users:
        return replace(users, interactions=decayed_matrix(events, np.inf))

    def fitted(self, data: Dataset, users: Blocks[Users] | None = None) -> Fitted:
        """Finish a fit. By default the users are folded in, and ties go to the item with more users."""
        if users is None:
            scorer = data.backend.broadcast(self)
            users = data.users.zip(data.events).map(lambda block: scorer.value.fold_in(*block))
        return Fitted(self, data.catalogue, users, data.trend(np.inf), self.state)

    def state(self, whole: bool) -> State:
        tables = {f"model/{name}": matrix_table(matrix) for name, matrix in vars(self).items()}
        return State(tables, {}, ["interactions", *self.blank_vectors()]) if whole else State({})

    @classmethod
    def load(cls, stored: Stored, settings: object) -> Fitted:
        scorer = cls(*(table_matrix(stored.run.read(f"model/{field.name}")) for field in fields(cls)))
        return Fitted(scorer, stored.catalogue, stored.users, stored.trend, scorer.state)

    def best(self, users: Users, constraints: Constraints) -> Iterator[Candidates]:
        length, width = constraints.length, constraints.width
        every_item = np.arange(users.barred.width, dtype=np.int32)
        for rows, scores in self._in_chunks(users):
            best = blank_lists(len(rows), width)
            for row, own_scores, own_best in zip(rows.tolist(), scores, best, strict=True):
                select(own_scores, every_item, constraints, row, own_best[:length])
                if width > length:
                    select_cold(own_scores, constraints, row, own_best[length:])
            yield Candidates(rows, best, np.take_along_axis(scores, best, axis=1))

    def score_pairs(self, users: Users, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        found, order = np.zeros(len(rows), np.float32), np.argsort(rows)
        indptr = sparse.offsets(np.bincount(rows, minlength=len(users)))
        for some, scores in self._in_chunks(users):
            pairs = order[indptr[some[0]] : indptr[some[-1] + 1]]
            found[pairs] = scores[rows[pairs] - some[0], items[pairs]]
        return np.where(items >= 0, found, np.float32(0))

    def similar(self, items: np.ndarray, constraints: Constraints) -> Iterator[Candidates]:
        """Find the best items for a user who has only the given one."""
        return self.best(self._having(sparse.one_hot(items, len(constraints.eligible))), constraints)

    def fallback_scores(self, items: int) -> np.ndarray:
        return self.scores(self._having(sparse.empty(1, items)))[0]

    def _having(self, interactions: Csr) -> Users:
        vectors = {
            name: take_or(x, np.full(interactions.height, -1), 0) for name, x in self.blank_vectors().items()
        }
        return replace(Users.having(interactions), vectors=vectors)

    def _in_chunks(self, users: Users) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for some in chunks(len(users), _CELLS_AT_ONCE // users.barred.width):
            rows = np.arange(some.start, some.stop)
            yield rows, np.require(self.scores(users.take(rows)), np.float32, ["C", "W"])
