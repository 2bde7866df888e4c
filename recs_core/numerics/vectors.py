"""Loops over dense float32 vectors, for other kernels to call. They compile to vector instructions."""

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
