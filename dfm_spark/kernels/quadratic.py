"""Descent on one feature's factor: by flips of its bits, or by conjugate gradients on its real values.

With all other factors fixed, a change Δ of the factor changes the objective by

    2 gᵀΔ + Δᵀ A Δ,   where A = H + ZᵀZ.

g is the `gradient` and H the `hessian`, both halved. Z is the `jacobian`, which has a row for each entry of
the feature: the derivative of the entry's ŷ by the factor, times the square root of the loss's curvature.
Z is kept apart from H because multiplying it out would cost more than the few steps do.
"""

import numpy as np

from recs_core.numerics.compiled import allocating_kernel, kernel
from recs_core.numerics.vectors import add_scaled, dot

FLIP_TOLERANCE = 1e-5  # A flip that gains less than this share of its curvature gains only rounding error.
_MAX_BIT_SWEEPS = 50
_REAL_STEPS = 3


@allocating_kernel
def descend(
    factor: np.ndarray,
    hessian: np.ndarray,
    jacobian: np.ndarray,
    gradient: np.ndarray,
    binary: bool,
    fit_weight: bool,
) -> None:
    """Lower the objective by changing one `factor`, in place. It is a code if `binary`.

    A change Δ of the factor changes the objective by 2 gᵀΔ + Δᵀ (H + ZᵀZ) Δ, for the `gradient` g, the
    `hessian` H and the `jacobian` Z. Z has a row for each entry that H does not include. The weight, which is
    the last coordinate, changes only if `fit_weight`.

    `gradient` ends as the gradient at the new factor.
    """
    curvatures = np.empty_like(gradient)
    _fill_curvatures(hessian, jacobian, curvatures)
    if not fit_weight:
        curvatures[-1] = 0  # A coordinate without curvature stays as it is.
    if binary:
        sweep_bits(factor, hessian, jacobian, gradient, curvatures)
    else:
        _follow_conjugate_gradients(factor, hessian, jacobian, gradient, curvatures)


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


@allocating_kernel
def _follow_conjugate_gradients(
    factor: np.ndarray,
    hessian: np.ndarray,
    jacobian: np.ndarray,
    gradient: np.ndarray,
    curvatures: np.ndarray,
) -> None:
    """Move a real-valued factor by a few steps of the conjugate gradient method, and update its `gradient`.

    The gradient is divided by the `curvatures`, the diagonal of H + ZᵀZ, since a weight's is far from a
    vector's. Each step goes to the minimum along its direction, so none raises the objective.
    """
    size = len(factor)
    scratch = np.zeros((3, size), np.float32)
    scaled_gradient, direction, gradient_change = scratch[0], scratch[1], scratch[2]
    earlier_length = np.float32(np.inf)
    for _ in range(_REAL_STEPS):
        for coordinate in range(size):
            curvature = curvatures[coordinate]
            scaled_gradient[coordinate] = gradient[coordinate] / curvature if curvature > 0 else 0
        squared_length = dot(gradient, scaled_gradient)
        momentum = squared_length / earlier_length
        for coordinate in range(size):
            direction[coordinate] = momentum * direction[coordinate] - scaled_gradient[coordinate]

        _multiply(hessian, jacobian, direction, gradient_change)
        curvature_along = dot(direction, gradient_change)
        if not (curvature_along > 0 and squared_length > 0):  # The factor is at its minimum.
            break
        step = squared_length / curvature_along
        add_scaled(factor, step, direction)
        add_scaled(gradient, step, gradient_change)
        earlier_length = squared_length


@kernel
def _multiply(hessian: np.ndarray, jacobian: np.ndarray, vector: np.ndarray, product: np.ndarray) -> None:
    """Fill `product` with (H + ZᵀZ) · `vector`, for the `hessian` H and the `jacobian` Z."""
    for coordinate in range(len(vector)):
        product[coordinate] = dot(vector, hessian[coordinate])
    for entry in range(len(jacobian)):
        add_scaled(product, dot(vector, jacobian[entry]), jacobian[entry])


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

    Both kinds of descent size each coordinate's step by it.
    """
    for coordinate in range(len(hessian)):
        curvatures[coordinate] = hessian[coordinate, coordinate]
    for entry in range(len(jacobian)):
        for coordinate in range(len(hessian)):
            curvatures[coordinate] += jacobian[entry, coordinate] ** 2
