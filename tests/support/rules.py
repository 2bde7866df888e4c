"""The rules from their definition: score everything, filter and sort."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.constraints import Constraints
from recs_core.numerics.markets import all_markets
from recs_models.dense import DenseScorer


@dataclass(frozen=True)
class GivenScores(DenseScorer):
    matrix: np.ndarray

    def scores(self, users):
        return self.matrix[users.ids]


def no_rules(rows, items, top_n):
    """Make constraints on so many rows and items that permit everything. Ties go to the smaller index."""
    constraints = Constraints(
        top_n=top_n,
        tie_rank=np.arange(items, dtype=np.int32),
        eligible=np.ones(items, bool),
        item_markets=all_markets(items),
        categories=np.full(items, -1, np.int32),
    )
    return constraints.for_rows(sparse.empty(rows, items), all_markets(rows))


def random_rules(random, rows, items, top_n):
    """Make constraints on so many rows and items, in which each rule is on or off by chance."""
    has_markets = random.random() < 0.5
    market_words = random.integers(1, 3)

    def markets(count):
        if has_markets:
            return random.integers(8, size=(count, market_words), dtype=np.uint64)
        return all_markets(count, market_words)

    def categories():
        lowest = -random.integers(2)  # −1 leaves some items without a category.
        return random.integers(lowest, random.choice([2, 9]), items, np.int32)

    def excluded():
        """Exclude no items, some, or nearly all from each row."""
        return sparse.from_scipy(random.random((rows, items)) < random.choice([0, 0.3, 0.997], (rows, 1)))

    eligible = random.random(items) < 0.9
    has_no_events = random.random(items) < random.choice([0, 0.003, 0.1])
    return Constraints(
        top_n=top_n,
        tie_rank=random.permutation(items).astype(np.int32),
        eligible=eligible,
        item_markets=markets(items),
        categories=categories(),
        category_cap=int(random.choice([0, 1, 3])),
        cold_items=np.flatnonzero(eligible & has_no_events).astype(np.int32),
        excluded=excluded(),
        row_markets=markets(rows),
    )


def permitted(constraints, row):
    """Mark the items that the row's list may hold."""
    shares_market = (constraints.item_markets & constraints.row_markets[row]).any(axis=1)
    is_excluded = constraints.excluded.scipy()[row].toarray().ravel() != 0
    return constraints.eligible & shares_market & ~is_excluded


def in_order(scores, allowed, tie_rank):
    """List all the items that the mask `allowed` marks, best first."""
    order = np.lexsort((tie_rank, -scores))
    return order[allowed[order]].tolist()


def best_of(scores, constraints, row, among=True):
    """Return the row's list under the constraints, from the items that the mask `among` marks."""
    ranked = in_order(scores, permitted(constraints, row) & among, constraints.tie_rank)
    return extended([], ranked, constraints.top_n, constraints.categories, constraints.category_cap)


def is_cold(constraints):
    """Mark the cold items."""
    return np.isin(np.arange(len(constraints.eligible)), constraints.cold_items)


def filled(items):
    """Return a list's items without its unfilled places."""
    return items[items >= 0].tolist()


def extended(start, items, length, categories, cap):
    """Extend the list `start` up to `length` with the first `items` that are new to it and within the cap."""
    listed = list(start)
    category_counts = Counter(categories[item] for item in start)
    for item in items:
        category = categories[item]
        is_capped = cap > 0 and category >= 0 and category_counts[category] >= cap
        if len(listed) < length and item not in listed and not is_capped:
            listed.append(item)
            category_counts[category] += 1
    return listed


def expected_list(ranked, newcomers, top_n, categories, cap, slots):
    """Return the list of the `ranked` items, with its last `slots` places open to the cold `newcomers`."""
    without_slots = extended([], ranked, top_n, categories, cap)
    length = len(without_slots)
    head = without_slots[: max(length - slots, 0)]
    with_cold = extended(head, newcomers, length, categories, cap)
    refilled = extended(with_cold, ranked, length, categories, cap)
    cold = with_cold[len(head) :]
    given_back = refilled[len(with_cold) :]
    return head + given_back + cold
