"""A scorer's handle on its large arrays, which on Spark are a broadcast, and elsewhere are simply held."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

T_co = TypeVar("T_co", covariant=True)


class Shared(Protocol[T_co]):
    """A handle on a read-only value."""

    @property
    def value(self) -> T_co: ...


@dataclass(frozen=True)
class Held(Generic[T_co]):
    """A value that only this process uses."""

    value: T_co


Share = Callable[[Any], Shared[Any]]  # Makes a handle: `Backend.broadcast`, or `Held`.
