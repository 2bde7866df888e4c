"""The update of the factor of each user's or item's id, with all other factors fixed.

The objective is quadratic in one factor. This module builds that quadratic from the id's entries, and
`quadratic.descend` lowers it. That module explains the gradient g, the Hessian H and the Jacobian Z.

The rows of `entries` are on the side that is updated: it is queries × items for users, and items × queries
for items. `row_towers` and `column_towers` have a tower for each of its rows and columns.
"""

from typing import NamedTuple

import numpy as np

from dfm_spark.kernels.objective import Objective, loss_curvature, loss_slope, predict
from dfm_spark.kernels.quadratic import descend
from recs_core.numerics.compiled import allocating_kernel, kernel
from recs_core.numerics.sparse import Csr
from recs_core.numerics.vectors import add_scaled

_MAX_JACOBIAN_ROWS = 32_768  # An id's further entries are multiplied out into its Hessian, to bound memory.


class Quadratics(NamedTuple):
    """The loss as a quadratic in each of some items' factors, which have `size` = bits + 1 numbers."""

    hessians: np.ndarray  # items × size × size
    gradients: np.ndarray  # items × size


@allocating_kernel
def update_ids(
    factors: np.ndarray,
    indptr: np.ndarray,
    entries: Csr,
    row_towers: np.ndarray,
    column_towers: np.ndarray,
    column_gram: np.ndarray,
    delegates: np.ndarray,
    fit_weight: bool,
    objective: Objective,
) -> None:
    """Update the factor of each user, or of each item, in place. Ids without entries stay as they are.

    Id n has the rows `indptr[n]` to `indptr[n + 1]` of `entries`: a user's queries, or an item's one row. No
    two ids share a row, so each has a problem of its own. `column_gram` is the `all_pairs_gram` of the
    columns' towers, and `delegates` has each id's row of the delegate D.
    """
    size = factors.shape[1]
    gram = column_gram.astype(np.float32)
    hessian = np.empty((size, size), np.float32)
    gradient = np.empty(size, np.float32)
    buffer = np.empty((_MAX_JACOBIAN_ROWS, size), np.float32)
    for index, factor in enumerate(factors):
        first_row = indptr[index]
        stop_row = indptr[index + 1]
        has_entries = entries.indptr[stop_row] > entries.indptr[first_row]
        if not has_entries:
            continue
        _fill_all_pairs_terms(first_row, stop_row, entries, row_towers, gram, hessian, gradient)
        jacobian = _add_entry_terms(
            first_row,
            stop_row,
            entries,
            factor,
            row_towers,
            column_towers,
            objective,
            hessian,
            gradient,
            buffer,
        )
        _penalize_and_descend(factor, hessian, jacobian, gradient, delegates[index], fit_weight, objective)


@allocating_kernel
def add_to_quadratics(
    factors: np.ndarray,
    entries: Csr,
    item_towers: np.ndarray,
    query_towers: np.ndarray,
    objective: Objective,
    quadratics: Quadratics,
) -> None:
    """Add the loss of one batch of entries, items × queries, to each item's Hessian and gradient."""
    buffer = np.empty((_MAX_JACOBIAN_ROWS, factors.shape[1]), np.float32)
    for item, factor in enumerate(factors):
        hessian = quadratics.hessians[item]
        gradient = quadratics.gradients[item]
        jacobian = _add_entry_terms(
            item, item + 1, entries, factor, item_towers, query_towers, objective, hessian, gradient, buffer
        )
        _multiply_out(jacobian, hessian)


@allocating_kernel
def update_from_quadratics(
    factors: np.ndarray,
    quadratics: Quadratics,
    has_entries: np.ndarray,
    delegates: np.ndarray,
    objective: Objective,
) -> None:
    """Update the items' factors in place, once `add_to_quadratics` has seen all of their entries."""
    empty_jacobian = factors[:0]
    fit_weight = True
    for item in range(len(factors)):
        if has_entries[item]:
            hessian = quadratics.hessians[item]
            gradient = quadratics.gradients[item]
            _penalize_and_descend(
                factors[item], hessian, empty_jacobian, gradient, delegates[item], fit_weight, objective
            )


@allocating_kernel
def _fill_all_pairs_terms(
    first_row: int,
    stop_row: int,
    entries: Csr,
    row_towers: np.ndarray,
    column_gram: np.ndarray,
    hessian: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Set an id's Hessian and gradient to those of Σ ŷ² over the pairs of its rows with all columns.

    With Y the `column_gram`, a row with the tower h has Σ ŷ² = (h, 1) Y (h, 1)ᵀ. Each row that has entries
    thus adds Y to the Hessian and Y (h, 1)ᵀ to the gradient, both without the coordinate of the 1.
    """
    size = len(gradient)
    tower_sum = np.zeros(size, np.float32)
    row_count = np.float32(0)
    for row in range(first_row, stop_row):
        if entries.indptr[row + 1] > entries.indptr[row]:
            add_scaled(tower_sum, np.float32(1), row_towers[row])
            row_count += np.float32(1)
    for coordinate in range(size):
        total = row_count * column_gram[coordinate, -1]
        for other in range(size):
            hessian[coordinate, other] = row_count * column_gram[coordinate, other]
            total += column_gram[coordinate, other] * tower_sum[other]
        gradient[coordinate] = total


@allocating_kernel
def _add_entry_terms(
    first_row: int,
    stop_row: int,
    entries: Csr,
    factor: np.ndarray,
    row_towers: np.ndarray,
    column_towers: np.ndarray,
    objective: Objective,
    hessian: np.ndarray,
    gradient: np.ndarray,
    buffer: np.ndarray,
) -> np.ndarray:
    """Add the entries of an id's rows to its gradient, and return their Jacobian as a view of `buffer`.

    Whenever the buffer would overflow, its rows are multiplied out into `hessian`, and are not returned.
    """
    capacity = len(buffer)
    used = 0
    for row in range(first_row, stop_row):
        for start in range(entries.indptr[row], entries.indptr[row + 1], capacity):
            stop = min(start + capacity, entries.indptr[row + 1])
            entry_count = stop - start
            if used + entry_count > capacity:
                _multiply_out(buffer[:used], hessian)
                used = 0
            new_rows = buffer[used : used + entry_count]
            _gather_towers(column_towers, entries.indices[start:stop], new_rows)
            _differentiate(new_rows, entries.values[start:stop], factor, row_towers[row], objective, gradient)
            used += entry_count
    return buffer[:used]


@kernel
def _gather_towers(towers: np.ndarray, indices: np.ndarray, gathered: np.ndarray) -> None:
    """Set `gathered` to `towers[indices]`. In a loop that only copies, the reads from memory can overlap."""
    for row in range(len(indices)):
        source = towers[indices[row]]
        target = gathered[row]
        for coordinate in range(len(target)):
            target[coordinate] = source[coordinate]


@kernel
def _differentiate(
    column_towers: np.ndarray,
    values: np.ndarray,
    factor: np.ndarray,
    row_tower: np.ndarray,
    objective: Objective,
    gradient: np.ndarray,
) -> None:
    """Add one row's entries to the gradient, and overwrite each entry's column tower with its Jacobian row.

    For a column's vector q, the derivative of ŷ by the factor is (s q, 1). The gradient gains that times
    the loss's slope, and the Jacobian row is that times the square root of the loss's curvature.
    """
    bits = len(factor) - 1
    scale = np.float32(objective.scale)
    for entry in range(len(values)):
        tower = column_towers[entry]
        value = values[entry]
        predicted = predict(row_tower, tower, objective.scale)
        slope = np.float32(loss_slope(value, predicted, objective))
        root_curvature = np.float32(np.sqrt(loss_curvature(value, objective)))
        if not objective.ranking:
            # For ratings, the factor also pairs with the other features of its own tower.
            for bit in range(bits):
                tower[bit] += row_tower[bit] - factor[bit]
        for bit in range(bits):
            gradient[bit] += slope * scale * tower[bit]
            tower[bit] *= root_curvature * scale
        gradient[bits] += slope
        tower[bits] = root_curvature


@allocating_kernel
def _multiply_out(jacobian: np.ndarray, hessian: np.ndarray) -> None:
    """Add ZᵀZ to the Hessian, where Z is the Jacobian."""
    if len(jacobian) > 0:
        add_scaled(hessian.ravel(), np.float32(1), np.dot(jacobian.T, jacobian).ravel())


@allocating_kernel
def _penalize_and_descend(
    factor: np.ndarray,
    hessian: np.ndarray,
    jacobian: np.ndarray,
    gradient: np.ndarray,
    delegate: np.ndarray,
    fit_weight: bool,
    objective: Objective,
) -> None:
    """Add ridge · ‖b‖² + α w² − 2β ⟨b, delegate⟩ to the loss's quadratic, and move `factor` to lower it.

    For a real-valued factor, `delegate` is empty.
    """
    bits = len(factor) - 1
    for coordinate in range(len(factor)):
        strength = objective.ridge if coordinate < bits else objective.penalty
        hessian[coordinate, coordinate] += strength
        gradient[coordinate] += strength * factor[coordinate]
    for bit in range(len(delegate)):
        gradient[bit] -= objective.balance * delegate[bit]
    descend(factor, hessian, jacobian, gradient, objective.binary, fit_weight)
