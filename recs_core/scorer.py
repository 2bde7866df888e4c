"""The half of a fitted model that runs on the workers. It knows arrays, and nothing of Spark or of ids."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar, NamedTuple

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.constraints import Constraints, blank_lists, select
from recs_core.numerics.events import EventBlock
from recs_core.numerics.ranges import chunks
from recs_core.numerics.sparse import Csr
from recs_core.numerics.users import Users

_MIN_POOL_SIZE = 100
_POOLS_AT_ONCE = 4096

# How a detail's array becomes a column. `float` keeps the numbers, `int` takes them as item indices, and a
# list of texts takes them as indices into that list.
DetailType = type | list[str]


class Candidates(NamedTuple):
    """Scored items for some lists. Items, scores and details are lists × `Constraints.width`."""

    rows: np.ndarray  # For each list, its row among the users or items that the scorer was given.
    items: np.ndarray  # Item indices, best first. Unfilled places hold −1.
    scores: np.ndarray
    details: Mapping[str, np.ndarray] = {}  # The extra columns that `Scorer.details` names.
    yardsticks: np.ndarray | None = None  # From the ranker: each list's row for `Users.yardsticks`.

    @staticmethod
    def concatenate(parts: Iterable["Candidates"]) -> "Candidates":
        """Join equally wide candidates of different lists, in the order of their `rows`.

        `rows` says whose each list is, among the users or items that the scorer was given.
        """
        parts = list(parts)
        rows = np.concatenate([part.rows for part in parts])
        order = np.argsort(rows)
        return Candidates.combine(rows[order], parts, lambda arrays: np.concatenate(arrays)[order])

    @staticmethod
    def combine(
        rows: np.ndarray, parts: Sequence["Candidates"], merge: Callable[[list[np.ndarray]], np.ndarray]
    ) -> "Candidates":
        """Apply `merge` alike to the parts' items, to their scores and to each of their details.

        Details are the lists' extra columns, such as `because`. `merge` gets one array from each part, and
        `rows` says which user or item each merged list is for.
        """
        items = merge([part.items for part in parts])
        scores = merge([part.scores for part in parts])
        details = {name: merge([part.details[name] for part in parts]) for name in parts[0].details}
        return Candidates(rows, items, scores, details)


class Shortlists(NamedTuple):
    """A model's input to the ranker: for each user, the model's best items and then the ranker's."""

    pairs: Csr  # users × items, with the model's scores. The first `Constraints.width` of a row may hold −1.
    parts: Mapping[str, np.ndarray]  # For each entry of `pairs`, the terms that `Scorer.parts` names.


class Scorer(ABC):
    """Scores items for a block of users. Every item is an index in the model's catalogue."""

    # The columns that a list has besides its item, rank and score.
    details: ClassVar[dict[str, DetailType]] = {}
    # The terms of the score that the ranker learns from one by one, each with its group of signals.
    parts: ClassVar[dict[str, str]] = {}
    # Whether an item's similar items depend on who had it. If so, only supported pairs are published.
    links_items: ClassVar[bool] = True

    @abstractmethod
    def recommend(self, users: Users, constraints: Constraints) -> Iterator[Candidates]:
        """Yield each user's best permitted items, followed by the best of `constraints.cold_items`.

        Each yield has some of the users, and its `rows` say which. Its arrays have `constraints.length`
        columns for the best items, and as many again if there are cold items. An unfilled place has the item
        −1.
        """

    @abstractmethod
    def score_pairs(self, users: Users, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Score the pair of user `rows[n]` and item `items[n]`, for each n. Item −1 is an unknown item."""

    @abstractmethod
    def similar_items(self, items: np.ndarray, constraints: Constraints) -> Iterator[Candidates]:
        """Yield the permitted items that are most like each of these, however few users say so.

        Variety goes by these lists, and so does a model that was stored without its supported pairs. Other
        published lists come from `similarities` and `similar_by_features`.

        The constraints have a row for each of `items`. Each yield has some of the lists, and its `rows` say
        which.
        """

    @abstractmethod
    def fallback_scores(self, item_count: int) -> np.ndarray:
        """Score every item for a visitor of whom nothing is known."""

    @abstractmethod
    def fold_in(self, users: Users, events: EventBlock) -> Users:
        """Compute the model's state of these users from their events, without changing the model."""

    def fold_in_baskets(self, baskets: Users, events: EventBlock) -> Users:
        """Fold in baskets, each as a new user. Their events have neither contexts nor ratings."""
        return self.fold_in(baskets, events)

    def similarities(self, items: np.ndarray, pairs: Csr) -> np.ndarray:
        """Score how like `items[r]` each entry of row r of `pairs` is. The pairs are supported ones.

        By default that is the score for a user who has had only `items[r]`.
        """
        users = self.unknown_users(len(items), pairs.width)
        users = replace(users, interactions=sparse.one_hot(items, pairs.width))
        return self.score_pairs(users, pairs.rows, pairs.indices)

    def similar_by_features(self, items: np.ndarray, constraints: Constraints) -> Csr:
        """Return a row for each of `items`, with the scores of the permitted items most like it in features.

        These pairs are published with no support, so neither their choice nor their scores may depend on
        what any user had together. The scores compete with `similarities`. By default there are none.
        """
        return sparse.empty(len(items), len(constraints.eligible))

    def empty_user_vectors(self) -> dict[str, np.ndarray]:
        """Return the model's `Users.vectors` with no rows, which shows their widths and types.

        Those are the arrays, by name, in which the model keeps its state of each user. By default it has
        none.
        """
        return {}

    def item_factors(self) -> np.ndarray:
        """Return a vector for each item, whose product with a user's factors is a term of the score.

        The `pyspark.ml` models show these as ALS shows its item factors. A model need not have any.
        """
        raise NotImplementedError("This model has no factors.")

    def user_factors(self, users: Users) -> np.ndarray:
        """Return a vector for each user, whose product with a row of `item_factors` is a term of the score.

        The `pyspark.ml` models show these as ALS shows its user factors. A model need not have any.
        """
        raise NotImplementedError("This model has no factors.")

    def unknown_users(self, user_count: int, item_count: int) -> Users:
        """Make users without events or features, in the shape that this scorer takes."""
        no_users = Users.from_interactions(sparse.empty(0, item_count))
        no_users = replace(no_users, vectors=self.empty_user_vectors())
        # Row −1 gives an unknown user, with a blank row in each of the model's vectors.
        return no_users.take(np.full(user_count, -1))

    def pools(self, users: Users, constraints: Constraints) -> Iterator[Candidates]:
        """Yield more candidates than a list holds, for boosts and variety to choose from.

        A row has the user's best items, then their best *promoted* items, which are among the most boosted,
        and last the cold items as in `recommend`. It may have gaps of −1, and repeats.
        """
        widened = constraints.widened(max(_MIN_POOL_SIZE, 2 * constraints.top_n))
        searches = [widened]
        if len(constraints.promoted):
            is_promoted = np.isin(np.arange(len(constraints.eligible)), constraints.promoted)
            # A second search, in which only the promoted items are eligible and there are no cold items.
            searches.append(constraints._replace(eligible=is_promoted, cold_items=constraints.cold_items[:0]))
        best_columns = slice(0, widened.length)
        # Of the wide search's cold items, keep as many as a list of the usual length comes with.
        cold_columns = slice(widened.length, widened.length + constraints.width - constraints.length)

        def side_by_side(arrays: list[np.ndarray]) -> np.ndarray:
            """Join the searches' columns: the best items, any promoted items, and then the cold items."""
            from_pool, *from_promoted = arrays
            return np.hstack([from_pool[:, best_columns], *from_promoted, from_pool[:, cold_columns]])

        for chunk in chunks(len(users), _POOLS_AT_ONCE):
            rows = np.arange(chunk.start, chunk.stop)
            found = [
                Candidates.concatenate(self.recommend(users.take(rows), search.take(rows)))
                for search in searches
            ]
            yield Candidates.combine(rows, found, side_by_side)

    def fallback(self, constraints: Constraints) -> Candidates:
        """Make an unknown visitor's list for each row of the constraints, which is one market."""
        item_count = len(constraints.eligible)
        scores = np.array(self.fallback_scores(item_count), np.float32)
        all_items = np.arange(item_count, dtype=np.int32)
        lists = blank_lists(len(constraints.row_markets), constraints.length)
        for row in range(len(lists)):
            # Fill the list with the best items that its row permits. An unfilled place stays −1.
            select(scores, all_items, constraints, row, lists[row])
        return Candidates(np.arange(len(lists)), lists, scores[lists])

    def score_as_listed(
        self, users: Users, rows: np.ndarray, items: np.ndarray, constraints: Constraints
    ) -> np.ndarray:
        """Score pairs as `recommend` would. Only the ranker's scores depend on the constraints.

        Pair n is the user in `rows[n]` and the item `items[n]`.
        """
        return self.score_pairs(users, rows, items)

    def shortlists(self, users: Users, constraints: Constraints, added: Csr) -> Shortlists:
        """Find each user's best items, and score those and the items that the ranker has `added`.

        `added` is users × items. The result has a sparse row of scores for each user: first
        `constraints.width` entries for the best items, with item −1 where unfilled, and then the added items.
        """
        lists = blank_lists(len(users), constraints.width)
        for candidates in self.recommend(users, constraints):
            lists[candidates.rows] = candidates.items
        pairs = sparse.prepend_columns(lists, added)
        scores = self.score_pairs(users, pairs.rows, pairs.indices)
        # The empty mapping says that the score is not broken into terms for the ranker to learn from one by
        # one.
        return Shortlists(pairs.with_values(scores), {})

    def details_of(self, users: Users, lists: np.ndarray, constraints: Constraints) -> dict[str, np.ndarray]:
        """Compute the model's extra columns, such as `because`, for lists that the ranker has ordered.

        `lists` is users × places of item indices, and each named column has that shape. By default there are
        none. The ranker itself fills in `source`, which says what kind of signal put an item in its list.
        """
        return {}
