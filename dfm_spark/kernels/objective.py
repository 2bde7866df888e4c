"""The prediction ŷ and the terms of the objective, for codes and for real-valued factors alike.

A feature's *factor* is a row of bits + 1 numbers: its vector b (a code of ±1, or real values), and then its
weight w. A feature that training never met has a factor of zeros. A *tower* has the same layout: the vector
Σ x b over the features of a query or of an item, and then a *bias*. For the vectors p and q of two towers,

    ŷ = s ⟨p, q⟩ + the query's bias + the item's bias.

ŷ is symmetric, so `entries` may be queries × items or items × queries. `row_towers` then has a tower for each
row of `entries`, and `column_towers` for each column. docs/dfm.md has the formulas in full.
"""

from typing import NamedTuple

import numpy as np

from recs_core.numerics.compiled import allocating_kernel, kernel
from recs_core.numerics.ranges import chunks
from recs_core.numerics.sparse import Csr
from recs_core.numerics.vectors import dot

_GRAM_CHUNK_ROWS = 4096


class Objective(NamedTuple):
    """What training minimises: the kind of loss, and the coefficient of each term."""

    ranking: bool  # Whether the loss is that of ranking, and not that of ratings.
    binary: bool  # Whether the factors are codes, and not real values.
    scale: float  # s, which multiplies the product of two vectors in ŷ.
    confidence: float  # c. For ranking, an entry with the value W counts 1 + c W times.
    penalty: float  # α, on the squared weights.
    balance: float  # β, on the agreement of codes with their delegate.
    ridge: float  # On the squared vectors of real-valued factors.

    @property
    def fits_query_weights(self) -> bool:
        """Whether a query's features get weights. For ranking they do not: they add to all items alike."""
        return not self.ranking

    def relaxed(self, ridge: float) -> "Objective":
        """Return the objective with the same loss for real-valued factors, with a `ridge` on their vectors.

        Such vectors can take any length and have no delegate, so they need neither a scale nor a balance.
        """
        return self._replace(binary=False, scale=1.0, balance=0.0, ridge=float(ridge))


def sum_towers(id_factors: np.ndarray, features: Csr, shared: np.ndarray, objective: Objective) -> np.ndarray:
    """Return each query's or item's tower: the factor of its id, plus Σ x · factor over its shared features.

    `features` holds x as rows × shared features, and `shared` has the factor of each shared feature. For
    ratings, the bias also includes the pairs of features within the tower.
    """
    has_features = len(features.values) > 0
    towers = id_factors + features.scipy() @ shared if has_features else id_factors.copy()
    if not objective.ranking:
        towers[:, -1] += pairs_within_towers(towers, id_factors, features, shared, objective.scale)
    return towers


def pairs_within_towers(
    towers: np.ndarray, id_factors: np.ndarray, features: Csr, shared: np.ndarray, scale: float
) -> np.ndarray:
    """Return for each tower the part of a predicted rating that comes from pairs of its own features.

    That is scale · Σ_{r<q} ⟨b_r, b_q⟩ x_r x_q, computed as scale / 2 · (‖Σ x b‖² − Σ x² ‖b‖²). The features
    are the id, with x = 1, and the shared ones, whose x is in `features` and whose factors are in `shared`.
    """
    squared_features = features.with_values(features.values**2).scipy()
    self_pairs = _squared_lengths(id_factors) + squared_features @ _squared_lengths(shared)
    return scale / 2 * (_squared_lengths(towers) - self_pairs)


@kernel
def predict(row_tower: np.ndarray, column_tower: np.ndarray, scale: float) -> float:
    """Return ŷ = scale · ⟨the two vectors⟩ + both biases, for a query's and an item's tower in any order."""
    # A tower's last number is its bias. `dot` stops at the end of its first argument.
    return scale * dot(row_tower[:-1], column_tower) + row_tower[-1] + column_tower[-1]


@allocating_kernel
def predict_entries(
    entries: Csr, row_towers: np.ndarray, column_towers: np.ndarray, scale: float
) -> np.ndarray:
    """Return ŷ for each entry, in the order of `entries.values`."""
    predictions = np.empty(len(entries.values))
    for row in range(len(row_towers)):
        for entry in range(entries.indptr[row], entries.indptr[row + 1]):
            predictions[entry] = predict(row_towers[row], column_towers[entries.indices[entry]], scale)
    return predictions


@kernel
def rating_loss(rating: float, predicted: float) -> float:
    """Return (y − ŷ)² for one rating y."""
    return (rating - predicted) ** 2


@kernel
def ranking_loss(weight: float, predicted: float, confidence: float) -> float:
    """Return the loss of an item that a query chose, whose target score is 1.

    `weight` is the pair's time-decayed weight, and `confidence` says how much more a heavier pair counts.
    """
    return (1 + confidence * weight) * (1 - predicted) ** 2


@kernel
def observed_loss(
    entries: Csr, row_towers: np.ndarray, column_towers: np.ndarray, objective: Objective
) -> float:
    """Sum the loss over the entries, given a tower for each of their rows and columns.

    For ratings that is the whole loss. Ranking adds `all_pairs_loss`, which pulls every pair's ŷ toward 0.
    """
    total = 0.0
    for row in range(len(row_towers)):
        for entry in range(entries.indptr[row], entries.indptr[row + 1]):
            value = entries.values[entry]
            predicted = predict(row_towers[row], column_towers[entries.indices[entry]], objective.scale)
            if objective.ranking:
                # `all_pairs_loss` charges ŷ² for every pair, but only pairs without an entry owe it.
                total += ranking_loss(value, predicted, objective.confidence) - predicted**2
            else:
                total += rating_loss(value, predicted)
    return total


@kernel
def loss_slope(value: float, predicted: float, objective: Objective) -> float:
    """Return half the derivative by ŷ of an entry's loss. Its `value` is a weight for ranking, or a rating.

    For ranking that loss is (1 + confidence · value) (1 − ŷ)² − ŷ², where the −ŷ² cancels the entry's share
    of a separate sum over all pairs. For ratings it is (value − ŷ)².
    """
    if objective.ranking:
        return objective.confidence * value * (predicted - 1) - 1
    return predicted - value


@kernel
def loss_curvature(value: float, objective: Objective) -> float:
    """Return half the second derivative by ŷ of an entry's loss. Its `value` is a weight or a rating.

    For ranking that loss is (1 + confidence · value) (1 − ŷ)² − ŷ², where the −ŷ² cancels the entry's share
    of a separate sum over all pairs. For ratings it is (value − ŷ)².
    """
    if objective.ranking:
        return value * objective.confidence
    return 1.0


def all_pairs_gram(
    towers: np.ndarray, objective: Objective, is_counted: np.ndarray | None = None
) -> np.ndarray:
    """Sum up one side's towers in a Gram matrix Y, so that ranking can cover all pairs without visiting them.

    Each tower (q, bias) is extended to z = (scale · q, 1, bias), and Y = Σ zᵀz has bits + 2 rows. A
    tower h of the other side has ŷ = ⟨(h, 1), z⟩, so its Σ ŷ² over all `towers` is (h, 1) Y (h, 1)ᵀ. The
    loss of ratings has no such sum, and so their Y is zero. With `is_counted`, only its towers count.
    """
    size = towers.shape[1] + 1
    gram = np.zeros((size, size))
    if not objective.ranking:
        return gram
    for rows in chunks(len(towers), _GRAM_CHUNK_ROWS):
        counted = towers[rows] if is_counted is None else towers[rows][is_counted[rows]]
        vectors = counted[:, :-1]
        biases = counted[:, -1:]
        extended = np.hstack([objective.scale * vectors, np.ones_like(biases), biases])
        gram += extended.T @ extended
    return gram


def all_pairs_loss(
    towers: np.ndarray,
    other_side_gram: np.ndarray,
    objective: Objective,
    is_counted: np.ndarray | None = None,
) -> float:
    """Sum ŷ² over all pairs of these towers with the other side's, which is a term of the ranking loss.

    `other_side_gram` is the Gram matrix of the other side's rows (scale · vector, 1, bias). The sum is its
    inner product with Σ (h, 1)ᵀ(h, 1) over the `towers` h, or those in `is_counted`. It is zero for ratings.
    """
    bits = towers.shape[1] - 1
    # The scale is in `other_side_gram` already.
    gram = all_pairs_gram(towers, objective._replace(scale=1.0), is_counted)
    # `gram` is in the order (vector, 1, bias), and (h, 1) is in the order (vector, bias, 1).
    last_two_swapped = [*range(bits), bits + 1, bits]
    return float(np.sum(gram[np.ix_(last_two_swapped, last_two_swapped)] * other_side_gram))


def penalty_term(factors: np.ndarray, objective: Objective) -> float:
    """Return the objective's term penalty · Σ w² + ridge · Σ ‖b‖² over the factors. Codes have no ridge."""
    squared_weights = np.sum(factors[:, -1].astype(float) ** 2)
    squared_vectors = _squared_lengths(factors).sum(dtype=float)
    return float(objective.penalty * squared_weights + objective.ridge * squared_vectors)


def balance_term(agreement: float, objective: Objective) -> float:
    """Return the objective's reward for balanced bits, given the `agreement` tr(BᵀD) of codes and delegate.

    It is negative, since training minimises the objective.
    """
    return -2 * objective.balance * agreement


def _squared_lengths(factors: np.ndarray) -> np.ndarray:
    """Return ‖b‖² of each factor's or tower's vector, which is all but its last column."""
    vectors = factors[:, :-1]
    return np.einsum("ij,ij->i", vectors, vectors)
