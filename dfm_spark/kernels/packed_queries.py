"""Queries as they are shuffled to the tasks that update the items, in about a quarter of their bytes.

A query goes to every range of items that it touches, so on a large log its tower is most of the shuffle.
The tower's vector is sent as whole multiples of its own *unit*:

    vector [0.5, −0.1, 0.3]   →   unit 0.5 / 127, steps [127, −25, 76]
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dfm_spark.kernels.items import QueryBatch
from recs_core.numerics import sparse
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


class PackedBatch(NamedTuple):
    """One block's message to a range of items: a `QueryBatch` in the smallest types that hold it."""

    entry_counts: np.ndarray  # By query.
    items: np.ndarray
    values: np.ndarray
    item_count: int
    towers: RoundedTowers

    @staticmethod
    def for_items(queries: tuple[Csr, RoundedTowers], items: slice) -> "PackedBatch":
        """Pack the queries that have entries among these items, which are then numbered from zero."""
        all_entries, towers = queries
        entries = all_entries.between(items)
        rows = np.flatnonzero(entries.has_entries)
        return PackedBatch(
            entry_counts=_in_smallest_type(np.diff(entries.indptr)[rows]),
            items=_in_smallest_type(entries.indices),
            values=entries.values,
            item_count=entries.width,
            towers=towers.take(rows),
        )

    def unpacked(self) -> QueryBatch:
        entries = sparse.csr(sparse.offsets(self.entry_counts), self.items, self.values, self.item_count)
        return QueryBatch(entries, self.towers.as_floats())


@dataclass(frozen=True)
class UnpackedBatches:
    """A task's messages, which are unpacked one at a time. It can be iterated many times."""

    received: Iterable[PackedBatch]

    def __iter__(self) -> Iterator[QueryBatch]:
        return (batch.unpacked() for batch in self.received)


def _in_smallest_type(numbers: np.ndarray) -> np.ndarray:
    return numbers.astype(np.min_scalar_type(numbers.max(initial=0)))
