"""Proposing new factors for the shared features: side features, contexts and session items.

A change Δ of one feature's factor changes the objective by 2 gᵀΔ + Δᵀ A Δ, for its gradient g and Hessian A
(both halved). But shared features occur together and in every block, so their changes interact. The blocks
therefore sum only each feature's g and the diagonal of its A, which holds its *curvatures*. From those sums
the driver proposes several joint moves, and `training/shared_step.py` keeps the best if the objective falls.
"""

import numpy as np

from dfm_spark.kernels.objective import Objective, loss_curvature, loss_slope, predict
from dfm_spark.kernels.quadratic import FLIP_TOLERANCE, descend
from recs_core.numerics.compiled import allocating_kernel
from recs_core.numerics.sparse import Csr, inverse, inverse_root

STEP_SIZES = (1, 1 / 2, 1 / 4, 1 / 10, 1 / 40)  # The shares of a full move that are proposed.
_WEIGHTS_ONLY_STEP_SIZE = 1 / 4


def shared_derivatives(
    entries: Csr,
    row_features: Csr,
    row_towers: np.ndarray,
    column_towers: np.ndarray,
    column_gram: np.ndarray,
    shared: np.ndarray,
    objective: Objective,
) -> np.ndarray:
    """Return the loss's gradient and curvatures for each shared feature, as features × 2 × (bits + 1).

    The curvatures are the diagonal of the Hessian by the feature's factor in `shared`. `entries` is queries ×
    items for the queries' features, and items × queries for the items', with a tower for each row and column.
    `row_features` holds x as rows × features. `column_gram` is the Gram matrix of the columns' towers, which
    gives the ranking loss of the pairs without an entry.
    """
    if objective.ranking:
        derivatives = _ranking_derivatives(
            entries, row_features, row_towers, column_towers, column_gram, objective
        )
    else:
        derivatives = _rating_derivatives(entries, row_features, row_towers, column_towers, shared, objective)
    return np.stack(derivatives, axis=1)


def _ranking_derivatives(
    entries: Csr,
    row_features: Csr,
    row_towers: np.ndarray,
    column_towers: np.ndarray,
    column_gram: np.ndarray,
    objective: Objective,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each shared feature's gradient and curvatures (the Hessian's diagonal) of the ranking loss.

    The rows of `entries` are the queries or the items, whichever have these features, and `row_features`
    holds x as rows × features. A feature's factor enters a row's tower x times. So the feature gets x times
    the tower's gradient, and x² times the tower's curvatures.
    """
    row_gradients, row_curvatures = _tower_derivatives(entries, row_towers, column_towers, objective)
    # Besides its entries, a tower h has the loss (h, 1) Y (h, 1)ᵀ over all pairs, for the `column_gram` Y.
    # Y's last row and column belong to the 1, which has no derivative.
    gram = column_gram[:-1].astype(np.float32)
    row_gradients += row_towers @ gram[:, :-1] + gram[:, -1]
    row_curvatures += np.diag(gram)
    gradients = _sum_by_feature(row_features, row_gradients, x_power=1)
    curvatures = _sum_by_feature(row_features, row_curvatures, x_power=2)
    return gradients, curvatures


def _rating_derivatives(
    entries: Csr,
    row_features: Csr,
    row_towers: np.ndarray,
    column_towers: np.ndarray,
    shared: np.ndarray,
    objective: Objective,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each shared feature's gradient and curvatures (the Hessian's diagonal) of the rating loss.

    The rows of `entries` are the queries or the items, whichever have these features. `row_features` holds x
    as rows × features, `shared` has the features' factors, and s is the objective's scale.

    A feature with the vector b pairs with the column's vector q, and also with the rest of its own row's
    vector p. So the derivative of ŷ by b is x s (q + p − x b) = x u − x² s b, where u = s (q + p). With the
    error e = ŷ − y of each entry, and sums over the entries of the rows that have the feature,

        gradient   = Σ x e u − s b Σ x² e
        curvatures = Σ x² u² − 2 s b Σ x³ u + (s b)² Σ x⁴

    For the weight, the same holds with u = 1 and b = 0.
    """
    scale = np.float32(objective.scale)
    # The last column is the weight's, to which neither p nor b adds.
    scaled_p = scale * row_towers
    scaled_p[:, -1] = 0
    scaled_b = scale * shared
    scaled_b[:, -1] = 0

    # Each of these has a row for each row of `entries`, with a sum over that row's entries.
    # Here q stands for (s q, 1), so the last columns sum e and 1.
    sum_e_q, sum_q_squared = _tower_derivatives(entries, row_towers, column_towers, objective)
    sum_e = sum_e_q[:, -1:]
    entry_counts = sum_q_squared[:, -1:]
    sum_q = scale * (entries.with_values(np.ones_like(entries.values)).scipy() @ column_towers)
    sum_q[:, -1:] = entry_counts
    sum_u = sum_q + entry_counts * scaled_p
    sum_e_u = sum_e_q + sum_e * scaled_p
    sum_u_squared = sum_q_squared + scaled_p * (2 * sum_q + entry_counts * scaled_p)

    gradients = _sum_by_feature(row_features, sum_e_u, x_power=1)
    gradients -= scaled_b * _sum_by_feature(row_features, sum_e, x_power=2)
    curvatures = _sum_by_feature(row_features, sum_u_squared, x_power=2)
    curvatures -= 2 * scaled_b * _sum_by_feature(row_features, sum_u, x_power=3)
    curvatures += scaled_b**2 * _sum_by_feature(row_features, entry_counts, x_power=4)
    return gradients, np.maximum(curvatures, 0)  # Rounding can take a sum of squares below zero.


def _sum_by_feature(row_features: Csr, row_values: np.ndarray, x_power: int) -> np.ndarray:
    """Return, for each feature, the sum over the rows of x ** x_power times the row's values.

    `row_features` holds x as rows × shared features, where a row is a query or an item.
    """
    return row_features.with_values(row_features.values**x_power).scipy().T @ row_values


@allocating_kernel
def _tower_derivatives(
    entries: Csr, row_towers: np.ndarray, column_towers: np.ndarray, objective: Objective
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradient and curvatures of the entries' loss by each row's tower, shaped like the towers.

    `entries` is queries × items or items × queries, and the curvatures are the Hessian's diagonal. For a
    column's vector q, the derivative of ŷ by the row's tower is z = (scale · q, 1), where the 1 is for the
    bias. The gradient sums the loss's slope times z over the row's entries, and the curvatures sum the loss's
    curvature times z².
    """
    gradients = np.zeros_like(row_towers)
    curvatures = np.zeros_like(row_towers)
    scale = np.float32(objective.scale)
    for row in range(len(row_towers)):
        row_gradient = gradients[row]
        row_curvatures = curvatures[row]
        for entry in range(entries.indptr[row], entries.indptr[row + 1]):
            column_tower = column_towers[entries.indices[entry]]
            value = entries.values[entry]
            predicted = predict(row_towers[row], column_tower, objective.scale)
            slope = np.float32(loss_slope(value, predicted, objective))
            curvature = np.float32(loss_curvature(value, objective))
            for bit in range(len(column_tower) - 1):
                derivative = scale * column_tower[bit]
                row_gradient[bit] += slope * derivative
                row_curvatures[bit] += curvature * derivative * derivative
            row_gradient[-1] += slope
            row_curvatures[-1] += curvature
    return gradients, curvatures


def propose_shared_factors(
    shared: np.ndarray,
    derivatives: np.ndarray,
    is_movable: np.ndarray,
    column_gram: np.ndarray,
    delegates: np.ndarray,
    fit_weight: bool,
    objective: Objective,
) -> list[np.ndarray]:
    """Return new versions of the `shared` factors to try, from the largest move to the smallest.

    Each feature that `is_movable` marks is first moved as if no other moved. Features occur together, so all
    those moves at once may overshoot, and the versions take ever less of them. The caller measures each.

    `derivatives` has each feature's gradient at `[:, 0]`, and its curvatures, the Hessian's diagonal, at
    `[:, 1]`. `column_gram` is the Gram matrix of the towers of the side that the movable features are not on,
    and `delegates` has each feature's row of the delegate. The weights change only if `fit_weight`.
    """
    bits = shared.shape[1] - 1
    current = shared[is_movable]
    penalties = np.array([objective.ridge] * bits + [objective.penalty], np.float32)  # For each coordinate.
    gradients = derivatives[is_movable, 0] + penalties * current
    if objective.binary:
        gradients[:, :bits] -= objective.balance * delegates[is_movable]
    curvatures = derivatives[is_movable, 1]

    moved = current.copy()
    correlations = _correlations(column_gram)
    # Changes `moved` in place, and returns how much each feature's own move should lower the objective.
    gains = _descend_separately(
        moved, gradients.copy(), np.sqrt(curvatures), correlations, penalties, objective.binary, fit_weight
    )

    if objective.binary:
        moves = [
            *_move_best_features(current, moved, gains),
            _move_weights_only(current, gradients, curvatures + penalties, fit_weight),
            _flip_best_bit(current, gradients, curvatures + penalties),
        ]
    else:
        moves = [current + np.float32(step_size) * (moved - current) for step_size in STEP_SIZES]

    candidates = []
    for move in moves:
        candidate = shared.copy()
        candidate[is_movable] = move
        candidates.append(candidate)
    return candidates


def _correlations(column_gram: np.ndarray) -> np.ndarray:
    """Estimate any shared feature's Hessian, scaled to a diagonal of ones, from the other side's towers.

    The blocks sum only each Hessian's diagonal, so the rest comes from `column_gram`, those towers' Gram
    matrix. Its last row and column belong to no coordinate of a factor, and are left out.
    """
    inverse_lengths = inverse_root(np.diag(column_gram)[:-1])
    correlations = (column_gram[:-1, :-1] * inverse_lengths * inverse_lengths[:, None]).astype(np.float32)
    np.fill_diagonal(correlations, 1)
    return correlations


def _move_best_features(current: np.ndarray, moved: np.ndarray, gains: np.ndarray) -> list[np.ndarray]:
    """Return versions of `current` in which fewer and fewer features take their `moved` factor.

    A code cannot move part of the way. So each step size moves that share of the features that expect to
    gain, largest gain first, and the last version moves a single feature.

    `gains` is how much each feature's move alone should lower the objective.
    """
    gain_ranks = np.argsort(np.argsort(-gains, kind="stable"))
    gaining_count = np.sum(gains > 0)
    counts = {int(np.ceil(step_size * gaining_count)) for step_size in STEP_SIZES} | {1}
    return [np.where(gain_ranks[:, None] < count, moved, current) for count in sorted(counts, reverse=True)]


def _move_weights_only(
    current: np.ndarray, gradients: np.ndarray, curvatures: np.ndarray, fit_weight: bool
) -> np.ndarray:
    """Return the factors with the same codes, and with each weight moved by a part of its Newton step.

    It is one of the moves that are tried on the shared features. The step is partial since all of them move
    at once. The weight is the last column of each array, and stays unless `fit_weight`.
    """
    step_size = _WEIGHTS_ONLY_STEP_SIZE if fit_weight else 0.0
    inverse_curvatures = inverse(curvatures[:, -1])  # Zero for a weight without curvature.
    factors = current.copy()
    factors[:, -1] -= step_size * gradients[:, -1] * inverse_curvatures
    return factors


def _flip_best_bit(current: np.ndarray, gradients: np.ndarray, curvatures: np.ndarray) -> np.ndarray:
    """Return the shared factors with the one bit flipped that lowers the objective most, if any does.

    Flipping bit b alone gains exactly 4 (b · its gradient − its curvature), whereas larger moves rest on
    estimates. With this move among those tried, a flip that helps is not missed.
    """
    # The tolerance keeps rounding error from counting as a gain. The last column is the weight, and no bit.
    gains = (current * gradients - curvatures * (1 + FLIP_TOLERANCE))[:, :-1]
    feature, bit = np.unravel_index(gains.argmax(), gains.shape)
    factors = current.copy()
    if gains[feature, bit] > 0:
        factors[feature, bit] *= -1
    return factors


@allocating_kernel
def _descend_separately(
    factors: np.ndarray,
    gradients: np.ndarray,
    root_curvatures: np.ndarray,
    correlations: np.ndarray,
    penalties: np.ndarray,
    binary: bool,
    fit_weight: bool,
) -> np.ndarray:
    """Move each shared factor in place as if no other moved, and return the gain that each move expects.

    Only the diagonal of a feature's Hessian is known, as its square roots `root_curvatures`. The rest is
    estimated from `correlations`, which all features share, and the `penalties` are added to the diagonal.
    The factors are codes if `binary`, and their weights change only if `fit_weight`. `gradients` is
    overwritten.
    """
    size = len(correlations)
    hessian = np.empty_like(correlations)
    empty_jacobian = hessian[:0]  # `hessian` is the whole Hessian, so `descend` gets no entries apart.
    gains = np.zeros(len(factors))
    for feature, factor in enumerate(factors):
        roots = root_curvatures[feature]
        for row in range(size):
            for column in range(size):
                hessian[row, column] = roots[row] * correlations[row, column] * roots[column]
            hessian[row, row] += penalties[row]
        gradient = gradients[feature]
        old_factor = factor.copy()
        old_gradient = gradient.copy()
        descend(factor, hessian, empty_jacobian, gradient, binary, fit_weight)
        # The objective changes by 2 gᵀΔ + Δᵀ A Δ, which is Δ times the sum of the old and new gradients.
        for coordinate in range(size):
            change = factor[coordinate] - old_factor[coordinate]
            gains[feature] -= change * (old_gradient[coordinate] + gradient[coordinate])
    return gains
