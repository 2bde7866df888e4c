"""Queries as they reach the tasks that update the items.

A query goes to every range of items that it touches. Its entries go once, and its tower in every round.
The tower's vector is sent as whole multiples of its own *unit*, in a quarter of the bytes:

    vector [0.5, −0.1, 0.3]   →   unit 0.5 / 127, steps [127, −25, 76]
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dfm_spark.kernels.items import QueryBatch
from recs_core.numerics.sparse import Csr


class RoundedTowers(NamedTuple):
    """Some queries' towers, with a row for each in every array."""

    steps: np.ndarray  # queries × bits, of integers.
    units: np.ndarray
    biases: np.ndarray

    @staticmethod
    def of(towers: np.ndarray, step_type: type[np.signedinteger]) -> "RoundedTowers":
        """Round each vector so that its largest number is the largest `step_type`. A code loses nothing."""
        vectors = towers[:, :-1]
        units = np.abs(vectors).max(axis=1) / np.float32(np.iinfo(step_type).max)
        steps = vectors / np.maximum(units, np.finfo(np.float32).tiny)[:, None]
        return RoundedTowers(np.rint(steps).astype(step_type), units, towers[:, -1].copy())

    def take(self, rows: np.ndarray) -> "RoundedTowers":
        return RoundedTowers(self.steps[rows], self.units[rows], self.biases[rows])

    def as_floats(self) -> np.ndarray:
        towers = np.empty((len(self.steps), self.steps.shape[1] + 1), np.float32)
        np.multiply(self.steps, self.units[:, None], out=towers[:, :-1])
        towers[:, -1] = self.biases
        return towers


def entries_in_range(entries: Csr, items: slice) -> Csr:
    """Return a block's entries among these items, for the queries that have any. Items count from zero."""
    in_range = entries.between(items)
    return in_range.take(in_range.has_entries)


def towers_for_range(entries: Csr, towers: RoundedTowers, items: slice) -> RoundedTowers:
    """Return the towers of the queries that `entries_in_range` keeps."""
    return towers.take(entries.between(items).has_entries)


@dataclass(frozen=True)
class ReceivedQueries:
    """A task's queries, which are read one block at a time. It can be iterated many times."""

    messages: Iterable[Any]  # Each block's `entries_in_range`, followed by its `towers_for_range`.

    def __iter__(self) -> Iterator[QueryBatch]:
        messages = iter(self.messages)
        for entries in messages:
            yield QueryBatch(entries, next(messages).as_floats())
