"""Cutting work into consecutive pieces that cost about the same, or that fit in memory."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import TypeVar

import numpy as np

T = TypeVar("T")


def even_ranges(costs: np.ndarray, count: int) -> list[slice]:
    """Cut the positions of `costs` into at most `count` non-empty ranges of about equal total cost."""
    cumulative_costs = np.cumsum(costs, dtype=float)
    total_cost = cumulative_costs[-1]
    costs_at_cuts = total_cost * np.arange(1, count) / count
    cuts = np.searchsorted(cumulative_costs, costs_at_cuts, side="right")
    edges = np.unique([0, *cuts, len(costs)]).tolist()
    return [slice(start, stop) for start, stop in pairwise(edges)]


def chunks(length: int, size: int) -> list[slice]:
    """Cut `range(length)` into ranges of max(`size`, 1) positions. The last range may be shorter."""
    size = max(size, 1)
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def bounded_ranges(costs: np.ndarray, max_cost: float, min_length: int) -> list[slice]:
    """Cut the positions of `costs` into the fewest ranges that each cost at most `max_cost` in total.

    A range may cost more if it has only one position, or no more than `min_length` positions.
    """
    cost_before = np.append(0, np.cumsum(costs, dtype=float))
    min_length = max(min_length, 1)
    ranges = []
    start = 0
    while start < len(costs):
        affordable_stop = int(np.searchsorted(cost_before, cost_before[start] + max_cost, side="right")) - 1
        stop = min(max(affordable_stop, start + min_length), len(costs))
        ranges.append(slice(start, stop))
        start = stop
    return ranges


def batches(values: Iterable[T], size_of: Callable[[T], int], enough: int) -> Iterator[list[T]]:
    """Group consecutive values into lists. A list ends as soon as its values' sizes add up to `enough`."""
    batch = []
    batch_size = 0
    for value in values:
        batch.append(value)
        batch_size += size_of(value)
        if batch_size >= enough:
            yield batch
            batch = []
            batch_size = 0
    if batch:
        yield batch
