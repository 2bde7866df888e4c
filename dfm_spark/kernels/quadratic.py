"""Coordinate descent on one feature's factor: its bits or real values, and last its weight.

With all other factors fixed, a change Δ of the factor changes the objective by

    2 gᵀΔ + Δᵀ A Δ,   where A = H + ZᵀZ.

g is the `gradient` and H the `hessian`, both halved. Z is the `jacobian`, which has a row for each entry of
the feature: the derivative of the entry's ŷ by the factor, times the square root of the loss's curvature.
Z is kept apart from H because multiplying it out would cost more than the few sweeps do.
"""

import numpy as np

from recs_core.numerics.compiled import allocating_kernel, kernel
from recs_core.numerics.vectors import add_scaled, dot

FLIP_TOLERANCE = 1e-5  # A flip that gains less than this share of its curvature gains only rounding error.
_MAX_BIT_SWEEPS = 50
_REAL_SWEEPS = 4  # Conjugate gradients are faster, but gave worse lists on a log with a high confidence.
_VECTOR_LENGTH = 32  # The compiler vectorises a loop in steps of so many numbers, and not the remainder.


@allocating_kernel
def descend(
    factor: np.ndarray,
    hessian: np.ndarray,
    jacobian: np.ndarray,
    gradient: np.ndarray,
    binary: bool,
    fit_weight: bool,
) -> None:
    """Lower the objective by coordinate descent on one `factor`, in place. It is a code if `binary`.

    A change Δ of the factor changes the objective by 2 gᵀΔ + Δᵀ (H + ZᵀZ) Δ, for the `gradient` g, the
    `hessian` H and the `jacobian` Z. Z has a row for each entry that H does not include. The weight, which is
    the last coordinate, changes only if `fit_weight`.

    `gradient` is overwritten. If `jacobian` has no rows, it ends as the gradient at the new factor.
    """
    curvatures = np.empty_like(gradient)
    _fill_curvatures(hessian, jacobian, curvatures)
    if not fit_weight:
        curvatures[-1] = 0  # The sweeps skip a coordinate without curvature.
    if binary:
        sweep_bits(factor, hessian, jacobian, gradient, curvatures)
    else:
        # Z's columns are padded with zeros to whole vector registers, so that the loops over them are
        # vectorised.
        padded_length = (len(jacobian) + _VECTOR_LENGTH - 1) // _VECTOR_LENGTH * _VECTOR_LENGTH
        jacobian_columns = np.zeros((len(gradient), padded_length), np.float32)
        _transpose(jacobian, jacobian_columns)
        entry_changes = np.zeros(padded_length, np.float32)  # Z Δ, for the change Δ so far.
        _sweep_real_values(factor, hessian, jacobian_columns, gradient, curvatures, entry_changes)


@kernel
def sweep_bits(
    factor: np.ndarray,
    hessian: np.ndarray,
    jacobian: np.ndarray,
    gradient: np.ndarray,
    curvatures: np.ndarray,
) -> None:
    """Flip each bit whose flip lowers the objective, then refit the weight, and repeat until no bit flips.

    This is discrete coordinate descent, in place. A change Δ of the factor changes the objective by 2 gᵀΔ +
    Δᵀ A Δ, where g is the `gradient`, A is `hessian` + ZᵀZ for the `jacobian` Z, and `curvatures` is A's
    diagonal. Flipping bit t is the change Δ_t = −2 b_t, which lowers the objective by 4 (b_t g_t − A_tt).
    """
    bits = len(factor) - 1
    for sweep in range(_MAX_BIT_SWEEPS):
        flips = 0
        for bit in range(bits):
            if factor[bit] * gradient[bit] > curvatures[bit] * (1 + FLIP_TOLERANCE):
                _change_coordinate(factor, bit, np.float32(-2 * factor[bit]), hessian, jacobian, gradient)
                flips += 1
        if sweep > 0 and flips == 0:  # The first sweep goes on to the weight in any case.
            break
        # The coordinate after the bits is the weight. A curvature of 0 keeps it fixed.
        if curvatures[bits] > 0:
            weight_change = -gradient[bits] / curvatures[bits]
            _change_coordinate(factor, bits, weight_change, hessian, jacobian, gradient)


@kernel
def _sweep_real_values(
    factor: np.ndarray,
    hessian: np.ndarray,
    jacobian_columns: np.ndarray,
    gradient: np.ndarray,
    curvatures: np.ndarray,
    entry_changes: np.ndarray,
) -> None:
    """Set each coordinate of a real-valued factor to its best value in turn, for a few sweeps.

    A change Δ of the factor changes the objective by 2 gᵀΔ + Δᵀ (H + ZᵀZ) Δ, where H is the `hessian`, Zᵀ is
    `jacobian_columns`, and `curvatures` is the diagonal of H + ZᵀZ. A coordinate with a curvature of 0 stays.

    For the change Δ so far, `gradient` holds g + H Δ, and `entry_changes`, which starts as zeros, holds Z Δ.
    The true gradient is thus `gradient` + Zᵀ `entry_changes`.
    """
    for _ in range(_REAL_SWEEPS):
        for coordinate in range(len(factor)):
            if curvatures[coordinate] > 0:
                slope = gradient[coordinate] + dot(jacobian_columns[coordinate], entry_changes)
                change = -slope / curvatures[coordinate]
                factor[coordinate] += change
                add_scaled(gradient, change, hessian[coordinate])
                add_scaled(entry_changes, change, jacobian_columns[coordinate])


@kernel
def _transpose(matrix: np.ndarray, transposed: np.ndarray) -> None:
    """Copy the matrix's columns into the rows of `transposed`, in bands of rows that stay in the cache."""
    for start in range(0, len(matrix), _VECTOR_LENGTH):
        band = matrix[start : start + _VECTOR_LENGTH]
        for column in range(matrix.shape[1]):
            target = transposed[column, start : start + _VECTOR_LENGTH]
            for row in range(len(band)):
                target[row] = band[row, column]


@kernel
def _change_coordinate(
    factor: np.ndarray,
    coordinate: int,
    change: np.float32,
    hessian: np.ndarray,
    jacobian: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Add `change` to a coordinate of the factor, and bring the objective's `gradient` up to date.

    The whole Hessian is `hessian` + ZᵀZ for the `jacobian` Z, so the gradient gains `change` times a row of
    that.
    """
    factor[coordinate] += change
    add_scaled(gradient, change, hessian[coordinate])
    for entry in range(len(jacobian)):
        add_scaled(gradient, change * jacobian[entry, coordinate], jacobian[entry])


@kernel
def _fill_curvatures(hessian: np.ndarray, jacobian: np.ndarray, curvatures: np.ndarray) -> None:
    """Fill `curvatures` with the diagonal of a factor's whole Hessian: `hessian` + ZᵀZ, for the `jacobian` Z.

    Coordinate descent needs it to size each coordinate's step.
    """
    for coordinate in range(len(hessian)):
        curvatures[coordinate] = hessian[coordinate, coordinate]
    for entry in range(len(jacobian)):
        for coordinate in range(len(hessian)):
            curvatures[coordinate] += jacobian[entry, coordinate] ** 2
