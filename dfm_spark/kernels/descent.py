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
from recs_core.numerics.prefetching import ROWS_AHEAD, prefetch_dense_row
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

    `entries` is queries × items for users, and items × queries for items, with a tower for each of its rows
    and columns. Id n has the rows `indptr[n]` to `indptr[n + 1]`: a user's queries, or an item's one row. No
    two ids share a row, so the objective is a separate quadratic in each id's factor.

    `column_gram` is a Gram matrix of the columns' towers, which gives the ranking loss of the pairs without
    an entry. `delegates` has each id's row of the delegate. The weights change only if `fit_weight`.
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
        # Overwrite `hessian` and `gradient` with those of Σ ŷ² over all columns, which is zero for ratings.
        _fill_all_pairs_terms(first_row, stop_row, entries, row_towers, gram, hessian, gradient)
        # Add the entries' loss. Its Hessian is ZᵀZ, where Z has a row for each entry. The rows that fit in
        # `buffer` come back as `jacobian`, and only the others are added to `hessian`.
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
    """Add the loss of some queries' entries, items × queries, to each item's Hessian and gradient in place.

    The loss is quadratic in an item's factor. Summing that quadratic over a few queries at a time lets
    `update_from_quadratics` update items whose entries do not all fit in memory. `factors` is only read.
    """
    buffer = np.empty((_MAX_JACOBIAN_ROWS, factors.shape[1]), np.float32)
    for item, factor in enumerate(factors):
        hessian = quadratics.hessians[item]
        gradient = quadratics.gradients[item]
        # The item's entries are the rows `item` to `item + 1`. This call adds them all to the gradient. Their
        # Hessian is ZᵀZ, where Z has a row for each entry: it adds the rows that overflow `buffer`, and
        # returns the others.
        jacobian = _add_entry_terms(
            item, item + 1, entries, factor, item_towers, query_towers, objective, hessian, gradient, buffer
        )
        _multiply_out(jacobian, hessian)  # Adds ZᵀZ of the returned rows, so each entry counts once.


@allocating_kernel
def update_from_quadratics(
    factors: np.ndarray,
    quadratics: Quadratics,
    has_entries: np.ndarray,
    delegates: np.ndarray,
    objective: Objective,
) -> None:
    """Update the items' factors in place, from the loss's Hessian and gradient over all their entries.

    `delegates` has each item's row of the delegate. An item without entries stays as it is.
    """
    empty_jacobian = factors[:0]  # No entry is passed apart, since the Hessians include them all.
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
    """Set a user's or an item's Hessian and gradient to those of Σ ŷ², over its rows paired with all columns.

    The ranking loss pulls every pair's ŷ toward 0, and this covers them without visiting them. The id has the
    rows `first_row` to `stop_row` of `entries`: a user's queries, or an item's one row.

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
        total = row_count * column_gram[coordinate, -1]  # Y's last column multiplies the 1.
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
    """Add the loss of one user's or item's entries to the `gradient` by its factor. Return their Jacobian.

    The id has the rows `first_row` to `stop_row` of `entries`: a user's queries, or an item's one row. The
    Jacobian Z has a row for each entry, such that ZᵀZ is the entries' Hessian, and is a view of `buffer`.
    Whenever the buffer would overflow, ZᵀZ of its rows is added to `hessian`, and those rows are not
    returned.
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
            # Copy in each entry's column tower. `_differentiate` adds to the gradient, and turns those into
            # rows of Z.
            _gather_towers(column_towers, entries.indices[start:stop], new_rows)
            _differentiate(new_rows, entries.values[start:stop], factor, row_towers[row], objective, gradient)
            used += entry_count
    return buffer[:used]


@kernel
def _gather_towers(towers: np.ndarray, indices: np.ndarray, gathered: np.ndarray) -> None:
    """Set `gathered` to `towers[indices]`."""
    for row in range(len(indices)):
        prefetch_dense_row(towers, indices[min(row + ROWS_AHEAD, len(indices) - 1)])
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

    The row is a query or an item, whose tower includes the `factor` that is being updated. Entry n pairs it
    with `column_towers[n]`, of the other side, and has the weight or rating `values[n]`.

    For a column's vector q, the derivative of ŷ by the factor is (scale · q, 1). The gradient gains that
    times the loss's slope, and the Jacobian row is that times the square root of the loss's curvature. So for
    the Jacobian Z, ZᵀZ is the entries' Hessian.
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
        gradient[bits] += slope  # The coordinate after the bits is the weight.
        tower[bits] = root_curvature


@allocating_kernel
def _multiply_out(jacobian: np.ndarray, hessian: np.ndarray) -> None:
    """Add ZᵀZ to the Hessian in place: the curvature of the entries that have a row in the Jacobian Z."""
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
    """Add ridge · ‖b‖² + penalty · w² − 2 balance · ⟨b, delegate⟩ to the loss, and move `factor` to lower it.

    The loss is a quadratic in the factor, with this `gradient` and the Hessian `hessian` + ZᵀZ for the
    `jacobian` Z, all halved. `factor`, `hessian` and `gradient` change in place, and the weight w only if
    `fit_weight`. For a real-valued factor, `delegate` is empty.
    """
    bits = len(factor) - 1
    for coordinate in range(len(factor)):
        strength = objective.ridge if coordinate < bits else objective.penalty
        hessian[coordinate, coordinate] += strength
        gradient[coordinate] += strength * factor[coordinate]
    for bit in range(len(delegate)):
        gradient[bit] -= objective.balance * delegate[bit]
    descend(factor, hessian, jacobian, gradient, objective.binary, fit_weight)
