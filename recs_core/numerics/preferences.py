"""Choosing a list from a pool of candidates, by their scores, the shop's boosts and variety."""

from typing import NamedTuple

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.category_cap import is_category_full
from recs_core.numerics.compiled import allocating_kernel, kernel
from recs_core.numerics.constraints import Constraints
from recs_core.numerics.sparse import Csr

_NO_COLUMN = -1


class Preferences(NamedTuple):
    """What a shop would rather show in a list, where `Constraints` say what it allows."""

    factors: np.ndarray  # float32. What each item's score is multiplied by.
    # items × items. Once item i is listed, item j loses the share `crowding[i, j]` of its score.
    crowding: Csr

    @staticmethod
    def none(items: int) -> "Preferences":
        """Return preferences that change no score, for a catalogue with this many items."""
        return Preferences(factors=np.ones(items, np.float32), crowding=sparse.empty(items, items))

    @property
    def are_set(self) -> bool:
        """Whether the preferences change any score."""
        has_crowding = len(self.crowding.values) > 0
        return has_crowding or bool((self.factors != 1).any())


def scale_scores(scores: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Add (factor − 1) · |score| to each score, so that a factor above 1 lifts a negative score too.

    A factor of 1.5 turns 2 into 3, and −2 into −1.

    The factors are the multipliers that boosts and variety give the scored items.
    """
    return scores * np.where(scores < 0, 2 - factors, factors)


class _Pool(NamedTuple):
    """One list's candidates while the list is chosen. A candidate is a column of the first three arrays."""

    items: np.ndarray  # Item indices, which may have repeats, and gaps of −1.
    scores: np.ndarray
    is_available: np.ndarray  # Whether the candidate may still be chosen.
    column_of_item: np.ndarray  # For each item of the catalogue, its first column or `_NO_COLUMN`.


@allocating_kernel
def select_greedily(
    pools: np.ndarray, scores: np.ndarray, crowding: Csr, constraints: Constraints, chosen: np.ndarray
) -> None:
    """Choose each list from its pool, by taking the best available candidate for one place after another.

    `pools` and `scores` are lists × candidates. `chosen` is lists × places, and is filled with columns of
    `pools`. Each chosen item lowers the `scores` of the items that it crowds, in place.
    """
    categories = constraints.categories
    is_available = np.zeros(pools.shape[1], np.bool_)
    column_of_item = np.full(crowding.width, _NO_COLUMN)
    listed = np.empty(chosen.shape[1], np.int32)
    for row in range(len(pools)):
        pool = _Pool(pools[row], scores[row], is_available, column_of_item)
        # Fill `column_of_item` and `is_available`, which leaves out the pool's gaps of −1 and its repeats.
        _index_candidates(pool)
        for place in range(chosen.shape[1]):
            column = _best_available(pool, constraints.tie_rank)
            if column == _NO_COLUMN:
                break
            item = pool.items[column]
            chosen[row, place] = column
            listed[place] = item
            pool.is_available[column] = False
            _lower_crowded_scores(pool, item, crowding)
            if is_category_full(item, listed[: place + 1], categories, constraints.category_cap):
                _withdraw_category(pool, categories[item], categories)
        # The next pool uses the same array, and clearing it whole would cost a pass over the catalogue.
        for item in pool.items:
            column_of_item[item] = _NO_COLUMN


@kernel
def _index_candidates(pool: _Pool) -> None:
    """Prepare one list's pool for choosing: record each item's first column, and make only those available.

    A pool may have gaps of −1, and an item more than once. `column_of_item` must be all `_NO_COLUMN` before.
    """
    for column, item in enumerate(pool.items):
        is_first = item >= 0 and pool.column_of_item[item] == _NO_COLUMN
        pool.is_available[column] = is_first
        if is_first:
            pool.column_of_item[item] = column


@kernel
def _best_available(pool: _Pool, tie_rank: np.ndarray) -> int:
    """Return the available column with the highest score, or `_NO_COLUMN`. Ties go by the tie rank.

    A column is one candidate in a list's pool. It is available until it is listed or its category is full.
    """
    best = _NO_COLUMN
    for column, item in enumerate(pool.items):
        if not pool.is_available[column]:
            continue
        score = pool.scores[column]
        if best == _NO_COLUMN or score > pool.scores[best]:
            best = column
        elif score == pool.scores[best]:
            wins_tie = tie_rank[item] < tie_rank[pool.items[best]]
            if wins_tie:
                best = column
    return best


@kernel
def _lower_crowded_scores(pool: _Pool, listed_item: int, crowding: Csr) -> None:
    """Lower, in place, the scores of the pool's available candidates that are similar to a listed item.

    Item j loses the share `crowding[listed_item, j]` of its score's size, so a negative score falls too.
    """
    for entry in range(crowding.indptr[listed_item], crowding.indptr[listed_item + 1]):
        column = pool.column_of_item[crowding.indices[entry]]
        if column != _NO_COLUMN and pool.is_available[column]:
            pool.scores[column] -= abs(pool.scores[column]) * crowding.values[entry]


@kernel
def _withdraw_category(pool: _Pool, category: int, categories: np.ndarray) -> None:
    """Make a category's candidates in the pool unavailable, once the list has reached the cap on it."""
    for column in range(len(pool.items)):
        pool.is_available[column] &= categories[pool.items[column]] != category
