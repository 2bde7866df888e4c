"""Choosing a list from a pool of candidates, by more than their scores."""

from typing import NamedTuple

import numpy as np

from recs_core.numerics.compiled import allocating_kernel
from recs_core.numerics.constraints import Constraints
from recs_core.numerics.sparse import Csr, empty


class Preferences(NamedTuple):
    """What a shop wants of a list, where `Constraints` say what it allows."""

    factors: np.ndarray  # float32. What each item's score is multiplied by.
    crowding: Csr  # items × items. Once a row's item is listed, the others lose these shares of their scores.

    @staticmethod
    def none(items: int) -> "Preferences":
        return Preferences(np.ones(items, np.float32), empty(items, items))

    @property
    def are_set(self) -> bool:
        return bool(len(self.crowding.values) or (self.factors != 1).any())


def scale_scores(scores: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Multiply the scores. A negative one moves as far, and in the same direction, as its opposite would."""
    return scores * np.where(scores < 0, 2 - factors, factors)


@allocating_kernel
def select_greedily(
    pools: np.ndarray, scores: np.ndarray, crowding: Csr, constraints: Constraints, chosen: np.ndarray
) -> None:
    """Fill each row of `chosen` with columns of its pool, one by one. Each listed item lowers `scores`."""
    categories, tie_rank = constraints.categories, constraints.tie_rank
    columns, is_open = np.full(crowding.width, -1), np.zeros(pools.shape[1], np.bool_)
    for row, pool in enumerate(pools):
        own = scores[row]
        for column, item in enumerate(pool):
            is_open[column] = item >= 0 and columns[item] < 0
            if is_open[column]:
                columns[item] = column
        for place in range(chosen.shape[1]):
            best = -1
            for column, item in enumerate(pool):
                if is_open[column] and (
                    best < 0
                    or own[column] > own[best]
                    or (own[column] == own[best] and tie_rank[item] < tie_rank[pool[best]])
                ):
                    best = column
            if best < 0:
                break
            chosen[row, place], is_open[best], item = best, False, pool[best]
            for edge in range(crowding.indptr[item], crowding.indptr[item + 1]):
                column = columns[crowding.indices[edge]]
                if column >= 0 and is_open[column]:
                    own[column] -= abs(own[column]) * crowding.values[edge]
            if constraints.category_cap and categories[item] >= 0:
                alike = 0
                for column in chosen[row, : place + 1]:
                    alike += categories[pool[column]] == categories[item]
                for column in range(len(pool) if alike == constraints.category_cap else 0):
                    is_open[column] &= categories[pool[column]] != categories[item]
        for item in pool:
            columns[item] = -1
