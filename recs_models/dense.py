"""The base class of a simple scorer, which needs only a function that scores every item for a few users."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.constraints import Constraints, blank_lists, select, select_cold
from recs_core.numerics.events import EventBlock, decayed_matrix
from recs_core.numerics.ranges import chunks
from recs_core.numerics.users import Users
from recs_core.scorer import Candidates, Scorer

_SCORES_AT_ONCE = 1 << 23  # Bounds a chunk's users × items, and so a worker's memory.


@dataclass(frozen=True)
class DenseScorer(Scorer):
    """A scorer whose fields are NumPy arrays or `Csr` matrices, which are stored under their names."""

    @abstractmethod
    def scores(self, users: Users) -> np.ndarray:
        """Return the scores as users × items. Some of the users may have no interactions."""

    def fold_in(self, users: Users, events: EventBlock) -> Users:
        """Set the users' interactions, users × items, to the weights of their events with no decay."""
        return replace(users, interactions=decayed_matrix(events, np.inf))

    def recommend(self, users: Users, constraints: Constraints) -> Iterator[Candidates]:
        """Score every item for a few users at a time, and yield each user's best permitted items.

        A row has `length` item indices, best first and with −1 in unfilled places. If the rules keep slots
        for cold items, which have features and no events, the best of those follow in the same row.
        """
        length = constraints.length
        has_cold_slots = constraints.width > length
        all_items = np.arange(users.excluded.width, dtype=np.int32)  # `excluded` is users × items.
        for rows, scores in self._scores_in_chunks(users):
            lists = blank_lists(len(rows), constraints.width)
            for row, user_scores, user_list in zip(rows.tolist(), scores, lists, strict=True):
                # Fills the given part of the row in place.
                select(user_scores, all_items, constraints, row, user_list[:length])
                if has_cold_slots:
                    select_cold(user_scores, constraints, row, user_list[length:])
            yield Candidates(rows, lists, np.take_along_axis(scores, lists, axis=1))

    def score_pairs(self, users: Users, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Score the pair of user `rows[n]` and item `items[n]`, for each n. An unknown item, −1, scores 0."""
        # The pairs of user r are pairs_by_user[indptr[r] : indptr[r + 1]].
        pairs_by_user = np.argsort(rows)
        indptr = sparse.offsets(np.bincount(rows, minlength=len(users)))
        pair_scores = np.zeros(len(rows), np.float32)
        for chunk_rows, scores in self._scores_in_chunks(users):
            first_row = chunk_rows[0]
            pairs = pairs_by_user[indptr[first_row] : indptr[first_row + len(chunk_rows)]]
            pair_scores[pairs] = scores[rows[pairs] - first_row, items[pairs]]
        return np.where(items >= 0, pair_scores, np.float32(0))

    def similar_items(self, items: np.ndarray, constraints: Constraints) -> Iterator[Candidates]:
        """For each of these items, find the best items for a user who has had only that item."""
        item_count = len(constraints.eligible)
        users = self.unknown_users(len(items), item_count)
        return self.recommend(replace(users, interactions=sparse.one_hot(items, item_count)), constraints)

    def fallback_scores(self, item_count: int) -> np.ndarray:
        """Score every item for a visitor without events or features."""
        [scores] = self.scores(self.unknown_users(1, item_count))
        return scores

    def _scores_in_chunks(self, users: Users) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield consecutive rows of `users`, a few at a time, with their scores for every item."""
        item_count = users.excluded.width  # `excluded` is users × items.
        for chunk in chunks(len(users), _SCORES_AT_ONCE // item_count):
            rows = np.arange(chunk.start, chunk.stop)
            scores = self.scores(users.take(rows))
            # The kernels are compiled for contiguous, writable float32.
            yield rows, np.require(scores, np.float32, ["C_CONTIGUOUS", "WRITEABLE"])
