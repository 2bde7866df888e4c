"""Factors for users who were not in training: training's update of the users, with all else fixed."""

import numpy as np

from dfm_spark.kernels.delegates import no_delegate_rows
from dfm_spark.kernels.descent import update_ids
from dfm_spark.kernels.objective import all_pairs_gram, sum_towers
from dfm_spark.kernels.queries import Queries
from dfm_spark.kernels.scoring import TowerModel

_UPDATES = 3


def fit_user_factors(queries: Queries, model: TowerModel, is_trained_item: np.ndarray) -> np.ndarray:
    """Return a factor for each user of the queries. A user without entries gets zeros."""
    objective = model.objective
    factors = np.zeros((queries.user_count, model.item_towers.shape[1]), np.float32)
    if objective.binary:
        factors[:, :-1] = _starting_codes(queries, model.item_towers)
    item_gram = all_pairs_gram(model.item_towers[is_trained_item], objective)
    for _ in range(_UPDATES):
        query_towers = sum_towers(factors[queries.user_rows], queries.features, model.shared, objective)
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


def _starting_codes(queries: Queries, item_towers: np.ndarray) -> np.ndarray:
    """Return the signs of the weighted sum of each user's items' vectors, or zeros if there are none."""
    entries = queries.entries_by_user
    item_sums = entries.scipy() @ item_towers[:, :-1]
    return np.where(item_sums < 0, -1, 1) * entries.has_entries[:, None]
