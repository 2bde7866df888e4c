"""The one top-k routine: every list and every cut of a graph goes through it."""

from typing import NamedTuple

import numpy as np

from recs_core.kernels.compiled import kernel
from recs_core.kernels.sparse import Csr

_STRIDE = 64


class Candidates(NamedTuple):
    allowed: np.ndarray  # bool. A mask, since a sentinel score would let items in when few are left.
    tie_rank: np.ndarray  # int32. Of two equal scores, the smaller rank wins.


def by_priority(allowed: np.ndarray, priority: np.ndarray) -> Candidates:
    """Candidates whose ties fall to the higher priority, then to the smaller index."""
    tie_rank = np.empty(len(priority), np.int32)
    tie_rank[np.argsort(-priority, kind="stable")] = np.arange(len(priority))
    return Candidates(allowed, tie_rank)


def top(scores: np.ndarray, candidates: Candidates, count: int) -> np.ndarray:
    best = np.empty(count, np.int32)
    return best[: select_top(np.require(scores, np.float32, ["C", "W"]), candidates, best)]


@kernel
def select_top(scores: np.ndarray, candidates: Candidates, best: np.ndarray) -> int:
    """Fill `best` with the allowed indices of the highest scores, best first. Returns how many there are."""
    keys = new_heap(len(best))
    bar = np.float32(-np.inf)
    for start in range(0, len(scores), _STRIDE):
        stretch = scores[start : start + _STRIDE]
        if reaches(stretch, bar):
            for index in range(start, start + len(stretch)):
                if scores[index] >= bar and candidates.allowed[index]:
                    offer(keys, best, scores[index], candidates.tie_rank[index], index)
                    if is_full(keys):
                        bar = scores[best[0]]
    return drain(keys, best)


@kernel
def reaches(scores: np.ndarray, bar: np.float32) -> bool:
    """Counting compiles to vector instructions, and most stretches of scores hold no contender."""
    contenders = np.int32(0)
    for place in range(len(scores)):
        contenders = np.int32(contenders + np.int32(scores[place] >= bar))
    return bool(contenders)


@kernel
def select_top_unseen(scores: np.ndarray, candidates: Candidates, seen: np.ndarray, best: np.ndarray) -> int:
    """As `select_top`, less the `seen` indices. The mask is borrowed and put back, so it must be private."""
    were_allowed = candidates.allowed[seen]
    for index in seen:
        candidates.allowed[index] = False
    count = select_top(scores, candidates, best)
    for place in range(len(seen)):
        candidates.allowed[seen[place]] = were_allowed[place]
    return count


@kernel
def select_rows(scores: np.ndarray, candidates: Candidates, seen: Csr, best: np.ndarray) -> None:
    """`select_top_unseen` for each row."""
    private = Candidates(candidates.allowed.copy(), candidates.tie_rank)
    for row in range(len(scores)):
        select_top_unseen(
            scores[row], private, seen.columns[seen.starts[row] : seen.starts[row + 1]], best[row]
        )


# A min-heap of the best so far. A key holds a score's bits above its tie rank, so one comparison orders both.
_VACANT = np.iinfo(np.int64).min


@kernel
def new_heap(size: int) -> np.ndarray:
    return np.full(size, _VACANT, np.int64)


@kernel
def is_full(keys: np.ndarray) -> bool:
    return keys[0] != _VACANT


@kernel
def worst_score(keys: np.ndarray) -> np.float32:
    """Of a full heap."""
    bits = (keys[0] + 0xFFFFFFFF) >> 32
    magnitude = np.int32(abs(bits)).view(np.float32)
    return magnitude if bits >= 0 else -magnitude


@kernel
def offer(
    keys: np.ndarray, indices: np.ndarray, score: float | np.float32, tie_rank: int, index: int
) -> None:
    bits = np.int64(np.float32(score).view(np.int32))
    key = ((bits if bits >= 0 else -(bits & 0x7FFFFFFF)) << 32) - tie_rank
    if key > keys[0]:
        _replace_worst(keys, indices, len(keys), key, index)


@kernel
def drain(keys: np.ndarray, indices: np.ndarray) -> int:
    """Sort the heap's indices, best first. Returns how many places were filled."""
    for size in range(len(keys) - 1, 0, -1):
        key, index = keys[size], indices[size]
        keys[size], indices[size] = keys[0], indices[0]
        _replace_worst(keys, indices, size, key, index)
    filled = 0
    for key in keys:
        filled += key != _VACANT
    indices[filled:] = -1
    return filled


@kernel
def _replace_worst(keys: np.ndarray, indices: np.ndarray, size: int, key: np.int64, index: int) -> None:
    place, child = 0, 1
    while child < size:
        if child + 1 < size:
            child += keys[child + 1] < keys[child]
        if keys[child] >= key:
            break
        keys[place], indices[place] = keys[child], indices[child]
        place, child = child, 2 * child + 1
    keys[place], indices[place] = key, index
