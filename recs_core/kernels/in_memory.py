"""The operations of `Packed` on a plain list, so that one task can run a whole fit on a sample."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class Held(Generic[T]):
    value: T

    def open(self) -> T:
        return self.value


@dataclass(frozen=True)
class InMemory(Generic[T]):
    values: list[T]

    @property
    def parts(self) -> int:
        return len(self.values)

    def ship(self, value: U) -> Held[U]:
        return Held(value)

    def part_count(self, size: float, part_size: float) -> int:
        return self.parts

    def map(self, function: Callable[[T], U]) -> "InMemory[U]":
        return InMemory([function(value) for value in self.values])

    def numbered(self) -> "InMemory[tuple[int, T]]":
        return InMemory(list(enumerate(self.values)))

    def route(self, parts: int, send: Callable[[T], Iterable[tuple[int, U]]]) -> "InMemory[Iterable[U]]":
        received: list[list[U]] = [[] for _ in range(parts)]
        for value in self.values:
            for part, message in send(value):
                received[part].append(message)
        return InMemory([*received])

    def pin_with(self, name: str, summary: Callable[[T], U]) -> "tuple[InMemory[T], InMemory[U]]":
        return self, self.map(summary)

    def release(self) -> None:
        pass

    def collect(self, size: float = 0) -> list[T]:
        return self.values

    def sum(self: "InMemory[np.ndarray]", shape: tuple[int, ...], itemsize: int = 8) -> np.ndarray:
        return np.sum(self.values, axis=0)
