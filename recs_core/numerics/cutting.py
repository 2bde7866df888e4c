"""Cutting one row of a matrix to its largest entries. The row is two arrays: its `values` and its `columns`.

The value at which to cut is found by bisection. Each try counts the values that reach it, which compiles to
vector instructions, and so twenty tries take less time than one pass with a heap.
"""

import numpy as np

from recs_core.numerics.compiled import allocating_kernel, kernel

SMALLEST_POSITIVE = float(np.finfo(np.float32).tiny)
_ABOVE_ALL_BITS = 0x7FFFFFFF
_WORTH_DROPPING = 8  # Once all but an eighth of the entries are out, they are dropped to shorten later tries.


@allocating_kernel
def keep_largest(values: np.ndarray, columns: np.ndarray, keep: int, floor: float) -> int:
    """Move the `keep` largest entries of at least `floor` to the front, and return how many there are.

    `values` is float32, `floor` is positive, and ties go to the smaller column. The other entries are lost.
    """
    # Positive floats order as their bits do. At least `keep` values reach `low`, and fewer reach `high`.
    bits = values.view(np.int32)
    low = int(np.float32(floor).view(np.int32))
    high = _ABOVE_ALL_BITS
    size = len(bits)
    reaching_low = _count_reaching(bits, low)
    while reaching_low > keep and high - low > 1:
        if reaching_low * _WORTH_DROPPING < size:
            size = _drop_below(bits[:size], columns, low)
        middle = (low + high) // 2
        reaching_middle = _count_reaching(bits[:size], middle)
        if reaching_middle >= keep:
            low = middle
            reaching_low = reaching_middle
        else:
            high = middle
    size = _drop_below(bits[:size], columns, low)
    if size > keep:
        size = _drop_tied(bits[:size], columns[:size], low, size - keep)
    return size


@kernel
def _count_reaching(bits: np.ndarray, threshold: int) -> int:
    """Count the numbers of at least `threshold`. With all in int32, the loop takes eight at a time."""
    count = np.int32(0)
    for position in range(len(bits)):
        count = np.int32(count + np.int32(bits[position] >= np.int32(threshold)))
    return int(count)


@kernel
def _drop_below(bits: np.ndarray, columns: np.ndarray, threshold: int) -> int:
    """Move the entries of at least `threshold` to the front, and return their number."""
    count = 0
    for position in range(len(bits)):
        if bits[position] >= threshold:
            bits[count] = bits[position]
            columns[count] = columns[position]
            count += 1
    return count


@allocating_kernel
def _drop_tied(bits: np.ndarray, columns: np.ndarray, lowest: int, excess: int) -> int:
    """Of the entries tied at the `lowest` value, drop the `excess` last columns. Return the new size."""
    tied_columns = columns[bits == lowest]
    staying = len(tied_columns) - excess
    first_dropped = np.partition(tied_columns, staying)[staying]
    for position in range(len(bits)):
        if bits[position] == lowest and columns[position] >= first_dropped:
            bits[position] = 0
    return _drop_below(bits, columns, lowest)
