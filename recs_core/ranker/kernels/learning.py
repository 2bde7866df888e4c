"""Learning the ranking model from examples, with cross-validation over their users.

Each of a few networks is trained on all but one fold of the users, and validated on that fold. So every user
counts in the validation, and the average of the networks, which is what serves, has learned from all users.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.sparse import Csr
from recs_core.ranker.kernels.network import Network, Scaling, average_networks, train_network
from recs_core.ranker.kernels.pairs import reduce_rows
from recs_core.ranker.kernels.signals import group_of
from recs_core.ranker.kernels.tables import Signals

VALIDATION_TOP_N = 10  # Validation goes by the NDCG of lists this long.
_FOLDS = 4
_LATEST_TREND = "trend.day"
_LATEST_TREND_WEIGHT = 0.15


class Examples(NamedTuple):
    """The candidates of the sampled users who have a *hit*: a candidate that they went on to choose."""

    names: list[str]  # Of the signals.
    signals: np.ndarray  # signals × the entries of `gains`
    # users × items, with an entry for each candidate. The model's own come first, in the model's order.
    # The gains are scaled so that the user's ideal list has a DCG of 1.
    gains: Csr
    hashes: np.ndarray  # A random number for each user, which decides their fold.
    # These two include the sampled users without a hit.
    user_count: int  # Users who chose an item that was not excluded for them.
    label_count: int  # Those users' chosen items.


class RankingModel(NamedTuple):
    """The learned function from a pair's signals to its logit."""

    names: list[str]  # The signals, in the order of the network's inputs.
    scaling: Scaling
    network: Network

    def inputs(self, signals: Signals) -> np.ndarray:
        """Make the network's inputs, pairs × standardised signals, where a pair is a user and an item."""
        # An update may find no item with features, and then has no signals of likeness.
        zeros = np.zeros_like(next(iter(signals.values())))
        by_signal = np.stack([signals.get(name, zeros) for name in self.names])
        return self.scaling.apply(by_signal).T


class ValidationScores(NamedTuple):
    """How a ranker did on users that it was not trained on. The fields are keys of the manifest."""

    users: int
    ndcg: float
    fixed_ndcg: float  # Of the model's own order, the fixed blend.
    candidate_recall: float  # The share of the users' labels that were among their candidates.
    worth: dict[str, float]  # The NDCG that is lost without each group of signals.


def dcg(gains: Csr, scores: np.ndarray) -> np.ndarray:
    """Compute each row's DCG@10, with entries ranked by falling `scores`. The earlier entry wins a tie."""
    # Only a few *hits* have a gain, so no row is sorted. Each hit counts the entries of its row that beat it.
    hits = np.flatnonzero(gains.values)
    hit_rows = gains.rows[hits]
    rivals_indptr, rivals = sparse.entries_of(gains.indptr, hit_rows)
    hit_of_rival = np.repeat(hits, np.diff(rivals_indptr))
    scores_higher = scores[rivals] > scores[hit_of_rival]
    wins_tie = (scores[rivals] == scores[hit_of_rival]) & (rivals < hit_of_rival)
    ranks = reduce_rows(np.add, (scores_higher | wins_tie).astype(np.int32), rivals_indptr)
    return np.bincount(hit_rows, _discounted(gains.values[hits], ranks), gains.height)


def ideal_dcg(gains: Csr) -> np.ndarray:
    """Compute each row's largest possible DCG@10, which it has when its entries are ranked by their gains."""
    rows = gains.rows
    sorted_gains = gains.values[np.lexsort((-gains.values, rows))]
    ranks = np.arange(len(rows)) - gains.indptr[rows]
    return np.bincount(rows, _discounted(sorted_gains, ranks), gains.height)


def _discounted(gains: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Return what each gain adds to a DCG@10 at its rank, where the first rank is 0."""
    return gains * (ranks < VALIDATION_TOP_N) / np.log2(ranks + 2)


def concatenate_examples(parts: Sequence[Examples]) -> Examples:
    """Join the examples of different users, which must have the same signals."""
    return Examples(
        names=parts[0].names,
        signals=np.hstack([part.signals for part in parts]),
        gains=sparse.stack(part.gains for part in parts),
        hashes=np.concatenate([part.hashes for part in parts]),
        user_count=sum(part.user_count for part in parts),
        label_count=sum(part.label_count for part in parts),
    )


def learn(examples: Examples, seed: int, has_times: bool = False) -> tuple[RankingModel, ValidationScores]:
    """Train a network for each fold of the users, and return their average with its validation scores.

    To save memory, `examples.signals` is standardised in place.

    A user's fold goes by their random hash, and each network is validated on the fold that it did not learn
    from. If the log `has_times`, the day's trend gets a fixed extra weight in every network.
    """
    scaling = Scaling.of(examples.signals)
    inputs = np.ascontiguousarray(scaling.apply(examples.signals).T)
    gains = examples.gains
    # The softmax's targets: the gains, scaled so that a user's add up to 1 on average.
    targets = gains.values / np.float32(gains.row_sums().mean())
    # Training adds noise to these signals, so that the network does not memorise single items.
    is_item_signal = np.array([group_of(name) == "trend" for name in examples.names])

    shuffled_users = np.argsort(examples.hashes, kind="stable")
    user_folds = np.arange(len(shuffled_users)) % _FOLDS
    random = np.random.default_rng(seed)
    networks = []
    validation_users = []
    for fold in range(_FOLDS):
        training_users = shuffled_users[user_folds != fold]
        network = train_network(inputs, targets, gains.indptr, training_users, is_item_signal, random)
        if has_times:
            _favour_latest_trend(network, scaling, examples.names)
        networks.append(network)
        validation_users.append(shuffled_users[user_folds == fold])

    scores = _validate(networks, validation_users, examples, inputs, scaling)
    return RankingModel(examples.names, scaling, average_networks(networks)), scores


def _favour_latest_trend(network: Network, scaling: Scaling, names: list[str]) -> None:
    """Change the network so that a logit also gets 0.15 times the day's trend, before that is standardised.

    One period shows only a few items rise and fall, which is too little to learn this weight from.
    """
    signal = names.index(_LATEST_TREND)
    # The network sees (signal − mean) · factor. The factor is zero for a signal that never varied.
    if scaling.factors[signal] != 0:
        network.linear[signal] += _LATEST_TREND_WEIGHT / scaling.factors[signal]


def _validate(
    networks: list[Network],
    validation_users: list[np.ndarray],
    examples: Examples,
    inputs: np.ndarray,
    scaling: Scaling,
) -> ValidationScores:
    """Measure each network on its own validation users, and average over all sampled users.

    The result has the NDCG of the ranker and of the fixed blend, and the share of the labels that were among
    the candidates. A group of signals, such as "trend", has as its `worth` the NDCG that is lost without it.
    `inputs` has the examples' standardised signals, as pairs × signals.
    """
    signal_groups = np.array([group_of(name) for name in examples.names])
    # A signal that never varied has a scaling factor of zero.
    varying_groups = set(signal_groups[scaling.factors > 0].tolist())
    groups = sorted(varying_groups - {"user"})  # A user's own signals are the same for all their candidates.
    masks = [signal_groups == group for group in groups]

    ndcg_sums = np.zeros(1 + len(groups))
    for network, users in zip(networks, validation_users, strict=True):
        ndcg_sums += _ndcg_sums(network, inputs, examples.gains, users, masks)
    ndcg, *ndcgs_without_group = (ndcg_sums / examples.user_count).tolist()

    # A user's candidates begin with the model's own, best first. So falling scores give the fixed blend.
    in_model_order = -np.arange(len(examples.gains.values))
    return ValidationScores(
        users=examples.user_count,
        ndcg=ndcg,
        fixed_ndcg=float(dcg(examples.gains, in_model_order).sum()) / examples.user_count,
        candidate_recall=int(np.count_nonzero(examples.gains.values)) / examples.label_count,
        worth={group: ndcg - without for group, without in zip(groups, ndcgs_without_group, strict=True)},
    )


def _ndcg_sums(
    network: Network, inputs: np.ndarray, gains: Csr, users: np.ndarray, masks: list[np.ndarray]
) -> list[float]:
    """Sum the NDCG of these users: first with all signals, and then without the signals of each mask in turn.

    A signal is taken out by setting it to its mean over the user's candidates. The gains are scaled such that
    a DCG is an NDCG.

    `gains` is users × items, with an entry for each candidate, and `inputs` has a row of signals for each
    entry. A mask marks one group of signals, whose worth the validation reports.
    """
    indptr, entries = sparse.entries_of(gains.indptr, users)
    gains = sparse.csr(indptr, gains.indices[entries], gains.values[entries], gains.width)
    inputs = inputs[entries]
    user_means = np.add.reduceat(inputs, indptr[:-1]) / np.diff(indptr)[:, None].astype(np.float32)
    mean_inputs = user_means[gains.rows]

    sums = [dcg(gains, network.scores(inputs)).sum()]
    for is_taken_out in masks:
        logits = network.scores(np.where(is_taken_out, mean_inputs, inputs))
        sums.append(dcg(gains, logits).sum())
    return sums
