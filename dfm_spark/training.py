"""The steps of training. The same ones fit the real-valued start and the codes.

Users' factors stay in their blocks. The driver holds those of the items and of the shared features.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dfm_spark.kernels.delegates import Delegate, delegate, delegate_rows, moments
from dfm_spark.kernels.descent import update_ids
from dfm_spark.kernels.objective import Objective, gram, loss, penalties, predictions, towers
from dfm_spark.kernels.queries import Audience, Queries
from dfm_spark.kernels.shared import proposals, quadratic_terms
from recs_core.kernels import sparse
from recs_core.kernels.sparse import Csr
from recs_core.spark.packed import Parts


@dataclass(frozen=True)
class UserBlock:
    seed: int
    queries: Queries
    factors: np.ndarray
    real: np.ndarray | None = None  # Once `factors` are codes.
    audience: Audience | None = None  # Carried along for serving.
    flips: int = 0  # In the last step.

    @property
    def users(self) -> pa.Array:
        assert self.audience is not None
        return self.audience.users

    def towers(self, shared: np.ndarray, objective: Objective) -> np.ndarray:
        return towers(self.factors[self.queries.owners], self.queries.features, shared, objective)


class Factors(NamedTuple):
    items: np.ndarray
    shared: np.ndarray
    intercept: float

    def towers(self, features: Csr, objective: Objective, items: slice = slice(None)) -> np.ndarray:
        summed = towers(self.items[items], features.take(items), self.shared, objective)
        summed[:, -1] += self.intercept
        return summed


class Layout(NamedTuple):
    """What stays the same throughout training."""

    item_features: Csr
    item_ranges: list[slice]
    trained_items: np.ndarray  # Those with entries.
    query_shared: np.ndarray  # The shared features of the queries that have entries.
    item_shared: np.ndarray
    entries: int
    queries: int
    typical: float  # The root mean square of W, or the standard deviation of the mapped ratings.
    seed: int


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

    def item_towers(self) -> tuple[np.ndarray, np.ndarray]:
        """With their Gram matrix."""
        items = self.factors.towers(self.layout.item_features, self.objective)
        return items, gram(items[self.layout.trained_items], self.objective)

    def delegate_of(self, factors: np.ndarray) -> Delegate:
        """Of a group that the driver holds."""
        return delegate(moments(factors, self.layout.seed))

    def delegates(self, factors: np.ndarray) -> np.ndarray:
        if not self.objective.binary:
            return _no_delegates(factors)
        return delegate_rows(factors, self.layout.seed, self.delegate_of(factors))


def user_totals(users: Parts[UserBlock], shared: np.ndarray, objective: Objective) -> UserTotals:
    shipped = users.ship(shared)

    def totals(block: UserBlock) -> UserTotals:
        queries = block.towers(shipped.open(), objective)[block.queries.entries.filled]
        codes = block.factors if objective.binary else block.factors[:0]
        costs = penalties(block.factors, objective)
        return UserTotals(gram(queries, objective), moments(codes, block.seed), costs, block.flips)

    return UserTotals(*map(sum, zip(*users.map(totals).collect(), strict=True)))  # type: ignore[arg-type]


def update_users(machine: Machine) -> Machine:
    """B and w of the users, each in their own block."""
    objective, of_users = machine.objective, delegate(machine.totals.moments)
    shipped = machine.users.ship((machine.factors.shared, *machine.item_towers()))

    def update(block: UserBlock) -> UserBlock:
        shared, items, item_gram = shipped.open()
        factors, (starts, _, entries), own = (
            block.factors.copy(),
            block.queries,
            block.towers(shared, objective),
        )
        pull = delegate_rows(factors, block.seed, of_users) if objective.binary else _no_delegates(factors)
        weighted = not objective.ranking  # A user's weight would not change their ranking.
        update_ids(factors, starts, entries, own, items, item_gram, pull, weighted, objective)
        return replace(block, factors=factors, flips=flips(block.factors, factors))

    users = machine.users.map(update).pin("users' factors")
    totals = user_totals(users, machine.factors.shared, objective)
    machine.users.release()
    return replace(machine, users=users, totals=totals)


def update_items(machine: Machine) -> Machine:
    """B and w of the items, and w0. A query's tower goes once to each block of items that it touches."""
    objective, ranges, query_gram = machine.objective, machine.layout.item_ranges, machine.totals.gram
    factors = machine.factors
    shipped = machine.users.ship((factors, machine.layout.item_features, machine.delegates(factors.items)))

    def to_item_blocks(block: UserBlock) -> Iterator[tuple[int, tuple[Csr, np.ndarray]]]:
        queries, by_item = (
            block.towers(shipped.open()[0].shared, objective),
            block.queries.entries.transposed(),
        )
        for part, items in enumerate(ranges):
            entries = by_item.take(items).transposed()
            yield part, (entries.take(entries.filled), queries[entries.filled])

    def update(received: tuple[int, list[tuple[Csr, np.ndarray]]]) -> tuple[np.ndarray, float, float]:
        (factors, features, delegates), items = shipped.open(), ranges[received[0]]
        entries = sparse.stack(message[0] for message in received[1]).transposed()
        queries = np.concatenate([message[1] for message in received[1]])
        factors = Factors(factors.items[items].copy(), factors.shared, factors.intercept)
        features, starts = features.take(items), np.arange(entries.height + 1)
        own, pull = factors.towers(features, objective), delegates[items]
        update_ids(factors.items, starts, entries, own, queries, query_gram, pull, True, objective)
        own = factors.towers(features, objective)
        excess = (
            0
            if objective.ranking
            else (predictions(entries, own, queries, objective.scale) - entries.values).sum()
        )
        return factors.items, loss(entries, own, queries, query_gram, objective), excess

    updated = machine.users.route(len(ranges), to_item_blocks).numbered().map(update)
    items, losses, excesses = zip(*updated.collect(factors.items.nbytes), strict=True)
    shift = sum(excesses) / max(machine.layout.entries, 1)
    factors = Factors(np.concatenate(items), factors.shared, factors.intercept - shift)
    return replace(machine, factors=factors, loss=sum(losses) - machine.layout.entries * shift**2)


def update_shared(machine: Machine, of_items: bool) -> Machine:
    """B and w of one tower's shared features."""
    objective, current = machine.objective, machine.factors.shared
    movable = machine.layout.item_shared if of_items else machine.layout.query_shared
    if not movable.any():
        return machine
    items, item_gram = machine.item_towers()
    trained, features = machine.layout.trained_items, machine.layout.item_features
    shipped = machine.users.ship((current, items, item_gram, trained, features))

    def terms(block: UserBlock) -> np.ndarray:
        shared, items, item_gram, trained, features = shipped.open()
        queries, entries = block.towers(shared, objective), block.queries.entries
        if not of_items:
            features = block.queries.features.scaled(entries.filled, np.ones(len(shared)))
            return quadratic_terms(entries, features, queries, items, item_gram, shared, objective)
        features, query_gram = (
            features.scaled(trained, np.ones(len(shared))),
            gram(queries[entries.filled], objective),
        )
        return quadratic_terms(entries.transposed(), features, items, queries, query_gram, shared, objective)

    summed = machine.users.map(terms).sum((len(current), 2, current.shape[1]), current.itemsize)
    other_gram, delegates = machine.totals.gram if of_items else item_gram, machine.delegates(current)
    weighted = of_items or not objective.ranking
    candidates = [current, *proposals(current, summed, movable, other_gram, delegates, weighted, objective)]
    costs = _losses(machine, candidates, of_items) + [
        penalties(shared, objective)
        - 2 * objective.balance * np.sum(shared[:, : delegates.shape[1]] * delegates, dtype=float)
        for shared in candidates
    ]
    return replace(machine, factors=machine.factors._replace(shared=candidates[costs.argmin()]))


def _losses(machine: Machine, candidates: list[np.ndarray], of_items: bool) -> np.ndarray:
    """The loss under each candidate for one tower's shared factors."""
    objective = machine.objective
    shipped = machine.users.ship((candidates, machine.factors, machine.layout, machine.item_towers()))

    def losses(block: UserBlock) -> np.ndarray:
        candidates, factors, layout, (items, item_gram) = shipped.open()
        queries, found = block.towers(factors.shared, objective), []
        for shared in candidates:
            if of_items:
                items = factors._replace(shared=shared).towers(layout.item_features, objective)
                item_gram = gram(items[layout.trained_items], objective)
            else:
                queries = block.towers(shared, objective)
            found.append(loss(block.queries.entries, queries, items, item_gram, objective))
        return np.array(found)

    return machine.users.map(losses).sum((len(candidates),))


def flips(before: np.ndarray, after: np.ndarray) -> int:
    return int(np.count_nonzero(before[:, :-1] != after[:, :-1]))


def _no_delegates(factors: np.ndarray) -> np.ndarray:
    return np.zeros((len(factors), 0), np.float32)
