"""A sample of users with some of their entries held out, and how well a model finds those."""

from collections.abc import Sequence

import numpy as np

from dfm_spark.kernels.objective import Objective, predictions
from dfm_spark.kernels.queries import Queries
from recs_core.numerics import sparse
from recs_core.numerics.compiled import allocating_kernel
from recs_core.numerics.ranges import chunks
from recs_core.numerics.sparse import Csr

_HELD_SHARE, _MOST_JUDGED = 0.15, 3000
_HALF_CREDIT_RANK = 15


def sample_users(queries: Queries, share: float, seed: int) -> Queries:
    chosen = np.random.default_rng(seed).random(len(queries.indptr) - 1) < share
    rows = chosen[queries.owners]
    indptr = sparse.offsets(np.diff(queries.indptr)[chosen])
    return Queries(indptr, queries.features.take(rows), queries.entries.take(rows))


def split(samples: Sequence[Queries], seed: int) -> tuple[Queries, Csr, np.ndarray]:
    """Return the queries to train on, their held-out entries, and the items that now number both.

    A user's item is held out of all of their queries. Left in one, it would reward learning by heart.
    """
    entries = sparse.stack(sample.entries for sample in samples)
    items, columns = np.unique(entries.indices, return_inverse=True)
    counts = np.concatenate([np.diff(sample.indptr) for sample in samples])
    owners = np.repeat(np.arange(len(counts)), counts)
    pairs, of_entries = np.unique(owners[entries.rows] * len(items) + columns, return_inverse=True)
    held = (np.random.default_rng(seed).random(len(pairs)) < _HELD_SHARE)[of_entries]

    def only(kept: np.ndarray) -> Csr:
        indptr = sparse.offsets(np.bincount(entries.rows[kept], minlength=entries.height))
        return sparse.csr(indptr, columns[kept], entries.values[kept], len(items))

    indptr = sparse.offsets(counts)
    return (
        Queries(indptr, sparse.stack(sample.features for sample in samples), only(~held)),
        only(held),
        items,
    )


def quality(
    held: Csr, trained: Queries, queries: np.ndarray, items: np.ndarray, objective: Objective
) -> float:
    """Measure a model by minus the squared error of ratings, or by a W-weighted credit for high ranks."""
    if not objective.ranking:
        return -float(np.mean((predictions(held, queries, items, objective.scale) - held.values) ** 2))
    judged, owners = np.flatnonzero(held.filled), trained.owners
    by_user = trained.entries._replace(indptr=trained.entries.indptr[trained.indptr])
    held_by_user = np.diff(held.indptr[trained.indptr])
    judged, credit = judged[:: 1 + len(judged) // _MOST_JUDGED], 0.0
    for chunk in chunks(len(judged), 128):
        rows = judged[chunk]
        facing = np.float32(objective.scale) * queries[rows]
        facing[:, -1] = 1
        scores, known, hidden = facing @ items.T, by_user.take(owners[rows]), held.take(rows)
        scores[known.rows, known.indices] = -np.inf
        # Each user counts alike, however many queries and entries they have.
        shares = hidden.values / held_by_user[owners[rows]][hidden.rows]
        credit += np.sum(shares / (1 + _ranks(scores, hidden) / _HALF_CREDIT_RANK))
    return credit


@allocating_kernel
def _ranks(scores: np.ndarray, entries: Csr) -> np.ndarray:
    ranks = np.zeros(len(entries.indices))
    for row, cells in enumerate(scores):
        for entry in range(entries.indptr[row], entries.indptr[row + 1]):
            bar, ahead = cells[entries.indices[entry]], np.int32(0)
            for item in range(len(cells)):
                ahead = np.int32(ahead + np.int32(cells[item] >= bar))  # Twice as many fit a register.
            ranks[entry] = ahead - 1
    return ranks
