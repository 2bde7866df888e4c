"""The top-k routine of every list: a min-heap of the best entries so far. cutting.py cuts a graph's rows.

A heap is two equally long arrays. `keys` orders the entries, and `indices` says which item or column each
entry stands for. The worst entry is at position 0, and the children of position p are at 2p + 1 and 2p + 2.
A new heap is full of vacant entries, which lose to any score.

A key is an int64 that holds a score's bits above its tie rank, so one comparison orders by both.
"""

import numpy as np

from recs_core.numerics.compiled import allocating_kernel, kernel

_VACANT = np.iinfo(np.int64).min
_MAGNITUDE_MASK = 0x7FFFFFFF  # All bits of a float32 but its sign.
_TIE_RANK_BITS = 32
_MAX_TIE_RANK = (1 << _TIE_RANK_BITS) - 1


@allocating_kernel
def new_heap(size: int) -> np.ndarray:
    """Return the keys of an empty heap that keeps the best `size` entries.

    A key is an integer that orders entries by score. Each starts vacant, a value that loses to any score.
    """
    return np.full(size, _VACANT, np.int64)


@kernel
def key_of(score: float | np.float32, tie_rank: int) -> np.int64:
    """Return a key that grows with the score. Of equal scores, the smaller tie rank has the larger key.

    The score's bits go in the upper half of an int64 and the tie rank is subtracted, so that a heap orders
    its entries by both with one comparison.
    """
    bits = np.int64(np.float32(score).view(np.int32))
    # A float's bits grow with its magnitude, so a negative score needs them negated to sort as an integer.
    ordered_bits = bits if bits >= 0 else -(bits & _MAGNITUDE_MASK)
    return (ordered_bits << _TIE_RANK_BITS) - tie_rank


@kernel
def is_vacant(key: np.int64) -> bool:
    """Say whether a heap slot with this key is still empty, with the initial key that loses to any score."""
    return bool(key == _VACANT)


@kernel
def threshold_of(keys: np.ndarray) -> np.float32:
    """Return the heap's threshold: the score of its worst entry, or −∞ while an entry is vacant."""
    # A min-heap has its worst entry first. A key is (the score's bits << 32) − the tie rank.
    worst_key = keys[0]
    if is_vacant(worst_key):
        return np.float32(-np.inf)
    # Undo `key_of`. It subtracted the tie rank, so the shift has to round up.
    ordered_bits = (worst_key + _MAX_TIE_RANK) >> _TIE_RANK_BITS
    magnitude = np.int32(abs(ordered_bits)).view(np.float32)
    return magnitude if ordered_bits >= 0 else -magnitude


@kernel
def any_reaches(scores: np.ndarray, threshold: np.float32) -> bool:
    """Say whether any score is at least `threshold`, a heap's threshold."""
    # Most calls find no such score, so an early exit would not pay. A count compiles to vector instructions.
    count = np.int32(0)
    for position in range(len(scores)):
        count = np.int32(count + np.int32(scores[position] >= threshold))
    return bool(count)


@kernel
def loses_tie(bound: float | np.float32, tie_rank: int, keys: np.ndarray) -> bool:
    """Say whether an upper bound on a score is zero, and a zero with this tie rank cannot enter the heap.

    Whole catalogues can tie at zero, and a search would visit them all if it compared scores alone. Only a
    bound of zero can be trusted in a tie, since any other has rounding in it.

    `keys[0]` is the key of the heap's worst entry, which orders by score and then by tie rank.
    """
    return bool(bound == 0 and key_of(bound, tie_rank) < keys[0])


@kernel
def sort_heap(keys: np.ndarray, indices: np.ndarray) -> int:
    """Sort the heap in place, best first, and return the number of its entries. Vacant indices become −1.

    `indices` has the heap's items or columns, and `keys` their order. A vacant slot was never filled.
    """
    # Heapsort: the worst entry moves to the end of the heap, which then shrinks by one.
    for last in range(len(keys) - 1, 0, -1):
        last_key = keys[last]
        last_index = indices[last]
        keys[last] = keys[0]
        indices[last] = indices[0]
        # Put the entry that was last at the root, position 0, and sift it down the first `last` entries.
        replace_entry(keys, indices, last, 0, last_key, last_index)
    entry_count = 0
    for key in keys:
        entry_count += not is_vacant(key)
    indices[entry_count:] = -1
    return entry_count


@kernel
def replace_entry(
    keys: np.ndarray, indices: np.ndarray, size: int, position: int, key: np.int64, index: int
) -> None:
    """Replace a min-heap's entry at `position` with (`key`, `index`), whose key is no smaller.

    The entry is sifted down until no child has a smaller key. The heap is the first `size` slots of `keys`,
    which order the entries, and of `indices`, which has their items or columns.
    """
    child = 2 * position + 1
    while child < size:
        if child + 1 < size:
            child += keys[child + 1] < keys[child]  # The worse of the two children, without a branch.
        if keys[child] >= key:
            break
        keys[position] = keys[child]
        indices[position] = indices[child]
        position = child
        child = 2 * position + 1
    keys[position] = key
    indices[position] = index
