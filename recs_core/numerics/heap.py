"""The one top-k routine, a min-heap of the best so far. Every list and every cut of a graph goes through it.

A key holds a score's bits above its tie rank, so one comparison orders both.
"""

import numpy as np

from recs_core.numerics.compiled import allocating_kernel, kernel

_VACANT = np.iinfo(np.int64).min


@allocating_kernel
def new_heap(size: int) -> np.ndarray:
    return np.full(size, _VACANT, np.int64)


@kernel
def key_of(score: float | np.float32, tie_rank: int) -> np.int64:
    """Make the key of a score, such that of two equal scores the smaller rank wins."""
    bits = np.int64(np.float32(score).view(np.int32))
    return ((bits if bits >= 0 else -(bits & 0x7FFFFFFF)) << 32) - tie_rank


@kernel
def is_taken(key: np.int64) -> bool:
    return bool(key != _VACANT)


@kernel
def bar_of(keys: np.ndarray) -> np.float32:
    """Return the score that it takes to enter the heap."""
    if not is_taken(keys[0]):
        return np.float32(-np.inf)
    bits = (keys[0] + 0xFFFFFFFF) >> 32
    magnitude = np.int32(abs(bits)).view(np.float32)
    return magnitude if bits >= 0 else -magnitude


@kernel
def reaches(scores: np.ndarray, bar: np.float32) -> bool:
    """Say whether any score reaches the bar. Counting compiles to vector instructions, and most find none."""
    contenders = np.int32(0)
    for place in range(len(scores)):
        contenders = np.int32(contenders + np.int32(scores[place] >= bar))
    return bool(contenders)


@kernel
def loses_tie(bound: float | np.float32, tie_rank: int, keys: np.ndarray) -> bool:
    """Say whether a bound of zero, which has no rounding in it, loses its tie. Whole catalogues tie there."""
    return bool(bound == 0 and key_of(bound, tie_rank) < keys[0])


@kernel
def offer(
    keys: np.ndarray, indices: np.ndarray, score: float | np.float32, tie_rank: int, index: int
) -> None:
    key = key_of(score, tie_rank)
    if key > keys[0]:
        displace(keys, indices, len(keys), 0, key, index)


@kernel
def drain(keys: np.ndarray, indices: np.ndarray) -> int:
    """Sort the heap's indices, best first. Returns how many places were filled."""
    for size in range(len(keys) - 1, 0, -1):
        key, index = keys[size], indices[size]
        keys[size], indices[size] = keys[0], indices[0]
        displace(keys, indices, size, 0, key, index)
    filled = 0
    for key in keys:
        filled += is_taken(key)
    indices[filled:] = -1
    return filled


@kernel
def displace(keys: np.ndarray, indices: np.ndarray, size: int, place: int, key: np.int64, index: int) -> None:
    """Replace the entry at `place` by one with a larger key."""
    child = 2 * place + 1
    while child < size:
        if child + 1 < size:
            child += keys[child + 1] < keys[child]
        if keys[child] >= key:
            break
        keys[place], indices[place] = keys[child], indices[child]
        place, child = child, 2 * child + 1
    keys[place], indices[place] = key, index
