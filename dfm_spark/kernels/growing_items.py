"""The step that an update takes for new and growing items, which sees only their new entries.

A new item has no others, and is solved as in training. A known item's factor was the best for its earlier
entries, so those pull it nowhere, and only resist a move. The new entries stand in for them as a sample of
the item's users: with three earlier entries for each new one, the entries' curvature counts four times.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dfm_spark.kernels.delegates import no_delegate_rows
from dfm_spark.kernels.descent import Quadratics, add_to_quadratics, update_from_quadratics
from dfm_spark.kernels.fold_in import starting_codes
from dfm_spark.kernels.items import QueryBatch, all_pairs_quadratics, join_by_item
from dfm_spark.kernels.objective import Objective


class GrowingItems(NamedTuple):
    """Items whose factors are to move, with a row for each in every array."""

    factors: np.ndarray
    towers: np.ndarray
    earlier_counts: np.ndarray  # The entries that each factor has learned from so far.

    def between(self, rows: slice) -> "GrowingItems":
        return GrowingItems(self.factors[rows], self.towers[rows], self.earlier_counts[rows])


def moved_factors(
    items: GrowingItems, new_entries: Iterable[QueryBatch], query_gram: np.ndarray, objective: Objective
) -> np.ndarray:
    """Return the items' factors after one step of the ranking loss on their new entries, queries held fixed.

    `query_gram` is the Gram matrix of all queries' towers at the last refit.
    """
    entries, query_towers = join_by_item(new_entries)
    is_new = items.earlier_counts == 0
    factors = items.factors.copy()
    if objective.binary:  # A step only flips bits, so a code must start as ±1.
        factors[is_new, :-1] = starting_codes(entries, query_towers)[is_new]
    towers = items.towers + (factors - items.factors)

    hessians, gradients = all_pairs_quadratics(towers, query_gram)
    # The step adds the penalties' gradient, with which a known item's must come to zero.
    penalties = np.append(np.full(factors.shape[1] - 1, objective.ridge), objective.penalty)
    gradients[~is_new] = -penalties * factors[~is_new]

    of_entries = Quadratics(np.zeros_like(hessians), gradients)
    add_to_quadratics(factors, entries, towers, query_towers, objective, of_entries)
    curvature_factors = 1 + items.earlier_counts / np.maximum(np.diff(entries.indptr), 1)
    hessians += curvature_factors.astype(np.float32)[:, None, None] * of_entries.hessians

    quadratics = Quadratics(hessians, of_entries.gradients)
    update_from_quadratics(factors, quadratics, entries.has_entries, no_delegate_rows(factors), objective)
    return factors
