"""The operations of `Blocks` on a plain list, so that one task can run a whole fit on a sample.

Each method means what the method of the same name means in blocks.py.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, Generic, TypeVar

import numpy as np

from recs_core.numerics.stacking import stack_in_memory
from recs_core.spark.blocks import Blocks

T = TypeVar("T")
U = TypeVar("U")
V = TypeVar("V")


@dataclass(frozen=True)
class LocalBroadcast(Generic[T]):
    """A value with the interface of a `Broadcast`, within one process."""

    value: T


@dataclass(frozen=True)
class LocalBlocks(Generic[T]):
    """Blocks that one process holds. Unlike `Blocks` they are not lazy: each call computes its result."""

    values: list[T]

    def broadcast(self, value: U) -> LocalBroadcast[U]:
        """Wrap a value so that it is read as `.value`, like a real broadcast. One process sends nothing."""
        return LocalBroadcast(value)

    def block_count(self, size: float, block_size: float) -> int:
        """Return the present number of blocks, whatever the sizes: one process gains nothing from more."""
        return len(self.values)

    def stack(self, pieces: Iterable[np.ndarray]) -> np.ndarray:
        """Join arrays along their first axis, in memory."""
        return stack_in_memory(pieces)

    def map(self, function: Callable[[T], U]) -> "LocalBlocks[U]":
        """Apply a function to each block's value, at once and in this process."""
        return LocalBlocks([function(value) for value in self.values])

    def numbered(self) -> "LocalBlocks[tuple[int, T]]":
        """Turn each value into the pair (block number, value)."""
        return LocalBlocks(list(enumerate(self.values)))

    def shuffle(self, count: int, send: Callable[[T], Iterable[tuple[int, U]]]) -> "LocalBlocks[Iterable[U]]":
        """Make `count` blocks of messages, from the pairs (receiving block, message) that `send` gives."""
        inboxes: list[list[U]] = [[] for _ in range(count)]
        for value in self.values:
            for receiver, message in send(value):
                inboxes[receiver].append(message)
        return LocalBlocks(list(inboxes))

    def cache_messages(self, name: str) -> "LocalBlocks[T]":
        """Return the same blocks, whose messages are in memory already."""
        return self

    def alternating_with(self: "LocalBlocks[Any]", later: Any) -> "LocalBlocks[Iterable[Any]]":
        """Follow each message with its sender's message in `later`. Each sender must have one in both."""
        pairs_by_block = (zip(*inboxes, strict=True) for inboxes in self.zip(later).values)
        return LocalBlocks([list(chain.from_iterable(pairs)) for pairs in pairs_by_block])

    def checkpointed(self) -> "LocalBlocks[T]":
        """Return the same blocks: plain values have no lineage to cut."""
        return self

    def zip(self, *others: Any) -> "LocalBlocks[tuple[Any, ...]]":
        """Join the blocks of the same number, of these and the `others`, into a tuple of their values."""
        other_values = [other.values for other in others]
        return LocalBlocks(list(zip(self.values, *other_values, strict=True)))

    def cache_parts(
        self, name: str, parts: Callable[[T], tuple], part_count: int
    ) -> "list[LocalBlocks[Any]]":
        """Split each value into parts with `parts(value)`, and return blocks for each part.

        The values are in memory already. `name` and `part_count`, the number of parts, are taken only so that
        the same code runs on Spark's `Blocks`.
        """
        parts_by_block = [parts(value) for value in self.values]
        return [LocalBlocks(list(values)) for values in zip(*parts_by_block, strict=True)]

    def uncache(self) -> None:
        """Do nothing: the values are freed with this object."""

    def collect(self, size: float = 0) -> list[T]:
        """Return the blocks' values. `size`, an estimate of their bytes, matters only to Spark's `Blocks`."""
        return self.values

    def iterate(self, size: float = 0) -> Iterator[T]:
        """Yield the blocks' values."""
        return iter(self.values)

    def sum(self: "LocalBlocks[np.ndarray]", shape: tuple[int, ...], itemsize: int = 8) -> np.ndarray:
        """Add up the blocks' arrays. `shape` and `itemsize` matter only to Spark's `Blocks`."""
        return np.sum(self.values, axis=0)


AnyBlocks = Blocks[T] | LocalBlocks[T]
