"""The state of training, for the real-valued start and the codes alike.

Users' factors stay in their blocks. The driver holds those of the items and of the shared features.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from dfm_spark.kernels.delegates import Delegate, delegate, delegate_rows, moments
from dfm_spark.kernels.objective import Objective, gram, penalties, towers
from dfm_spark.kernels.queries import Queries
from recs_core.numerics.sparse import Csr
from recs_core.spark.local_blocks import AnyBlocks


@dataclass(frozen=True)
class UserBlock:
    """Some users' queries, and their own factors once those have been joined to them."""

    seed: int
    queries: Queries
    factors: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    flips: int = 0  # In the last step.

    def towers(self, shared: np.ndarray, objective: Objective) -> np.ndarray:
        return towers(self.factors[self.queries.owners], self.queries.features, shared, objective)


class Factors(NamedTuple):
    """The factors that the driver holds: a row per item, a row per shared feature, and w0."""

    items: np.ndarray
    shared: np.ndarray
    intercept: float

    def towers(self, features: Csr, objective: Objective) -> np.ndarray:
        summed = towers(self.items, features, self.shared, objective)
        # NumPy rounds a plain float, as read from a manifest, before the sum, and its own float after it.
        summed[:, -1] += np.float64(self.intercept)
        return summed


class Parameters(NamedTuple):
    """What training leaves on the driver, of the codes or of the real-valued model."""

    objective: Objective
    factors: Factors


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
    """The sums over all users that the other steps need."""

    gram: np.ndarray
    moments: np.ndarray
    penalties: float
    flips: int


@dataclass(frozen=True)
class FactorizationMachine:
    """One model, between two steps of its training."""

    queries: AnyBlocks[UserBlock]  # Cached once, without factors.
    user_factors: Any  # Blocks that are cached anew by each step on the users.
    users: AnyBlocks[UserBlock]  # Both together.
    factors: Factors
    layout: Layout
    objective: Objective
    totals: UserTotals  # As of the last step on the users.
    loss: float = np.inf  # As of the last step on the items.
    # The share of the loss that the last step on them gained: the queries' shared features, and the items'.
    shared_gains: tuple[float, ...] = (np.inf, np.inf)

    def item_towers(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the items' towers, and their Gram matrix."""
        items = self.factors.towers(self.layout.item_features, self.objective)
        return items, gram(items[self.layout.trained_items], self.objective)

    def delegate_of(self, factors: np.ndarray) -> Delegate:
        """Find the delegate of a group that the driver holds."""
        return delegate(moments(factors, self.layout.seed))

    def delegates(self, factors: np.ndarray) -> np.ndarray:
        if not self.objective.binary:
            return no_delegates(factors)
        return delegate_rows(factors, self.layout.seed, self.delegate_of(factors))


def with_new_users(machine: FactorizationMachine, updated: AnyBlocks[UserBlock]) -> FactorizationMachine:
    """Cache the users' new factors, and sum what the other steps need of them."""
    objective, shared = machine.objective, updated.broadcast(machine.factors.shared)

    def with_totals(block: UserBlock) -> tuple[np.ndarray, UserTotals]:
        queries = block.towers(shared.value, objective)[block.queries.entries.filled]
        codes = block.factors if objective.binary else block.factors[:0]
        costs = penalties(block.factors, objective)
        return block.factors, UserTotals(
            gram(queries, objective), moments(codes, block.seed), costs, block.flips
        )

    factors: Any
    factors, by_block = updated.cache_each("users' factors", with_totals, 2)
    totals = UserTotals(*map(sum, zip(*by_block.collect(), strict=True)))  # type: ignore[arg-type]
    users = machine.queries.zip(factors).map(lambda both: replace(both[0], factors=both[1]))
    return replace(machine, user_factors=factors, users=users, totals=totals)


def flips(before: np.ndarray, after: np.ndarray) -> int:
    return int(np.count_nonzero(before[:, :-1] != after[:, :-1]))


def no_delegates(factors: np.ndarray) -> np.ndarray:
    return np.zeros((len(factors), 0), np.float32)
