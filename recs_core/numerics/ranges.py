"""Cutting work into pieces that are even, or that fit in memory."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np

T = TypeVar("T")


def even_ranges(costs: np.ndarray, count: int) -> list[slice]:
    """Cut the work into at most `count` consecutive, non-empty ranges of about equal cost."""
    spent = np.cumsum(costs, dtype=float)
    cuts = np.searchsorted(spent, spent[-1] * np.arange(1, count) / count, side="right")
    edges = np.unique([0, *cuts, len(costs)]).tolist()
    return list(map(slice, edges[:-1], edges[1:]))


def chunks(length: int, size: int) -> list[slice]:
    size = max(size, 1)
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def bounded_ranges(costs: np.ndarray, most_cost: float, short: int) -> list[slice]:
    """Find the fewest consecutive ranges that each cost at most `most_cost` or are no longer than `short`."""
    spent, edges = np.append(0, np.cumsum(costs, dtype=float)), [0]
    while (start := edges[-1]) < len(costs):
        affordable = int(np.searchsorted(spent, spent[start] + most_cost, side="right")) - 1
        edges.append(min(max(affordable, start + short, start + 1), len(costs)))
    return list(map(slice, edges[:-1], edges[1:]))


def batches(values: Iterable[T], size_of: Callable[[T], int], enough: int) -> Iterator[list[T]]:
    """Group consecutive values. A batch ends as soon as their sizes are `enough`."""
    batch, size = [], 0
    for value in values:
        batch.append(value)
        if (size := size + size_of(value)) >= enough:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
