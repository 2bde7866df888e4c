"""The operations of `Blocks` on a plain list, so that one task can run a whole fit on a sample."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any, Generic, TypeVar

import numpy as np

from recs_core.spark.blocks import Blocks

T = TypeVar("T")
U = TypeVar("U")
V = TypeVar("V")


@dataclass(frozen=True)
class LocalBroadcast(Generic[T]):
    """A value that stands in for a `Broadcast` within one process."""

    value: T


@dataclass(frozen=True)
class LocalBlocks(Generic[T]):
    """Blocks that one process holds, and computes at once."""

    values: list[T]

    def broadcast(self, value: U) -> LocalBroadcast[U]:
        return LocalBroadcast(value)

    def block_count(self, size: float, block_size: float) -> int:
        return len(self.values)

    def map(self, function: Callable[[T], U]) -> "LocalBlocks[U]":
        return LocalBlocks([function(value) for value in self.values])

    def numbered(self) -> "LocalBlocks[tuple[int, T]]":
        return LocalBlocks(list(enumerate(self.values)))

    def shuffle(self, count: int, send: Callable[[T], Iterable[tuple[int, U]]]) -> "LocalBlocks[Iterable[U]]":
        received: list[list[U]] = [[] for _ in range(count)]
        for block, message in chain.from_iterable(map(send, self.values)):
            received[block].append(message)
        return LocalBlocks([*received])

    def shuffle_by_range(
        self, ranges: list[slice], cut: Callable[[T, slice], U], combine: Callable[[slice, Iterable[U]], V]
    ) -> "LocalBlocks[V]":
        return LocalBlocks([combine(part, [cut(value, part) for value in self.values]) for part in ranges])

    def zip(self, *others: Any) -> "LocalBlocks[tuple[Any, ...]]":
        return LocalBlocks(list(zip(self.values, *(other.values for other in others), strict=True)))

    def cache_each(self, name: str, parts: Callable[[T], tuple], count: int) -> "list[LocalBlocks[Any]]":
        return [LocalBlocks(list(part)) for part in zip(*map(parts, self.values), strict=True)]

    def uncache(self) -> None:
        pass

    def collect(self, size: float = 0) -> list[T]:
        return self.values

    def sum(self: "LocalBlocks[np.ndarray]", shape: tuple[int, ...], itemsize: int = 8) -> np.ndarray:
        return np.sum(self.values, axis=0)


AnyBlocks = Blocks[T] | LocalBlocks[T]
