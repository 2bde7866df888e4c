"""A sample of users with some of their entries held out, and how well a model finds those."""

from collections.abc import Sequence

import numpy as np

from dfm_spark.kernels.objective import Objective, predictions
from dfm_spark.kernels.queries import Queries
from recs_core.kernels import sparse
from recs_core.kernels.compiled import allocating_kernel
from recs_core.kernels.ranges import chunks
from recs_core.kernels.sparse import Csr

_HELD_SHARE, _MOST_JUDGED = 0.15, 3000
_HALF_CREDIT_RANK = 15


def sample_users(queries: Queries, share: float, seed: int) -> Queries:
    chosen = np.random.default_rng(seed).random(len(queries.starts) - 1) < share
    rows = chosen[queries.owners]
    starts = sparse.offsets(np.diff(queries.starts)[chosen])
    return Queries(starts, queries.features.take(rows), queries.entries.take(rows))


def split(samples: Sequence[Queries], seed: int) -> tuple[Queries, Csr, np.ndarray]:
    """The queries to train on, their held-out entries, and the items that both are now numbered by."""
    entries = sparse.stack(sample.entries for sample in samples)
    items, columns = np.unique(entries.columns, return_inverse=True)
    held = np.random.default_rng(seed).random(len(columns)) < _HELD_SHARE

    def only(kept: np.ndarray) -> Csr:
        starts = sparse.offsets(np.bincount(entries.rows[kept], minlength=entries.height))
        return sparse.csr(starts, columns[kept], entries.values[kept], len(items))

    starts = sparse.offsets(np.concatenate([np.diff(sample.starts) for sample in samples]))
    return (
        Queries(starts, sparse.stack(sample.features for sample in samples), only(~held)),
        only(held),
        items,
    )


def quality(held: Csr, trained: Csr, queries: np.ndarray, items: np.ndarray, objective: Objective) -> float:
    """Higher is better: minus the squared error of ratings, or else credit for high ranks, weighted by W."""
    if not objective.ranking:
        return -float(np.mean((predictions(held, queries, items, objective.scale) - held.values) ** 2))
    judged = np.flatnonzero(held.filled)
    judged, credit = judged[:: 1 + len(judged) // _MOST_JUDGED], 0.0
    for chunk in chunks(len(judged), 128):
        rows = judged[chunk]
        facing = np.float32(objective.scale) * queries[rows]
        facing[:, -1] = 1
        scores, known, hidden = facing @ items.T, trained.take(rows), held.take(rows)
        scores[known.rows, known.columns] = -np.inf
        # Each query counts alike, however many entries it has.
        shares = hidden.values / np.diff(hidden.starts)[hidden.rows]
        credit += np.sum(shares / (1 + _ranks(scores, hidden) / _HALF_CREDIT_RANK))
    return credit


@allocating_kernel
def _ranks(scores: np.ndarray, entries: Csr) -> np.ndarray:
    ranks = np.zeros(len(entries.columns))
    for row, cells in enumerate(scores):
        for entry in range(entries.starts[row], entries.starts[row + 1]):
            bar, ahead = cells[entries.columns[entry]], 0
            for item in range(len(cells)):
                ahead += cells[item] >= bar
            ranks[entry] = ahead - 1
    return ranks
