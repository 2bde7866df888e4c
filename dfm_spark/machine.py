"""The state of training, for the real-valued start and the codes alike.

Users' factors stay in their blocks. The driver holds those of the items and of the shared features.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dfm_spark.kernels.delegates import Delegate, delegate, delegate_rows, moments
from dfm_spark.kernels.objective import Objective, gram, penalties, towers
from dfm_spark.kernels.queries import Queries
from recs_core.kernels.sparse import Csr
from recs_core.spark.packed import Parts


@dataclass(frozen=True)
class UserBlock:
    seed: int
    queries: Queries
    factors: np.ndarray
    flips: int = 0  # In the last step.

    def towers(self, shared: np.ndarray, objective: Objective) -> np.ndarray:
        return towers(self.factors[self.queries.owners], self.queries.features, shared, objective)


class Factors(NamedTuple):
    items: np.ndarray
    shared: np.ndarray
    intercept: float

    def towers(self, features: Csr, objective: Objective) -> np.ndarray:
        summed = towers(self.items, features, self.shared, objective)
        summed[:, -1] += self.intercept
        return summed


class Layout(NamedTuple):
    """What stays the same throughout training."""

    item_features: Csr
    item_entries: np.ndarray  # How many each has.
    query_shared: np.ndarray  # The shared features of the queries that have entries.
    item_shared: np.ndarray
    entries: int
    queries: int
    typical: float  # The root mean square of W, or the standard deviation of the mapped ratings.
    seed: int

    @property
    def trained_items(self) -> np.ndarray:
        return self.item_entries > 0


class UserTotals(NamedTuple):
    gram: np.ndarray
    moments: np.ndarray
    penalties: float
    flips: int


@dataclass(frozen=True)
class Machine:
    users: Parts[UserBlock]
    factors: Factors
    layout: Layout
    objective: Objective
    totals: UserTotals  # As of the last step on the users.
    loss: float = np.inf  # As of the last step on the items.
    # The share of the loss that the last step on them gained: the queries' shared features, and the items'.
    shared_gains: tuple[float, ...] = (np.inf, np.inf)

    def item_towers(self) -> tuple[np.ndarray, np.ndarray]:
        """With their Gram matrix."""
        items = self.factors.towers(self.layout.item_features, self.objective)
        return items, gram(items[self.layout.trained_items], self.objective)

    def delegate_of(self, factors: np.ndarray) -> Delegate:
        """Of a group that the driver holds."""
        return delegate(moments(factors, self.layout.seed))

    def delegates(self, factors: np.ndarray) -> np.ndarray:
        if not self.objective.binary:
            return no_delegates(factors)
        return delegate_rows(factors, self.layout.seed, self.delegate_of(factors))


def pinned_users(
    users: Parts[UserBlock], shared: np.ndarray, objective: Objective
) -> tuple[Parts[UserBlock], UserTotals]:
    shipped = users.ship(shared)

    def totals(block: UserBlock) -> UserTotals:
        queries = block.towers(shipped.open(), objective)[block.queries.entries.filled]
        codes = block.factors if objective.binary else block.factors[:0]
        costs = penalties(block.factors, objective)
        return UserTotals(gram(queries, objective), moments(codes, block.seed), costs, block.flips)

    users, by_block = users.pin_with("users' factors", totals)
    return users, UserTotals(*map(sum, zip(*by_block.collect(), strict=True)))  # type: ignore[arg-type]


def flips(before: np.ndarray, after: np.ndarray) -> int:
    return int(np.count_nonzero(before[:, :-1] != after[:, :-1]))


def no_delegates(factors: np.ndarray) -> np.ndarray:
    return np.zeros((len(factors), 0), np.float32)
