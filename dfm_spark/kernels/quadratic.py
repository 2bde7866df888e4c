"""Descent on one feature's factor.

With all else fixed, a change Δ of the factor changes the objective by 2 gᵀΔ + Δᵀ A Δ, where A is a square
`a` plus ZᵀZ. Z has a row for each entry. Multiplying it out would cost more than the few sweeps do.
"""

import numpy as np

from recs_core.numerics.compiled import allocating_kernel, kernel
from recs_core.numerics.vectors import add_times, dot

TIE = 1e-5  # A flip that gains less than this share of its curvature gains only rounding.
_MOST_SWEEPS, _REAL_SWEEPS = 50, 4
_VECTOR = 32  # Numbers. The compiler leaves a shorter rest of a loop unvectorised.


@allocating_kernel
def descend(
    factor: np.ndarray, a: np.ndarray, z: np.ndarray, g: np.ndarray, binary: bool, weighted: bool
) -> None:
    """Move the factor, with its weight if it is `weighted`. Without rows in Z, it keeps g up to date."""
    diagonal = np.empty_like(g)
    _diagonal(a, z, diagonal)
    diagonal[-1] *= weighted  # A place without curvature stays as it is.
    if binary:
        _sweep_bits(factor, a, z, g, diagonal)
    else:
        columns = np.zeros((len(g), -(-len(z) // _VECTOR) * _VECTOR), np.float32)
        _transpose(z, columns)
        _sweep_numbers(factor, a, columns, g, diagonal, np.zeros(columns.shape[1], np.float32))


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
def _sweep_numbers(
    factor: np.ndarray,
    a: np.ndarray,
    columns: np.ndarray,
    g: np.ndarray,
    diagonal: np.ndarray,
    moved: np.ndarray,
) -> None:
    """Move each number in turn. `columns` holds Zᵀ, and `moved` Z Δ."""
    for _ in range(_REAL_SWEEPS):
        for place in range(len(factor)):
            if diagonal[place] > 0:
                change = -(g[place] + dot(columns[place], moved)) / diagonal[place]
                factor[place] += change
                add_times(g, change, a[place])
                add_times(moved, change, columns[place])


@kernel
def _transpose(z: np.ndarray, columns: np.ndarray) -> None:
    for start in range(0, len(z), _VECTOR):
        some = z[start : start + _VECTOR]
        for place in range(z.shape[1]):
            target = columns[place, start : start + _VECTOR]
            for row in range(len(some)):
                target[row] = some[row, place]


@kernel
def _move(
    factor: np.ndarray, place: int, change: np.float32, a: np.ndarray, z: np.ndarray, g: np.ndarray
) -> None:
    factor[place] += change
    add_times(g, change, a[place])
    for row in range(len(z)):
        add_times(g, change * z[row, place], z[row])


@kernel
def _diagonal(a: np.ndarray, z: np.ndarray, diagonal: np.ndarray) -> None:
    for place in range(len(a)):
        diagonal[place] = a[place, place]
    for row in range(len(z)):
        for place in range(len(a)):
            diagonal[place] += z[row, place] ** 2
