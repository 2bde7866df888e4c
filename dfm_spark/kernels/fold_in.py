"""Factors for users who were not in training: the users' step, with all else as it was trained."""

import numpy as np

from dfm_spark.kernels.descent import update_ids
from dfm_spark.kernels.objective import gram, towers
from dfm_spark.kernels.queries import Queries
from dfm_spark.kernels.scoring import Scorer

_STEPS = 3


def folded_in(queries: Queries, scorer: Scorer, trained_items: np.ndarray) -> np.ndarray:
    objective, shared, items = scorer
    factors = np.zeros((len(queries.starts) - 1, items.shape[1]), np.float32)
    if objective.binary:  # A code starts from the signs of its items' sum.
        by_user = queries.entries._replace(starts=queries.entries.starts[queries.starts])
        factors[:, :-1] = np.where(by_user.scipy() @ items[:, :-1] < 0, -1, 1) * by_user.filled[:, None]
    item_gram, no_pull = gram(items[trained_items], objective), np.zeros((len(factors), 0), np.float32)
    (starts, features, entries), weighted = queries, not objective.ranking
    for _ in range(_STEPS):
        own = towers(factors[queries.owners], features, shared, objective)
        update_ids(factors, starts, entries, own, items, item_gram, no_pull, weighted, objective)
    return factors
