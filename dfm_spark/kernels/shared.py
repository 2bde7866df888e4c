"""Moving the features that many users or items share: side features, contexts and session items.

Their rows overlap and lie in every block. Blocks therefore sum only each feature's g and the diagonal of its
A. The driver proposes joint moves from those, and the best is kept only if the objective falls.
"""

import numpy as np

from dfm_spark.kernels.objective import Objective, curvature, predict, slope
from dfm_spark.kernels.quadratic import TIE, descend
from recs_core.numerics.compiled import allocating_kernel
from recs_core.numerics.sparse import Csr, inverse_root

STEP_SIZES = (1, 1 / 2, 1 / 4, 1 / 10, 1 / 40)


def quadratic_terms(
    entries: Csr,
    features: Csr,
    own: np.ndarray,
    other: np.ndarray,
    other_gram: np.ndarray,
    shared: np.ndarray,
    objective: Objective,
) -> np.ndarray:
    """Compute the loss's g and A's diagonal, as features × 2 × factor. `features` has x for each of `own`."""
    scale, (g, diagonal) = np.float32(objective.scale), _terms_by_row(entries, own, other, objective)

    def by_feature(power: int, by_row: np.ndarray) -> np.ndarray:
        return features.with_values(features.values**power).scipy().T @ by_row

    if objective.ranking:
        all_pairs = other_gram[:-1].astype(np.float32)
        g += own @ all_pairs[:, :-1] + all_pairs[:, -1]
        return np.stack([by_feature(1, g), by_feature(2, diagonal + np.diag(all_pairs))], axis=1)

    # A feature also pairs with the rest of its own tower, so its z gains s (p − x b).
    tower, code = scale * own, scale * shared
    tower[:, -1] = code[:, -1] = 0
    pull, mass = g[:, -1:], diagonal[:, -1:].copy()
    first = scale * (entries.with_values(np.ones_like(entries.values)).scipy() @ other)
    first[:, -1:] = mass
    diagonal += tower * (2 * first + mass * tower)
    g = by_feature(1, g + pull * tower) - code * by_feature(2, pull)
    diagonal = by_feature(2, diagonal) - 2 * code * by_feature(3, first + mass * tower)
    return np.stack([g, np.maximum(diagonal + code**2 * by_feature(4, mass), 0)], axis=1)


@allocating_kernel
def _terms_by_row(
    entries: Csr, own: np.ndarray, other: np.ndarray, objective: Objective
) -> tuple[np.ndarray, np.ndarray]:
    """Sum slope · z and curvature · z² over each row's entries, where z is (s q, 1)."""
    g, diagonal, scale = np.zeros_like(own), np.zeros_like(own), np.float32(objective.scale)
    for row in range(len(own)):
        slopes, curvatures = g[row], diagonal[row]
        for entry in range(entries.indptr[row], entries.indptr[row + 1]):
            facing, value = other[entries.indices[entry]], entries.values[entry]
            pull = np.float32(slope(value, predict(own[row], facing, objective.scale), objective))
            mass = np.float32(curvature(value, objective))
            for bit in range(len(facing) - 1):
                z = scale * facing[bit]
                slopes[bit] += pull * z
                curvatures[bit] += mass * z * z
            slopes[-1] += pull
            curvatures[-1] += mass
    return g, diagonal


def proposals(
    shared: np.ndarray,
    terms: np.ndarray,
    movable: np.ndarray,
    other_gram: np.ndarray,
    delegates: np.ndarray,
    weighted: bool,
    objective: Objective,
) -> list[np.ndarray]:
    """Propose shared factors, from the boldest move to the most careful. Only `movable` rows differ."""
    bits, current = shared.shape[1] - 1, shared[movable]
    g, diagonal = terms[movable, 0], terms[movable, 1]
    strength = np.array([objective.ridge] * bits + [objective.penalty], np.float32)
    g = g + strength * current
    g[:, : delegates.shape[1]] -= objective.balance * delegates[movable]
    # Off the diagonal, A is taken to have the correlations of the other tower as a whole.
    spread = inverse_root(np.diag(other_gram)[:-1])
    correlation = (other_gram[:-1, :-1] * spread * spread[:, None]).astype(np.float32)
    np.fill_diagonal(correlation, 1)
    moved = current.copy()
    gains = _descend_each(
        moved, g.copy(), np.sqrt(diagonal), correlation, strength, objective.binary, weighted
    )

    if objective.binary:
        place = np.argsort(np.argsort(-gains, kind="stable"))[:, None]
        counts = sorted({1, *(int(np.ceil(step * np.sum(gains > 0))) for step in STEP_SIZES)}, reverse=True)
        moves = [np.where(place < count, moved, current) for count in counts]
        moves += _careful_moves(current, g, diagonal + strength, weighted)
    else:
        moves = [current + np.float32(step) * (moved - current) for step in STEP_SIZES]
    candidates = [shared.copy() for _ in moves]
    for candidate, move in zip(candidates, moves, strict=True):
        candidate[movable] = move
    return candidates


def _careful_moves(
    current: np.ndarray, g: np.ndarray, diagonal: np.ndarray, weighted: bool
) -> list[np.ndarray]:
    """Propose new weights alone, and the best single flip, whose gain is exact and so is never missed."""
    gains = (current * g - diagonal * (1 + TIE))[:, :-1]
    best, flipped, reweighted = np.unravel_index(gains.argmax(), gains.shape), current.copy(), current.copy()
    flipped[best] *= -1 if gains[best] > 0 else 1
    reweighted[:, -1] -= weighted * STEP_SIZES[2] * g[:, -1] * inverse_root(diagonal[:, -1]) ** 2
    return [reweighted, flipped]


@allocating_kernel
def _descend_each(
    factors: np.ndarray,
    g: np.ndarray,
    roots: np.ndarray,
    correlation: np.ndarray,
    strength: np.ndarray,
    binary: bool,
    weighted: bool,
) -> np.ndarray:
    """Move each factor as if it were the only one. Returns what each expects to gain."""
    a, gains = np.empty_like(correlation), np.zeros(len(factors))
    for feature, factor in enumerate(factors):
        for row in range(len(a)):
            for column in range(len(a)):
                a[row, column] = roots[feature, row] * correlation[row, column] * roots[feature, column]
            a[row, row] += strength[row]
        before, first_g = factor.copy(), g[feature].copy()
        descend(factor, a, a[:0], g[feature], binary, weighted)
        for place in range(len(a)):
            gains[feature] -= (factor[place] - before[place]) * (first_g[place] + g[feature, place])
    return gains
