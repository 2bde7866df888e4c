"""Factors for users who were not in training: training's update of the users, with all else fixed."""

import numpy as np

from dfm_spark.kernels.delegates import no_delegate_rows
from dfm_spark.kernels.descent import update_ids
from dfm_spark.kernels.objective import all_pairs_gram, sum_towers
from dfm_spark.kernels.queries import Queries
from dfm_spark.kernels.scoring import TowerModel
from recs_core.numerics.sparse import Csr

_UPDATES = 3


def trained_items_gram(model: TowerModel, is_trained_item: np.ndarray) -> np.ndarray:
    """Return the Gram matrix that gives the ranking loss of the items that a user did not choose.

    `is_trained_item` marks the items that had entries in training.
    """
    return all_pairs_gram(model.item_towers, model.objective, is_trained_item)


def fit_user_factors(queries: Queries, model: TowerModel, item_gram: np.ndarray) -> np.ndarray:
    """Fold in the users of the queries: repeat training's update of their factors, with the model fixed.

    Returns users × (bits + 1). A user without entries gets zeros. `item_gram` is `trained_items_gram`.
    """
    objective = model.objective
    factors = np.zeros((queries.user_count, model.item_towers.shape[1]), np.float32)
    if objective.binary:
        # A code must start as ±1, since its update only flips bits. The weight in the last column starts at
        # 0.
        factors[:, :-1] = starting_codes(queries.entries_by_user, model.item_towers)
    for _ in range(_UPDATES):
        query_towers = sum_towers(factors[queries.user_rows], queries.features, model.shared, objective)
        # Changes `factors` in place. Unlike in training, no delegate pulls on the codes.
        update_ids(
            factors,
            queries.indptr,
            queries.entries,
            query_towers,
            model.item_towers,
            item_gram,
            no_delegate_rows(factors),
            objective.fits_query_weights,
            objective,
        )
    return factors


def starting_codes(entries: Csr, column_towers: np.ndarray) -> np.ndarray:
    """Return a first code for each row of `entries`: the signs of the weighted sum of its columns' vectors.

    The rows are users and the columns items, or the rows items and the columns queries. A row without
    entries gets zeros.
    """
    sums = entries.times(column_towers)[:, :-1]  # A tower's last column is its bias.
    return np.where(sums < 0, -1, 1) * entries.has_entries[:, None]
