"""Learning the ranking model from examples, with cross-validation.

Each of a few networks is trained on all but one fold of the examples, and validated on that fold. So every
user counts in the validation, and the average of the networks, which is what serves, has learned from all.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.ranges import chunks
from recs_core.numerics.sparse import Csr
from recs_core.ranker.kernels.measures import Quality
from recs_core.ranker.kernels.network import Network, Scaling, average_networks, train_network
from recs_core.ranker.kernels.signals import group_of
from recs_core.ranker.kernels.tables import Signals

_FOLDS = 4
_THREADS = 2  # NumPy does most of a step outside Python's lock, but not enough for more threads to pay.
# The signals of so many pairs, or of so many users' pairs, fit in the processor's cache.
_PAIRS_AT_ONCE = 8192
_USERS_AT_ONCE = 32
_FAVOURED_TREND_WEIGHT = 0.15
# Brings a signal that is not standardised within the range that is not clipped.
_SCALE_OF_RAW_SIGNALS = 1 / 16


class Examples(NamedTuple):
    """The candidates of the sampled users who have a *hit*: a candidate that they went on to choose."""

    names: list[str]  # Of the signals.
    signals: np.ndarray  # signals × the entries of `gains`. The driver has them in float16.
    # users × items, with an entry for each candidate. The model's own come first, in the model's order.
    # The gains are scaled so that the user's ideal list has a DCG of 1.
    gains: Csr
    # These two have a value for each row, and decide its fold. A user has a row in each split where they hit.
    hashes: np.ndarray  # The user's random number.
    splits: np.ndarray  # The number of the split.
    # These two include the sampled users without a hit.
    user_count: int  # Users who chose an item that was not excluded for them.
    label_count: int  # Those users' chosen items.


class RankingModel(NamedTuple):
    """The learned function from a pair's signals to its logit."""

    names: list[str]  # The signals, in the order of the network's inputs.
    scaling: Scaling
    network: Network

    @staticmethod
    def weighted_sum(weights: dict[str, float]) -> "RankingModel":
        """Make the function whose logit is a sum of signals with these weights. Its hidden unit is idle."""
        count = len(weights)
        scaling = Scaling(np.zeros(count, np.float32), np.full(count, _SCALE_OF_RAW_SIGNALS, np.float32))
        network = Network(
            linear=np.array([*weights.values()], np.float32) / scaling.factors,
            hidden=np.zeros((count, 1), np.float32),
            biases=np.zeros(1, np.float32),
            output=np.zeros(1, np.float32),
        )
        return RankingModel([*weights], scaling, network)

    def inputs(self, signals: Signals) -> np.ndarray:
        """Make the network's inputs, pairs × standardised signals, where a pair is a user and an item."""
        # An update may find no item with features, and then has no signals of likeness.
        zeros = np.zeros_like(next(iter(signals.values())))
        return self.scaling.apply([signals.get(name, zeros) for name in self.names]).T


class Learned(NamedTuple):
    """A ranking model, and how its networks did on the examples that they were not trained on."""

    ranking_model: RankingModel
    quality: Quality
    worth: dict[str, float]  # The NDCG that is lost without each group of signals.


def concatenate_examples(parts: Sequence[Examples]) -> Examples:
    """Join the examples of different users, which must have the same signals."""
    return Examples(
        names=parts[0].names,
        signals=np.hstack([part.signals for part in parts]),
        gains=sparse.stack(part.gains for part in parts),
        hashes=np.concatenate([part.hashes for part in parts]),
        splits=np.concatenate([part.splits for part in parts]),
        user_count=sum(part.user_count for part in parts),
        label_count=sum(part.label_count for part in parts),
    )


def learn(examples: Examples, seed: int, favoured_trend: str | None = None) -> Learned:
    """Train a network for each fold of the examples, and return their average with its validation.

    The signal `favoured_trend` gets a fixed extra weight in every network. A signal that never varied is
    left out of the ranking model, such as those of features that the log lacks.
    """
    names, scaling, inputs = _standardised(examples)
    gains = examples.gains
    # The softmax's targets: the gains, scaled so that a user's add up to 1 on average.
    targets = gains.values / np.float32(gains.row_sums().mean())
    # Training adds noise to these signals, so that the network does not memorise single items.
    is_item_signal = np.array([group_of(name) == "trend" for name in names])
    folds = _folds_of(examples)

    def network_without(fold: int) -> Network:
        training_rows = np.flatnonzero(folds != fold)
        # In this order, the batches do not depend on how the users were spread over blocks.
        training_rows = training_rows[np.argsort(examples.hashes[training_rows], kind="stable")]
        random = np.random.default_rng([seed, fold])
        network = train_network(inputs, targets, gains.indptr, training_rows, is_item_signal, random)
        if favoured_trend in names:
            _favour(network, scaling, names.index(favoured_trend))
        return network

    with ThreadPoolExecutor(_THREADS) as threads:
        networks = list(threads.map(network_without, range(_FOLDS)))
    quality, worth = _validate(networks, folds, examples, inputs, names)
    served = average_networks(networks).without_idle_units()
    return Learned(RankingModel(names, scaling, served), quality, worth)


def _standardised(examples: Examples) -> tuple[list[str], Scaling, np.ndarray]:
    """Return the names of the signals that vary, their scaling, and the network's inputs: pairs × signals."""
    means, factors = Scaling.of(examples.signals)
    # A network needs an input, so if no signal varies, all stay.
    kept = np.flatnonzero(factors) if factors.any() else np.arange(len(factors))
    scaling = Scaling(means[kept], factors[kept])
    pair_count = examples.signals.shape[1]
    inputs = np.empty((pair_count, len(kept)), np.float32)
    for pairs in chunks(pair_count, _PAIRS_AT_ONCE):
        inputs[pairs] = scaling.apply([examples.signals[signal, pairs] for signal in kept]).T
    return [examples.names[signal] for signal in kept], scaling, inputs


def _folds_of(examples: Examples) -> np.ndarray:
    """Give each row a fold: by its split if there are enough splits, and otherwise by its user.

    Within one split, a network can learn which items happened to rise, and still fail in the next period.
    Only validation on other splits shows that.
    """
    splits, split_numbers = np.unique(examples.splits, return_inverse=True)
    if len(splits) >= _FOLDS:
        return split_numbers % _FOLDS
    _, user_numbers = np.unique(examples.hashes, return_inverse=True)
    return user_numbers % _FOLDS


def _favour(network: Network, scaling: Scaling, signal: int) -> None:
    """Change the network so that a logit also gets 0.15 times a trend, before that is standardised.

    A few periods show only a few items rise and fall, and the noise of training blunts the trends further.
    """
    # The network sees (signal − mean) · factor. The factor is zero for a signal that never varied.
    if scaling.factors[signal] != 0:
        network.linear[signal] += _FAVOURED_TREND_WEIGHT / scaling.factors[signal]


def _validate(
    networks: list[Network], folds: np.ndarray, examples: Examples, inputs: np.ndarray, names: list[str]
) -> tuple[Quality, dict[str, float]]:
    """Measure each network on its own fold, and return their joint quality and each group's *worth*.

    A group of signals, such as "trend", is worth the NDCG that is lost without it. `inputs` has the examples'
    standardised signals of these `names`, as pairs × signals.
    """
    signal_groups = np.array([group_of(name) for name in names])
    # A user's own signals are the same for all their candidates.
    groups = sorted(set(signal_groups.tolist()) - {"user"})
    masks = [signal_groups == group for group in groups]

    gains = examples.gains
    logits = np.zeros((1 + len(groups), len(inputs)), np.float32)
    for fold, network in enumerate(networks):
        rows = np.flatnonzero(folds == fold)
        for batch in chunks(len(rows), _USERS_AT_ONCE):
            indptr, entries = sparse.entries_of(gains.indptr, rows[batch])
            logits[:, entries] = _logits_with_and_without(network, inputs[entries], indptr, masks)
    quality, *without_groups = (Quality.of(gains, scores, examples.user_count) for scores in logits)
    worth = {
        group: quality.ndcg - without.ndcg for group, without in zip(groups, without_groups, strict=True)
    }
    return quality, worth


def _logits_with_and_without(
    network: Network, inputs: np.ndarray, indptr: np.ndarray, masks: list[np.ndarray]
) -> list[np.ndarray]:
    """Score some users' candidates: first with all signals, and then without those of each mask in turn.

    `indptr` delimits each user's rows of `inputs`. A signal is taken out by setting it to its mean over the
    user's candidates.
    """
    candidate_counts = np.diff(indptr)
    user_means = np.add.reduceat(inputs, indptr[:-1]) / candidate_counts[:, None].astype(np.float32)
    mean_inputs = np.repeat(user_means, candidate_counts, axis=0)
    without = [network.scores(np.where(is_taken_out, mean_inputs, inputs)) for is_taken_out in masks]
    return [network.scores(inputs), *without]
