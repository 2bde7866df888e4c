"""Holding out some entries of a sample of users, and measuring how well a model predicts those entries.

`training/selection.py` chooses DFM's settings with this split. It is not the dataset's hold-out split in
recs_core/dataset/splitting.py, which divides events with Spark jobs and builds a new dataset. This split runs
inside one task, on queries that are built already and are in memory. Its random draws decide which settings
are chosen, so changing them changes the published tables.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dfm_spark.kernels.objective import Objective, predict_entries
from dfm_spark.kernels.queries import Queries
from recs_core.numerics import sparse
from recs_core.numerics.compiled import allocating_kernel
from recs_core.numerics.matrix import keep_entries
from recs_core.numerics.ranges import chunks
from recs_core.numerics.sparse import Csr

_HELD_OUT_SHARE = 0.15
_MAX_RANKED_QUERIES = 3000
_QUERIES_PER_CHUNK = 128
_HALF_CREDIT_RANK = 15
_POPULAR_RIVALS = 3000
_OTHER_RIVALS = 3000


class QuerySplit(NamedTuple):
    """Queries whose entries are divided in two. Only the items that occur in them are numbered."""

    training: Queries
    held_out: Csr  # The other entries of the same queries.
    items: np.ndarray  # For each column of both parts, the item's index in the catalogue.


def sample_users(queries: Queries, share: float, seed: int) -> Queries:
    """Keep all the queries of a random share of a block's users, as a sample to choose DFM's settings on."""
    is_sampled_user = np.random.default_rng(seed).random(queries.user_count) < share
    is_sampled_query = is_sampled_user[queries.user_rows]
    indptr = sparse.offsets(np.diff(queries.indptr)[is_sampled_user])
    return Queries(indptr, queries.features.take(is_sampled_query), queries.entries.take(is_sampled_query))


def hold_out_entries(samples: Sequence[Queries], seed: int) -> QuerySplit:
    """Join the blocks' samples, and hold out the entries of a random share of the (user, item) pairs.

    A pair is held out of all of the user's queries. Left in one query, it would favour settings that overfit.

    Returns the queries with their training entries, the held-out entries, and the item index of each column,
    since only the items that occur in the samples are numbered.
    """
    queries = Queries(
        indptr=sparse.offsets(np.concatenate([np.diff(sample.indptr) for sample in samples])),
        features=sparse.stack(sample.features for sample in samples),
        entries=sparse.stack(sample.entries for sample in samples),
    )
    items, columns = np.unique(queries.entries.indices, return_inverse=True)
    entries = sparse.csr(queries.entries.indptr, columns, queries.entries.values, len(items))

    pair_keys = queries.user_rows[entries.rows] * len(items) + columns
    pairs, pair_of_entry = np.unique(pair_keys, return_inverse=True)
    is_held_out_pair = np.random.default_rng(seed).random(len(pairs)) < _HELD_OUT_SHARE
    is_held_out = is_held_out_pair[pair_of_entry]
    training = queries._replace(entries=keep_entries(entries, ~is_held_out))
    return QuerySplit(training, keep_entries(entries, is_held_out), items)


def held_out_quality(
    held_out: Csr, training: Queries, query_towers: np.ndarray, item_towers: np.ndarray, objective: Objective
) -> float:
    """Measure a model on the held-out entries. Higher is better, so ratings get minus the squared error.

    The measure chooses DFM's settings. Ranking gets a sum of credits, each larger the higher a held-out item
    ranks.
    """
    if objective.ranking:
        return _ranking_credit(held_out, training, query_towers, item_towers, objective.scale)
    errors = predict_entries(held_out, query_towers, item_towers, objective.scale) - held_out.values
    return -float(np.mean(errors**2))


def _ranking_credit(
    held_out: Csr, training: Queries, query_towers: np.ndarray, item_towers: np.ndarray, scale: float
) -> float:
    """Measure how high a model ranks the held-out items, on an evenly spaced sample of the queries.

    A held-out entry with the weight W earns W / (1 + rank / 15). Its rank counts from 0, among the items that
    the user does not have in training, and with many items is estimated from a sample. W is divided by the
    user's number of held-out entries, so that users count alike however many queries they have.
    """
    user_rows = training.user_rows
    training_by_user = training.entries_by_user
    held_out_counts = np.diff(held_out.indptr[training.indptr])  # For each user.
    queries = np.flatnonzero(held_out.has_entries)
    sampled_queries = queries[:: 1 + len(queries) // _MAX_RANKED_QUERIES]

    rivals, rival_weights = _rivals(training.entries)
    rival_towers = item_towers[rivals]
    rival_of_item = np.full(len(item_towers), len(rivals))  # The other items go to a spare last column.
    rival_of_item[rivals] = np.arange(len(rivals))

    credit = 0.0
    for chunk in chunks(len(sampled_queries), _QUERIES_PER_CHUNK):
        rows = sampled_queries[chunk]
        scaled_towers = np.float32(scale) * query_towers[rows]
        scaled_towers[:, -1] = 1  # The product then adds the item's bias. The query's bias changes no rank.
        labels = held_out.take(rows)
        label_scores = np.einsum("ij,ij->i", scaled_towers[labels.rows], item_towers[labels.indices])
        scores = np.empty((len(rows), len(rivals) + 1), np.float32)
        scores[:, :-1] = scaled_towers @ rival_towers.T
        seen = training_by_user.take(user_rows[rows])
        scores[seen.rows, rival_of_item[seen.indices]] = -np.inf

        ranks = _ranks(scores, rival_weights, labels.rows, rival_of_item[labels.indices], label_scores)
        weights = labels.values / held_out_counts[user_rows[rows]][labels.rows]
        credit += np.sum(weights / (1 + ranks / _HALF_CREDIT_RANK))
    return credit


def _rivals(entries: Csr) -> tuple[np.ndarray, np.ndarray]:
    """Choose the items that a held-out item is ranked against, and say how many items each stands for.

    They are the most popular items, and an evenly spaced sample of the others.
    """
    by_popularity = np.argsort(-np.bincount(entries.indices, minlength=entries.width), kind="stable")
    popular = by_popularity[:_POPULAR_RIVALS]
    others = by_popularity[_POPULAR_RIVALS:]
    stride = 1 + len(others) // _OTHER_RIVALS
    rivals = np.concatenate([popular, others[::stride]])
    return rivals, np.where(np.arange(len(rivals)) < len(popular), 1, stride).astype(np.int32)


@allocating_kernel
def _ranks(
    scores: np.ndarray, weights: np.ndarray, rows: np.ndarray, own_columns: np.ndarray, own_scores: np.ndarray
) -> np.ndarray:
    """Estimate each held-out entry's rank: the `weights` of the other rivals that score at least as high.

    `scores` has a row for each query, and a column for each rival. Entry n is of the query `rows[n]`, and its
    item has the column `own_columns[n]`. An item that is no rival has a spare last column, whose numbers mean
    nothing, so its score is in `own_scores[n]`.
    """
    ranks = np.zeros(len(rows))
    for entry, row in enumerate(rows):
        rival_scores = scores[row]
        own_column = own_columns[entry]
        is_rival = own_column < len(weights)
        # Equal codes must tie, so a rival's score is taken from the same product as the others'.
        own_score = rival_scores[own_column] if is_rival else own_scores[entry]
        count = np.int32(0)  # A vector register holds twice as many int32 as int64.
        for rival in range(len(weights)):
            count = np.int32(count + weights[rival] * np.int32(rival_scores[rival] >= own_score))
        ranks[entry] = count - (weights[own_column] if is_rival else 0)
    return ranks
