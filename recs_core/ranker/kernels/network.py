"""The function that is learned, score = w·z + v·max(U z + b, 0), where z holds the standardised signals.

It is trained with Adam on a softmax over each user's candidates.
"""

from typing import NamedTuple

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.compiled import kernel
from recs_core.numerics.ranges import chunks

_HIDDEN_UNITS, _STEPS, _BATCH_USERS, _LEARNING_RATE = 24, 300, 64, 0.02
_LINEAR_DECAY, _HIDDEN_DECAY = 1e-3, 3e-3
_MOST_DEVIATIONS = 8
_PAIRS_IN_CACHE = 1024
# An item's signals are the same for all users, and one period shows few items that matter. Without noise, the
# network would learn those items by heart.
_ITEM_NOISE = 0.2


class Scaling(NamedTuple):
    """What standardises the signals. One that never varied gets a factor of zero."""

    means: np.ndarray
    factors: np.ndarray

    @staticmethod
    def of(signals: np.ndarray) -> "Scaling":
        means = signals.mean(axis=1, dtype=float)
        spreads = np.array([row.std(dtype=float) for row in signals])
        factors = np.divide(1, spreads, out=np.zeros(len(spreads)), where=spreads > 1e-5)
        return Scaling(means.astype(np.float32), factors.astype(np.float32))

    def apply(self, signals: np.ndarray) -> np.ndarray:
        """Standardise a matrix of signals × pairs, in place."""
        signals -= self.means[:, None]
        signals *= self.factors[:, None]
        return np.clip(signals, -_MOST_DEVIATIONS, _MOST_DEVIATIONS, out=signals)


class Network(NamedTuple):
    """The weights. Inputs have a row for each pair, and a column for each standardised signal."""

    linear: np.ndarray  # w
    hidden: np.ndarray  # Uᵀ
    biases: np.ndarray  # b
    output: np.ndarray  # v

    def scores(self, inputs: np.ndarray) -> np.ndarray:
        scores = inputs @ self.linear
        for pairs in chunks(len(inputs), _PAIRS_IN_CACHE):
            _add_outputs(inputs[pairs] @ self.hidden, self.biases, self.output, scores[pairs])
        return scores

    def activations(self, inputs: np.ndarray) -> np.ndarray:
        units = inputs @ self.hidden
        units += self.biases
        return np.maximum(units, 0, out=units)

    def slopes(self, inputs: np.ndarray) -> np.ndarray:
        """Compute how each pair's score changes with each of its signals."""
        return self.linear + ((self.activations(inputs) > 0) * self.output) @ self.hidden.T


@kernel
def _add_outputs(sums: np.ndarray, biases: np.ndarray, output: np.ndarray, scores: np.ndarray) -> None:
    """Add v·max(U z + b, 0), given U z. In NumPy, that takes three passes over it."""
    for pair in range(len(scores)):
        total = np.float32(0)
        for unit in range(len(output)):
            value = sums[pair, unit] + biases[unit]
            total += (value if value > 0 else np.float32(0)) * output[unit]
        scores[pair] += total


def mean_of(networks: list[Network]) -> Network:
    """Make the one wide network whose score is the mean of theirs."""
    linear, hidden, biases, output = zip(*networks, strict=True)
    return Network(
        np.mean(linear, axis=0), np.hstack(hidden), np.hstack(biases), np.hstack(output) / len(linear)
    )


def train(
    inputs: np.ndarray,
    targets: np.ndarray,
    indptr: np.ndarray,
    users: np.ndarray,
    is_of_item: np.ndarray,
    random: np.random.Generator,
) -> Network:
    """Learn from these users, whose pairs `indptr` delimits. A user's targets add up to about 1."""
    count, sizes = inputs.shape[1], np.diff(indptr)
    start = random.standard_normal((count, _HIDDEN_UNITS), np.float32) / np.float32(np.sqrt(count))
    network = Network(np.zeros(count, np.float32), start, *np.zeros((2, _HIDDEN_UNITS), np.float32))
    # Drawing anew for each step would take longer than the step.
    noise = random.standard_normal((2 * _BATCH_USERS * sizes.max(), count), np.float32)
    noise *= np.float32(_ITEM_NOISE) * is_of_item
    means, squares = ([np.zeros_like(weights) for weights in network] for _ in range(2))
    for step in range(1, _STEPS + 1):
        starts, pairs = sparse.entries_of(indptr, random.choice(users, _BATCH_USERS))
        noisy = inputs.take(pairs, axis=0)
        noisy += noise[random.integers(len(noise) // 2) :][: len(pairs)]
        slopes = gradient(network, noisy, targets[pairs], starts)
        rate = (
            _LEARNING_RATE * min(1, 2 - 2 * step / (_STEPS + 1)) * np.sqrt(1 - 0.99**step) / (1 - 0.9**step)
        )
        for weights, slope, mean, square in zip(network, slopes, means, squares, strict=True):
            mean += 0.1 * (slope - mean)
            square += 0.01 * (slope**2 - square)
            weights -= np.float32(rate) * mean / (np.sqrt(square) + 1e-8)
    return network


def gradient(network: Network, inputs: np.ndarray, targets: np.ndarray, indptr: np.ndarray) -> Network:
    """Differentiate the mean over users of −Σ target · log softmax(score), plus the decay of the weights."""
    sizes, units = np.diff(indptr), network.activations(inputs)
    scores = inputs @ network.linear + units @ network.output
    odds = np.exp(scores - np.repeat(np.maximum.reduceat(scores, indptr[:-1]), sizes))
    scales = np.add.reduceat(targets, indptr[:-1]) / np.add.reduceat(odds, indptr[:-1])
    errors = (odds * np.repeat(scales, sizes) - targets) / len(sizes)
    by_unit = (units > 0) * errors[:, None]
    return Network(
        linear=errors @ inputs + _LINEAR_DECAY * network.linear,
        hidden=(inputs.T @ by_unit) * network.output + _HIDDEN_DECAY * network.hidden,
        biases=by_unit.sum(axis=0) * network.output,
        output=errors @ units + _HIDDEN_DECAY * network.output,
    )
