"""The innermost loops over vectors, for other kernels to call. The dense ones use vector instructions."""

import numpy as np

from recs_core.numerics.compiled import kernel


@kernel
def dot(one: np.ndarray, other: np.ndarray) -> np.float32:
    """Return the dot product, summed in float32. The second vector may be longer, and its rest is ignored."""
    total = np.float32(0)
    for position in range(len(one)):
        total += one[position] * other[position]
    return total


@kernel
def add_scaled(total: np.ndarray, times: np.float32, addend: np.ndarray) -> None:
    """Do `total += times * addend` without a temporary array."""
    for position in range(len(total)):
        total[position] += times * addend[position]


@kernel
def add_sparse(total: np.ndarray, times: float | np.float32, columns: np.ndarray, values: np.ndarray) -> None:
    """Add `times` a sparse vector, which has these `values` at these `columns`, to the dense `total`.

    Four columns are read before any sum is written. A processor may hold each read back until it knows
    where the earlier writes go, and then one entry at a time takes twice as long.
    """
    in_fours = len(columns) // 4 * 4
    for start in range(0, in_fours, 4):
        first, second, third, fourth = _four_columns(columns, start)
        total[first] += times * values[np.uint64(start)]
        total[second] += times * values[np.uint64(start + 1)]
        total[third] += times * values[np.uint64(start + 2)]
        total[fourth] += times * values[np.uint64(start + 3)]
    for entry in range(in_fours, len(columns)):
        total[columns[entry]] += times * values[entry]


@kernel
def take_sparse(total: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
    """Move the numbers at these `columns` of `total` to `values`, and leave zeros. A repeat gets zero.

    It goes by fours for the same reason as `add_sparse`.
    """
    in_fours = len(columns) // 4 * 4
    for start in range(0, in_fours, 4):
        for offset, column in enumerate(_four_columns(columns, start)):
            values[np.uint64(start + offset)] = total[column]
            total[column] = 0
    for entry in range(in_fours, len(columns)):
        values[entry] = total[columns[entry]]
        total[columns[entry]] = 0


@kernel
def _four_columns(columns: np.ndarray, start: int) -> tuple[np.uint32, np.uint32, np.uint32, np.uint32]:
    """Read four indices. As unsigned numbers, they spare numba its check for negative ones."""
    return (
        np.uint32(columns[np.uint64(start)]),
        np.uint32(columns[np.uint64(start + 1)]),
        np.uint32(columns[np.uint64(start + 2)]),
        np.uint32(columns[np.uint64(start + 3)]),
    )
