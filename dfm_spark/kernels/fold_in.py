"""Factors for users who were not in training: the users' step, with all else as it was trained."""

import numpy as np

from dfm_spark.kernels.descent import update_ids
from dfm_spark.kernels.objective import gram, towers
from dfm_spark.kernels.queries import Queries
from dfm_spark.kernels.scoring import ItemTowers

_STEPS = 3


def folded_in(queries: Queries, model: ItemTowers, trained_items: np.ndarray) -> np.ndarray:
    objective, shared, items, _ = model
    factors = np.zeros((len(queries.indptr) - 1, items.shape[1]), np.float32)
    if objective.binary:  # A code starts from the signs of its items' sum.
        by_user = queries.entries._replace(indptr=queries.entries.indptr[queries.indptr])
        factors[:, :-1] = np.where(by_user.scipy() @ items[:, :-1] < 0, -1, 1) * by_user.filled[:, None]
    item_gram, no_pull = gram(items[trained_items], objective), np.zeros((len(factors), 0), np.float32)
    (indptr, features, entries), weighted = queries, not objective.ranking
    for _ in range(_STEPS):
        own = towers(factors[queries.owners], features, shared, objective)
        update_ids(factors, indptr, entries, own, items, item_gram, no_pull, weighted, objective)
    return factors
