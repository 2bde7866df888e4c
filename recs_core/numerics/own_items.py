"""How often and how recently each user of a block had each of their items.

A *visit* is a user's events with one time, and visits count back from 0, the user's latest. If a user had
item 7 ten days ago, and items 2 and 7 today:

    item   events   days   visits_back   first_days   first_visits_back
    2      1        0      0             0            0
    7      2        0      0             10           1
"""

from typing import NamedTuple

import numpy as np

from recs_core.numerics.sparse import Csr, csr, entries_of

# What is recorded of a user's events on one item.
FACTS = (
    "events",  # Their number.
    "days",  # The age of the latest event in days,
    "visits_back",  # and in visits.
    "first_days",  # The age of the first event in days,
    "first_visits_back",  # and in visits.
    "habit",  # The number of events, in which those of earlier visits count less.
    "recent_weight",  # The sum of the events' weights, in which those of earlier days count less.
)


class OwnItems(NamedTuple):
    """A sparse matrix of users × items, laid out as a `Csr`, in which each entry has a row of `facts`."""

    indptr: np.ndarray
    items: np.ndarray
    facts: np.ndarray  # float32, entries × `FACTS`
    kinds: np.ndarray  # int32. Bit k of an entry says that it has an event of the ranker's kind number k.

    @staticmethod
    def none(users: int) -> "OwnItems":
        """Return rows for this many users, none of whom has an item.

        A row would have the items that the user has had, each with `FACTS` on how often and how recently.
        """
        return OwnItems(
            indptr=np.zeros(users + 1, np.int64),
            items=np.zeros(0, np.int32),
            facts=np.zeros((0, len(FACTS)), np.float32),
            kinds=np.zeros(0, np.int32),
        )

    def matrix(self, fact: str, width: int) -> Csr:
        """Return one of the `FACTS` as a matrix of users × items, for a catalogue of `width` items.

        A fact says how often or how recently a user had an item, such as "events" or "days".
        """
        return csr(self.indptr, self.items, self.facts[:, FACTS.index(fact)], width)

    def has_kind(self, number: int) -> np.ndarray:
        """Mark the entries with an event of the ranker's kind of this number."""
        return self.kinds & (1 << number) != 0

    def take(self, rows: np.ndarray) -> "OwnItems":
        """Return the users in these rows. Row −1 gives a user without items."""
        indptr, entries = entries_of(self.indptr, rows)
        return OwnItems(indptr, self.items[entries], self.facts[entries], self.kinds[entries])
