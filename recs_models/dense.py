"""The short way to a scorer: one function that scores every item for a few users."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.arrow import take_or
from recs_core.numerics.constraints import Constraints, blank_lists, select, select_cold
from recs_core.numerics.events import EventBlock, decayed_matrix
from recs_core.numerics.ranges import chunks
from recs_core.numerics.sparse import Csr
from recs_core.numerics.users import Users
from recs_core.scorer import Candidates, Scorer

_CELLS_AT_ONCE = 1 << 23


@dataclass(frozen=True)
class DenseScorer(Scorer):
    """A scorer whose fields are NumPy arrays or `Csr` matrices, which are stored under their names."""

    @abstractmethod
    def scores(self, users: Users) -> np.ndarray:
        """Score every item for each of these users, some of whom may have no interactions."""

    def fold_in(self, users: Users, events: EventBlock) -> Users:
        return replace(users, interactions=decayed_matrix(events, np.inf))

    def recommend(self, users: Users, constraints: Constraints) -> Iterator[Candidates]:
        length, width = constraints.length, constraints.width
        every_item = np.arange(users.excluded.width, dtype=np.int32)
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

    def similar_items(self, items: np.ndarray, constraints: Constraints) -> Iterator[Candidates]:
        """Find the best items for a user who has only the given one."""
        return self.recommend(self._having(sparse.one_hot(items, len(constraints.eligible))), constraints)

    def fallback_scores(self, items: int) -> np.ndarray:
        return self.scores(self._having(sparse.empty(1, items)))[0]

    def _having(self, interactions: Csr) -> Users:
        vectors = {
            name: take_or(x, np.full(interactions.height, -1), 0)
            for name, x in self.empty_user_vectors().items()
        }
        return replace(Users.having(interactions), vectors=vectors)

    def _in_chunks(self, users: Users) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for some in chunks(len(users), _CELLS_AT_ONCE // users.excluded.width):
            rows = np.arange(some.start, some.stop)
            yield rows, np.require(self.scores(users.take(rows)), np.float32, ["C", "W"])
