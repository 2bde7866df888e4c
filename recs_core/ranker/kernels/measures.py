"""How good an order of users' candidates is. `gains` is users × items, with an entry for each candidate."""

from typing import NamedTuple

import numpy as np

from recs_core.numerics.compiled import allocating_kernel
from recs_core.numerics.sparse import Csr

VALIDATION_TOP_N = 10  # Validation goes by lists this long.


class Quality(NamedTuple):
    """An order's NDCG and its hit rate: the share of the users whose list has a hit."""

    ndcg: float
    hit_rate: float

    @staticmethod
    def of(gains: Csr, scores: np.ndarray, user_count: int) -> "Quality":
        """Measure the order by falling `scores`. `user_count` includes the users whom `gains` lacks.

        The gains must be scaled so that a user's ideal list has a DCG of 1.
        """
        by_user = dcg(gains, scores)
        return Quality(float(by_user.sum()) / user_count, int(np.count_nonzero(by_user)) / user_count)


def dcg(gains: Csr, scores: np.ndarray) -> np.ndarray:
    """Compute each row's DCG@10, with entries ranked by falling `scores`. The earlier entry wins a tie."""
    hits = np.flatnonzero(gains.values)
    hit_rows = np.searchsorted(gains.indptr, hits, "right") - 1
    ranks = _ranks_of(hits, gains.indptr[hit_rows], gains.indptr[hit_rows + 1], scores.astype(float))
    return np.bincount(hit_rows, _discounted(gains.values[hits], ranks), gains.height)


@allocating_kernel
def _ranks_of(hits: np.ndarray, starts: np.ndarray, stops: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Count, for each hit, the entries of its row that beat it. Hits are few, so no row is sorted."""
    ranks = np.zeros(len(hits), np.int64)
    for number, hit in enumerate(hits):
        for rival in range(starts[number], hit):
            ranks[number] += scores[rival] >= scores[hit]
        for rival in range(hit + 1, stops[number]):
            ranks[number] += scores[rival] > scores[hit]
    return ranks


def ideal_dcg(gains: Csr) -> np.ndarray:
    """Compute each row's largest possible DCG@10, which it has when its entries are ranked by their gains."""
    rows = gains.rows
    sorted_gains = gains.values[np.lexsort((-gains.values, rows))]
    ranks = np.arange(len(rows)) - gains.indptr[rows]
    return np.bincount(rows, _discounted(sorted_gains, ranks), gains.height)


def _discounted(gains: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Return what each gain adds to a DCG@10 at its rank, where the first rank is 0."""
    return gains * (ranks < VALIDATION_TOP_N) / np.log2(ranks + 2)
