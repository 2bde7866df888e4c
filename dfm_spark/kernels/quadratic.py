"""Descent on one feature's factor.

With all else fixed, a change Δ of the factor changes the objective by 2 gᵀΔ + Δᵀ A Δ, where A is a square
`a` plus ZᵀZ. Z has a row for each entry. Multiplying it out would cost far more than the few products
with it that a descent needs.
"""

import numpy as np

from recs_core.kernels import allocating_kernel, kernel

TIE = 1e-5  # A flip that gains less than this share of its curvature gains only rounding.
_MOST_SWEEPS, _GRADIENT_STEPS = 50, 3


@allocating_kernel
def descend(
    factor: np.ndarray, a: np.ndarray, z: np.ndarray, g: np.ndarray, binary: bool, weighted: bool
) -> None:
    """Move the factor, with its weight if it is `weighted`. Keeps g up to date."""
    diagonal = np.empty_like(g)
    _diagonal(a, z, diagonal)
    diagonal[-1] *= weighted  # A place without curvature stays as it is.
    if binary:
        _sweep_bits(factor, a, z, g, diagonal)
    else:
        _conjugate_gradients(factor, a, z, g, diagonal)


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


@allocating_kernel
def _conjugate_gradients(
    factor: np.ndarray, a: np.ndarray, z: np.ndarray, g: np.ndarray, diagonal: np.ndarray
) -> None:
    """Take a few steps, with the diagonal as the preconditioner."""
    direction, change, steepness = np.zeros_like(g), np.empty_like(g), np.float32(np.inf)
    inverse = np.where(diagonal > 0, np.float32(1) / diagonal, np.float32(0))
    for _ in range(_GRADIENT_STEPS):
        scaled = inverse * g
        before, steepness = steepness, _dot(scaled, g)
        for place in range(len(g)):
            direction[place] = steepness / before * direction[place] - scaled[place]
        np.dot(a, direction, change)
        if len(z):
            change += np.dot(np.dot(z, direction), z)
        bend = _dot(direction, change)
        if not bend > 0:
            break
        _add_times(factor, steepness / bend, direction)
        _add_times(g, steepness / bend, change)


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
def _dot(one: np.ndarray, other: np.ndarray) -> float:
    total = np.float32(0)
    for place in range(len(one)):
        total += one[place] * other[place]
    return total


@kernel
def _add_times(total: np.ndarray, times: float, addend: np.ndarray) -> None:
    for place in range(len(total)):
        total[place] += times * addend[place]
