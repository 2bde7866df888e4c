"""ŷ and the loss, for codes and for real-valued factors alike.

A feature's *factor* is its code with its weight appended. A row of the machine is a query (user, context,
session) and an item. Each of the two is summed into a *tower*, a vector with a bias appended, so that

    ŷ = s ⟨p, q⟩ + the query's bias + the item's bias.

The pairs within a tower are part of its bias. They count for ratings only.
"""

from typing import NamedTuple

import numpy as np

from recs_core.numerics.compiled import allocating_kernel, kernel
from recs_core.numerics.ranges import chunks
from recs_core.numerics.sparse import Csr
from recs_core.numerics.vectors import dot


class Objective(NamedTuple):
    """The kind of loss, and its weights."""

    ranking: bool
    binary: bool
    scale: float  # s
    confidence: float
    penalty: float  # α
    balance: float  # β, for codes.
    ridge: float  # On the squared length of real-valued factors.

    def relaxed(self, ridge: float) -> "Objective":
        """Return the same loss on real-valued factors."""
        return self._replace(binary=False, scale=1.0, balance=0.0, ridge=float(ridge))


def towers(ids: np.ndarray, features: Csr, shared: np.ndarray, objective: Objective) -> np.ndarray:
    """Sum each row's id factor and other features into its tower. An untrained factor is all zeros."""
    summed = ids + features.scipy() @ shared if len(features.values) else ids.copy()
    if not objective.ranking:
        with_itself = _squares(ids) + features.with_values(features.values**2).scipy() @ _squares(shared)
        summed[:, -1] += objective.scale / 2 * (_squares(summed) - with_itself)
    return summed


@kernel
def predict(own: np.ndarray, other: np.ndarray, scale: float) -> float:
    """Compute ŷ of two towers."""
    return scale * dot(own[:-1], other) + own[-1] + other[-1]


@allocating_kernel
def predictions(entries: Csr, own: np.ndarray, other: np.ndarray, scale: float) -> np.ndarray:
    found = np.empty(len(entries.values))
    for row in range(len(own)):
        for entry in range(entries.indptr[row], entries.indptr[row + 1]):
            found[entry] = predict(own[row], other[entries.indices[entry]], scale)
    return found


@kernel
def slope(value: float, predicted: float, objective: Objective) -> float:
    """Compute half the loss's derivative by ŷ. For ranking, leave out the ŷ² that `gram` counts."""
    if objective.ranking:
        return objective.confidence * value * (predicted - 1) - 1
    return predicted - value


@kernel
def curvature(value: float, objective: Objective) -> float:
    """Compute half the loss's second derivative by ŷ, less what `gram` counts."""
    return value * objective.confidence if objective.ranking else 1.0


def gram(other: np.ndarray, objective: Objective) -> np.ndarray:
    """Compute Y, with which (h, 1) Y (h, 1)ᵀ is a tower h's sum of ŷ² over these. It is zero for ratings."""
    size = other.shape[1] + 1
    total = np.zeros((size, size))
    for rows in chunks(len(other) if objective.ranking else 0, 4096):
        some = other[rows]
        facing = np.hstack([objective.scale * some[:, :-1], np.ones_like(some[:, -1:]), some[:, -1:]])
        total += facing.T @ facing
    return total


@kernel
def observed_loss(entries: Csr, own: np.ndarray, other: np.ndarray, objective: Objective) -> float:
    """Sum the loss of these entries. For ranking, less their ŷ², which `all_pairs_loss` has."""
    total = 0.0
    for row in range(len(own)):
        for entry in range(entries.indptr[row], entries.indptr[row + 1]):
            value = entries.values[entry]
            predicted = predict(own[row], other[entries.indices[entry]], objective.scale)
            if objective.ranking:
                total += (1 + objective.confidence * value) * (1 - predicted) ** 2 - predicted**2
            else:
                total += (value - predicted) ** 2
    return total


def all_pairs_loss(own: np.ndarray, other_gram: np.ndarray, objective: Objective) -> float:
    """Sum ŷ² over the pairs of these towers with all of the other side. It is zero for ratings."""
    # In its own Gram matrix a tower has its bias and the 1 the other way round.
    order = [*range(own.shape[1] - 1), -1, -2]
    return float(np.sum(gram(own, objective._replace(scale=1.0))[np.ix_(order, order)] * other_gram))


def penalties(factors: np.ndarray, objective: Objective) -> float:
    """Sum α w² and the ridge over these factors."""
    weights = np.sum(factors[:, -1].astype(float) ** 2)
    return float(objective.penalty * weights + objective.ridge * _squares(factors).sum(dtype=float))


def _squares(factors: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", factors[:, :-1], factors[:, :-1])
