"""Loops over dense float32 vectors, for other kernels to call. They compile to vector instructions."""

import numpy as np

from recs_core.numerics.compiled import kernel


@kernel
def dot(one: np.ndarray, other: np.ndarray) -> np.float32:
    total = np.float32(0)
    for place in range(len(one)):
        total += one[place] * other[place]
    return total


@kernel
def add_times(total: np.ndarray, times: np.float32, addend: np.ndarray) -> None:
    for place in range(len(total)):
        total[place] += times * addend[place]
