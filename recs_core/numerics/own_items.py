"""How often and how lately each user of a block had each of their items. A visit is their events of one time.

al had item 7 ten days ago, and items 2 and 7 today   →   items   events   days   visits_back
                                                          2       1        0      0
                                                          7       2        0      0
"""

from typing import NamedTuple

import numpy as np

from recs_core.numerics.sparse import Csr, csr, entries_of

# Of the latest event and of the first, and then sums over the events, which fade by visits and by days.
FACTS = ("events", "days", "visits_back", "first_days", "first_visits_back", "habit", "recent_weight")


class OwnItems(NamedTuple):
    """A sparse matrix of users × items, with a row of `facts` for each entry."""

    indptr: np.ndarray
    items: np.ndarray
    facts: np.ndarray

    @staticmethod
    def none(users: int) -> "OwnItems":
        return OwnItems(
            np.zeros(users + 1, np.int64), np.zeros(0, np.int32), np.zeros((0, len(FACTS)), np.float32)
        )

    def matrix(self, fact: str, width: int) -> Csr:
        return csr(self.indptr, self.items, self.facts[:, FACTS.index(fact)], width)

    def take(self, rows: np.ndarray) -> "OwnItems":
        """Take these users, where −1 is one without items."""
        indptr, entries = entries_of(self.indptr, rows)
        return OwnItems(indptr, self.items[entries], self.facts[entries])
