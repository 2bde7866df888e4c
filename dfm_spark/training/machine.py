"""The state of training between two steps, for the real-valued model and for the codes alike.

The users' factors stay in the users' blocks. The driver has those of the shared features in memory, and
those of the items on its disk.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from dfm_spark.kernels.delegates import Delegate, best_delegate, code_moments, delegate_rows, no_delegate_rows
from dfm_spark.kernels.factors import Factors
from dfm_spark.kernels.objective import Objective, all_pairs_gram, penalty_term, sum_towers
from dfm_spark.kernels.queries import Queries
from recs_core.numerics.sparse import Csr
from recs_core.spark.local_blocks import AnyBlocks

Side = Literal["queries", "items"]  # The two towers of a score.


@dataclass(frozen=True)
class UserBlock:
    """The queries of a block of users, and the factors of the users' ids once those have been joined."""

    seed: int  # For this block's random draws.
    queries: Queries
    factors: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.float32))  # users × (bits + 1)
    flips: int = 0  # The bits that the last update of the users flipped.

    def query_towers(self, shared: np.ndarray, objective: Objective) -> np.ndarray:
        """Return each query's tower, given the factors of the shared features."""
        return sum_towers(self.factors[self.queries.user_rows], self.queries.features, shared, objective)


class DataSummary(NamedTuple):
    """What the driver knows of the training data. It stays the same throughout training."""

    item_features: Csr  # x, as items × shared features.
    item_entry_counts: np.ndarray
    # These two mark the shared features of the queries that have entries, and of the items that have entries.
    is_query_feature: np.ndarray
    is_item_feature: np.ndarray
    entry_count: int
    query_count: int  # Of the queries that have entries.
    typical_value: float  # The root mean square of W, or the standard deviation of the mapped ratings.
    seed: int

    @property
    def is_trained_item(self) -> np.ndarray:
        """Marks the items that have entries to learn from."""
        return self.item_entry_counts > 0

    @property
    def is_trained_feature(self) -> np.ndarray:
        """Marks the shared features that have entries to learn from."""
        return self.is_query_feature | self.is_item_feature


class UserTotals(NamedTuple):
    """The sums over all users that the other steps need."""

    query_gram: np.ndarray  # The `all_pairs_gram` of the towers of the queries that have entries.
    code_moments: np.ndarray  # What the users' delegate is found from.
    penalty: float  # The `penalty_term` of the users' factors.
    flips: int


class EntriesByItem(NamedTuple):
    """The queries' entries, at the tasks that update the items. They stay the same throughout training."""

    ranges: list[slice]  # Of the items, one for each task.
    messages: Any  # For each range, the cached messages with each block's entries. Local if the queries are.


@dataclass(frozen=True)
class FactorizationMachine:
    """One model, between two steps of its training. A step returns a new machine."""

    queries: AnyBlocks[UserBlock]  # Cached once, without factors.
    entries_by_item: EntriesByItem
    user_factors: Any  # Blocks of arrays, local if `queries` are. Each update of the users caches new ones.
    user_blocks: AnyBlocks[UserBlock]  # The queries joined with the factors.
    factors: Factors
    summary: DataSummary
    objective: Objective
    user_totals: UserTotals  # As of the last update of the users.
    loss: float = np.inf  # As of the last update of the items.
    # For each side, the share of the loss that the last update of its shared features gained.
    shared_gains: Mapping[Side, float] = field(default_factory=lambda: {"queries": np.inf, "items": np.inf})

    def item_towers(self) -> np.ndarray:
        """Return every item's tower under the current factors, as items × (bits + 1)."""
        return self.factors.item_towers(self.summary.item_features, self.objective, self.queries.stack)

    def item_towers_and_gram(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the towers of all items, and a Gram matrix of the towers of the items that have entries.

        That matrix gives a query's Σ ŷ² over all those items, which the ranking loss needs, in one product.
        """
        towers = self.item_towers()
        return towers, all_pairs_gram(towers, self.objective, self.summary.is_trained_item)

    def delegate_of(self, factors: np.ndarray) -> Delegate:
        """Find the delegate of the codes of all items, or of all shared features, from their Gram matrix."""
        return best_delegate(code_moments(factors, self.summary.seed))

    def delegate_rows_of(self, factors: np.ndarray) -> np.ndarray:
        """Given the factors of all items, or of all shared features, return each one's row of their delegate.

        Real-valued factors have no delegate, and get rows of length zero.
        """
        if not self.objective.binary:
            return no_delegate_rows(factors)
        return delegate_rows(factors, self.summary.seed, self.delegate_of(factors), self.queries.stack)


def with_new_users(machine: FactorizationMachine, updated: AnyBlocks[UserBlock]) -> FactorizationMachine:
    """Return the `machine`, the model in training, with the users' factors of the `updated` blocks.

    One Spark job caches those factors, and sums what the other steps need of all users: the Gram matrices of
    the queries' towers and of the users' codes, the factors' penalty, and the bits that flipped.
    """
    objective = machine.objective
    shared = updated.broadcast(machine.factors.shared)

    def factors_and_totals(block: UserBlock) -> tuple[np.ndarray, UserTotals]:
        towers = block.query_towers(shared.value, objective)[block.queries.entries.has_entries]
        # Real-valued factors have no codes, so their moments are zeros.
        codes = block.factors if objective.binary else block.factors[:0]
        totals = UserTotals(
            query_gram=all_pairs_gram(towers, objective),
            code_moments=code_moments(codes, block.seed),
            penalty=penalty_term(block.factors, objective),
            flips=block.flips,
        )
        return block.factors, totals

    # The two parts of each block's pair become `Blocks` of their own.
    user_factors: Any
    user_factors, block_totals = updated.cache_parts("users' factors", factors_and_totals, part_count=2)
    return replace(
        machine,
        user_factors=user_factors,
        user_blocks=machine.queries.zip(user_factors).map(_with_factors),
        user_totals=_add_up(block_totals.collect()),
    )


def with_short_lineage(machine: FactorizationMachine) -> FactorizationMachine:
    """Return the same model in training, whose tasks are not sent the steps of earlier rounds."""
    user_factors: Any = machine.user_factors.checkpointed()
    return replace(machine, user_blocks=machine.queries.zip(user_factors).map(_with_factors))


def _with_factors(pair: tuple[Any, ...]) -> UserBlock:
    """Give a block of users the factors that were zipped with it."""
    block, factors = pair
    return replace(block, factors=factors)


def _add_up(block_totals: list[UserTotals]) -> UserTotals:
    """Sum the blocks' Gram matrices, penalties and counts of flipped bits into those of all users."""
    sums: list[Any] = [sum(values) for values in zip(*block_totals, strict=True)]
    return UserTotals(*sums)
