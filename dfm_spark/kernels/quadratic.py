"""Descent on one feature's factor.

With all else fixed, a change Δ of the factor changes the objective by 2 gᵀΔ + Δᵀ A Δ, where A is a square
`a` plus ZᵀZ. Z has a row for each entry. A move needs its place's row of A. Few bits flip, so for a code
those rows are computed as they are needed.
"""

import numpy as np

from recs_core.kernels import allocating_kernel, kernel

TIE = 1e-5  # A flip that gains less than this share of its curvature gains only rounding.
_MOST_SWEEPS, _REAL_SWEEPS = 50, 4


@allocating_kernel
def descend(
    factor: np.ndarray, a: np.ndarray, z: np.ndarray, g: np.ndarray, binary: bool, weighted: bool
) -> None:
    """Move the factor, with its weight if it is `weighted`. Keeps g up to date, and may change `a`."""
    if binary:
        diagonal = np.empty_like(g)
        _diagonal(a, z, diagonal)
        diagonal[-1] *= weighted  # A place without curvature stays as it is.
        _sweep_bits(factor, a, z, g, diagonal)
    else:
        add_square(a, z)
        _sweep_numbers(factor[: len(factor) - 1 + weighted], a, g)


@allocating_kernel
def add_square(a: np.ndarray, z: np.ndarray) -> None:
    if len(z):
        _add_times(a.ravel(), np.float32(1), np.dot(z.T, z).ravel())


@kernel
def _sweep_bits(
    factor: np.ndarray, a: np.ndarray, z: np.ndarray, g: np.ndarray, diagonal: np.ndarray
) -> None:
    """Sweep the bits, and then the weight, until no bit flips."""
    bits = len(factor) - 1
    for sweep in range(_MOST_SWEEPS):
        flips = 0
        for bit in range(bits):
            if factor[bit] * g[bit] > diagonal[bit] * (1 + TIE):
                _move(factor, bit, np.float32(-2 * factor[bit]), a, z, g)
                flips += 1
        if sweep and not flips:
            break
        if diagonal[bits] > 0:
            _move(factor, bits, -g[bits] / diagonal[bits], a, z, g)


@kernel
def _sweep_numbers(factor: np.ndarray, a: np.ndarray, g: np.ndarray) -> None:
    for _ in range(_REAL_SWEEPS):
        for place in range(len(factor)):
            if a[place, place] > 0:
                change = -g[place] / a[place, place]
                factor[place] += change
                _add_times(g, change, a[place])


@kernel
def _move(factor: np.ndarray, place: int, change: float, a: np.ndarray, z: np.ndarray, g: np.ndarray) -> None:
    factor[place] += change
    _add_times(g, change, a[place])
    for row in range(len(z)):
        _add_times(g, change * z[row, place], z[row])


@kernel
def _diagonal(a: np.ndarray, z: np.ndarray, diagonal: np.ndarray) -> None:
    for place in range(len(a)):
        diagonal[place] = a[place, place]
    for row in range(len(z)):
        for place in range(len(a)):
            diagonal[place] += z[row, place] ** 2


@kernel
def _add_times(total: np.ndarray, times: float, addend: np.ndarray) -> None:
    for place in range(len(total)):
        total[place] += times * addend[place]
