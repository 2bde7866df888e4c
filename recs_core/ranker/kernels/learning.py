"""Learning from the sampled users, and checking the result on users that it has not seen.

Each of a few networks learns from all but one fold of the users, and is checked on that fold. So every user
counts in the check, and the mean of the networks, which is what serves, has learned from all of them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.sparse import Csr
from recs_core.ranker.kernels.network import Network, Scaling, mean_of, train
from recs_core.ranker.kernels.signals import group_of, row_totals

VALIDATION_TOP_N = 10  # The check goes by the NDCG of lists this long.
_FOLDS = 4
# One period shows only a few items rise and fall, so each network also leans a little on the latest trend.
_LATEST_TREND, _LEANING = "trend.day", 0.15


class Examples(NamedTuple):
    """The candidates of the sampled users who chose at least one of theirs, and counts of all the sampled."""

    names: list[str]
    signals: np.ndarray  # signals × pairs
    gains: Csr  # users × candidates, the model's own first and in its order. An ideal list has a DCG of 1.
    hashes: np.ndarray
    users: int  # Who chose something that they could have been given.
    choices: int


class RankingModel(NamedTuple):
    """The function from signals to a score."""

    names: list[str]
    scaling: Scaling
    network: Network


class ValidationScores(NamedTuple):
    """How a ranker did on held-out users, as the manifest has it."""

    users: int
    ndcg: float
    fixed_ndcg: float
    candidate_recall: float  # The share of their choices that were among their candidates.
    worth: dict[str, float]  # The NDCG that is lost without each group of signals.


def dcg(values: Csr, keys: np.ndarray) -> np.ndarray:
    """Compute each row's DCG, with its entries in the order of falling keys."""
    rows, gained = values.rows, np.flatnonzero(values.values)
    indptr, rivals = sparse.entries_of(values.indptr, rows[gained])
    own = np.repeat(gained, np.diff(indptr))
    is_ahead = (keys[rivals] > keys[own]) | ((keys[rivals] == keys[own]) & (rivals < own))
    ranks = row_totals(np.add, is_ahead.astype(np.int32), indptr)
    return np.bincount(
        rows[gained], values.values[gained] * (ranks < VALIDATION_TOP_N) / np.log2(ranks + 2), values.height
    )


def ideal_dcg(gains: Csr) -> np.ndarray:
    """Compute each row's largest possible DCG."""
    rows = gains.rows
    ranks, in_order = (
        np.arange(len(rows)) - gains.indptr[rows],
        gains.values[np.lexsort((-gains.values, rows))],
    )
    return np.bincount(rows, in_order * (ranks < VALIDATION_TOP_N) / np.log2(ranks + 2), gains.height)


def concatenate_examples(blocks: Sequence[Examples]) -> Examples:
    return Examples(
        names=blocks[0].names,
        signals=np.hstack([block.signals for block in blocks]),
        gains=sparse.stack(block.gains for block in blocks),
        hashes=np.concatenate([block.hashes for block in blocks]),
        users=sum(block.users for block in blocks),
        choices=sum(block.choices for block in blocks),
    )


def learn(examples: Examples, seed: int, has_times: bool = False) -> tuple[RankingModel, ValidationScores]:
    """Learn from the examples, whose signals this overwrites."""
    gains, groups = examples.gains, np.array(list(map(group_of, examples.names)))
    scaling, random = Scaling.of(examples.signals), np.random.default_rng(seed)
    inputs = np.ascontiguousarray(scaling.apply(examples.signals).T)
    targets = gains.values / np.float32(gains.row_sums().mean())
    in_order = np.argsort(examples.hashes, kind="stable")
    folds = [in_order[fold::_FOLDS] for fold in range(_FOLDS)]
    others = [in_order[np.arange(len(in_order)) % _FOLDS != fold] for fold in range(_FOLDS)]
    networks = [train(inputs, targets, gains.indptr, users, groups == "trend", random) for users in others]
    if has_times and (factor := scaling.factors[latest := examples.names.index(_LATEST_TREND)]):
        for network in networks:
            network.linear[latest] += _LEANING / factor

    told = sorted(set(groups[scaling.factors > 0].tolist()) - {"user"})  # A user's own signals order nothing.
    sums = sum(
        _checked(x, inputs, gains, fold, groups, told) for x, fold in zip(networks, folds, strict=True)
    )
    ndcg, *without = (np.asarray(sums) / examples.users).tolist()
    check = ValidationScores(
        users=examples.users,
        ndcg=ndcg,
        fixed_ndcg=float(dcg(gains, -np.arange(len(targets))).sum()) / examples.users,
        candidate_recall=int(np.count_nonzero(targets)) / examples.choices,
        worth={group: ndcg - less for group, less in zip(told, without, strict=True)},
    )
    return RankingModel(examples.names, scaling, mean_of(networks)), check


def _checked(
    network: Network, inputs: np.ndarray, gains: Csr, users: np.ndarray, groups: np.ndarray, told: list[str]
) -> np.ndarray:
    """Sum these users' NDCG, and then the same with each group's signals at the user's mean."""
    indptr, pairs = sparse.entries_of(gains.indptr, users)
    gains, inputs = sparse.csr(indptr, gains.indices[pairs], gains.values[pairs], gains.width), inputs[pairs]
    means = (np.add.reduceat(inputs, indptr[:-1]) / np.diff(indptr)[:, None].astype(np.float32))[gains.rows]
    variants = (np.where(groups == group, means, inputs) for group in ["", *told])
    return np.array([dcg(gains, network.scores(variant)).sum() for variant in variants])
