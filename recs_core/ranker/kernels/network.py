"""The function that is learned: logit = w·z + v·max(U z + b, 0), where z holds a pair's standardised signals.

It is trained with Adam on a softmax over each user's candidates.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.compiled import kernel
from recs_core.numerics.ranges import chunks

_HIDDEN_UNITS = 24
_STEPS = 300
_BATCH_USERS = 64
_LEARNING_RATE = 0.02
_MEAN_UPDATE_RATE = 0.1  # Adam's 1 − β1
_SQUARE_UPDATE_RATE = 0.01  # Adam's 1 − β2
_LINEAR_WEIGHT_DECAY = 1e-3
_HIDDEN_WEIGHT_DECAY = 3e-3
# An item's signals are the same for all users, and one period shows few items that matter. Without noise, the
# network would memorise those items.
_ITEM_NOISE = 0.2
_MAX_DEVIATIONS = np.float32(8)  # A standardised signal is clipped at this many standard deviations.
_MIN_REACH = 0.01  # What a hidden unit must add to a logit when its signals move by a standard deviation.
_PAIRS_IN_CACHE = 1024  # The hidden units of this many pairs fit in the processor's cache.


class Scaling(NamedTuple):
    """What standardises each signal: z = (signal − mean) · factor."""

    means: np.ndarray
    factors: np.ndarray  # 1 / the standard deviation, or zero for a signal that never varied.

    @staticmethod
    def of(signals: np.ndarray) -> "Scaling":
        """Find each signal's mean and factor in a matrix of signals × pairs of a user and a candidate.

        The ranker's network gets (signal − mean) · factor. The factor is 1 / the standard deviation, or zero
        for a signal that never varied.
        """
        moments = [(signal.mean(), signal.std()) for signal in (row.astype(float) for row in signals)]
        means, deviations = np.transpose(moments)
        factors = np.divide(1, deviations, out=np.zeros(len(deviations)), where=deviations > 1e-5)
        return Scaling(means.astype(np.float32), factors.astype(np.float32))

    def apply(self, signals: Sequence[np.ndarray]) -> np.ndarray:
        """Standardise the signals, each with a value for every pair, into a matrix of signals × pairs.

        The factors are 1 / the standard deviations. Outliers are clipped, so that no signal can swamp a
        logit.
        """
        inputs = np.empty((len(signals), len(signals[0])), np.float32)
        for signal, mean, factor, row in zip(signals, self.means, self.factors, inputs, strict=True):
            _standardise(np.asarray(signal, np.float32), mean, factor, row)
        return inputs


@kernel
def _standardise(signal: np.ndarray, mean: np.float32, factor: np.float32, standardised: np.ndarray) -> None:
    """Fill `standardised` with (signal − mean) · factor, clipped. NumPy would take three passes."""
    for pair in range(len(signal)):
        value = (signal[pair] - mean) * factor
        value = value if value < _MAX_DEVIATIONS else _MAX_DEVIATIONS
        standardised[pair] = value if value > -_MAX_DEVIATIONS else -_MAX_DEVIATIONS


class Network(NamedTuple):
    """The weights. The `inputs` of every method are z: pairs × standardised signals."""

    linear: np.ndarray  # w, by signal.
    hidden: np.ndarray  # Uᵀ, signals × hidden units.
    biases: np.ndarray  # b, by hidden unit.
    output: np.ndarray  # v, by hidden unit.

    def scores(self, inputs: np.ndarray) -> np.ndarray:
        """Compute the logit of each pair of a user and an item, by which the ranker orders candidates.

        It is w·z + v·max(U z + b, 0), where z is the pair's row of `inputs`, its standardised signals. w, U,
        b and v are `linear`, `hidden`, `biases` and `output`.
        """
        logits = inputs @ self.linear
        for pairs in chunks(len(inputs), _PAIRS_IN_CACHE):
            _add_hidden_term(inputs[pairs] @ self.hidden, self.biases, self.output, logits[pairs])
        return logits

    def activations(self, inputs: np.ndarray) -> np.ndarray:
        """Compute the ranker's hidden layer, a ReLU, from `inputs`: pairs of a user and an item × signals.

        The result is pairs × hidden units.
        """
        units = inputs @ self.hidden
        units += self.biases
        return np.maximum(units, 0, out=units)

    def slopes(self, inputs: np.ndarray) -> np.ndarray:
        """Compute the derivative of each pair's logit by each of its inputs, as pairs × signals.

        A pair is a user and an item, and its inputs are its standardised signals. The slopes show which
        signals lift a listed item, for the column `source`.
        """
        slopes_of_units = self.output[:, None] * self.hidden.T
        slopes = np.empty(inputs.shape, np.float32)
        for pairs in chunks(len(inputs), _PAIRS_IN_CACHE):
            is_active = inputs[pairs] @ self.hidden > -self.biases
            slopes[pairs] = self.linear + is_active.astype(np.float32) @ slopes_of_units
        return slopes

    def without_idle_units(self) -> "Network":
        """Drop the hidden units that weight decay has all but erased. They would only cost time."""
        reach = np.abs(self.output) * np.linalg.norm(self.hidden, axis=0)
        is_kept = reach >= min(_MIN_REACH, reach.max())  # A network needs at least one unit.
        return Network(self.linear, self.hidden[:, is_kept], self.biases[is_kept], self.output[is_kept])


@kernel
def _add_hidden_term(
    products: np.ndarray, biases: np.ndarray, output: np.ndarray, logits: np.ndarray
) -> None:
    """Add v·max(U z + b, 0) to each pair's logit, given the `products` U z. NumPy would take three passes.

    This is the hidden layer of the ranker's network. z is the signals of a pair of a user and an item, U is
    the layer's weights, b is `biases`, and v is `output`.
    """
    for pair in range(len(logits)):
        total = np.float32(0)
        for unit in range(len(output)):
            value = products[pair, unit] + biases[unit]
            activation = value if value > 0 else np.float32(0)
            total += activation * output[unit]
        logits[pair] += total


def average_networks(networks: list[Network]) -> Network:
    """Make one network, with all these networks' hidden units, whose logit is the mean of their logits."""
    return Network(
        linear=np.mean([network.linear for network in networks], axis=0),
        hidden=np.hstack([network.hidden for network in networks]),
        biases=np.hstack([network.biases for network in networks]),
        output=np.hstack([network.output for network in networks]) / len(networks),
    )


def train_network(
    inputs: np.ndarray,
    targets: np.ndarray,
    indptr: np.ndarray,
    users: np.ndarray,
    is_item_signal: np.ndarray,
    random: np.random.Generator,
) -> Network:
    """Train a network with Adam, on random batches of `users`.

    `inputs` is pairs × signals, and `indptr` delimits each user's pairs. `targets` has a value for each pair,
    and a user's targets add up to about 1. The signals that `is_item_signal` marks get noise.

    A pair is a user and one of their candidates, and its target is its scaled gain. The marked signals are
    the same for all users, so without noise the network would memorise the few items that one period shows.
    """
    signal_count = inputs.shape[1]
    network = _initial_network(signal_count, random)
    # Drawing noise for each step would take longer than the step. Steps take random slices of one array.
    max_batch_pairs = _BATCH_USERS * np.diff(indptr).max()
    noise = random.standard_normal((2 * max_batch_pairs, signal_count), np.float32)
    noise *= np.float32(_ITEM_NOISE) * is_item_signal

    # Adam's running means of the gradient and of its square, for each array of the network.
    means = [np.zeros_like(weights) for weights in network]
    mean_squares = [np.zeros_like(weights) for weights in network]
    for step in range(1, _STEPS + 1):
        batch_indptr, pairs = sparse.entries_of(indptr, random.choice(users, _BATCH_USERS))
        noise_start = random.integers(max_batch_pairs)
        batch_inputs = inputs.take(pairs, axis=0)
        batch_inputs += noise[noise_start : noise_start + len(pairs)]
        gradients = loss_gradient(network, batch_inputs, targets[pairs], batch_indptr)
        step_size = np.float32(_step_size(step))
        for weights, gradient, mean, mean_square in zip(network, gradients, means, mean_squares, strict=True):
            mean += _MEAN_UPDATE_RATE * (gradient - mean)
            mean_square += _SQUARE_UPDATE_RATE * (gradient**2 - mean_square)
            weights -= step_size * mean / (np.sqrt(mean_square) + 1e-8)
    return network


def _initial_network(signal_count: int, random: np.random.Generator) -> Network:
    """Make the ranker's network before training, with logits that are all zero.

    Only the weights into the hidden units are random, so that those units differ.
    """
    hidden = random.standard_normal((signal_count, _HIDDEN_UNITS), np.float32)
    return Network(
        linear=np.zeros(signal_count, np.float32),
        hidden=hidden / np.float32(np.sqrt(signal_count)),
        biases=np.zeros(_HIDDEN_UNITS, np.float32),
        output=np.zeros(_HIDDEN_UNITS, np.float32),
    )


def _step_size(step: int) -> float:
    """Return the learning rate at step 1, 2, …, with Adam's correction for means that start at zero."""
    schedule = min(1, 2 - 2 * step / (_STEPS + 1))  # Flat for the first half, and then falling to zero.
    mean_correction = 1 - (1 - _MEAN_UPDATE_RATE) ** step
    square_correction = 1 - (1 - _SQUARE_UPDATE_RATE) ** step
    return _LEARNING_RATE * schedule * np.sqrt(square_correction) / mean_correction


def loss_gradient(network: Network, inputs: np.ndarray, targets: np.ndarray, indptr: np.ndarray) -> Network:
    """Compute the gradient of the loss, in the shape of a network. `indptr` delimits each user's pairs.

    The loss is the mean over users of −Σ target · log softmax(logit), plus weight decay on w, U and v.

    A pair is a user and a candidate, with its signals in `inputs` and its scaled gain in `targets`. The logit
    is w·z + v·max(U z + b, 0) for signals z, where w, U, b and v are `linear`, `hidden`, `biases` and
    `output`.
    """
    user_starts = indptr[:-1]
    pairs_per_user = np.diff(indptr)
    activations = network.activations(inputs)
    logits = inputs @ network.linear + activations @ network.output

    # The derivative by a logit is its softmax times the sum of the user's targets, minus its own target.
    max_logits = np.maximum.reduceat(logits, user_starts)
    odds = np.exp(logits - np.repeat(max_logits, pairs_per_user))
    target_per_odds = np.add.reduceat(targets, user_starts) / np.add.reduceat(odds, user_starts)
    errors = (odds * np.repeat(target_per_odds, pairs_per_user) - targets) / len(user_starts)

    is_active = (activations > 0).astype(inputs.dtype)
    errors_at_active_units = is_active * errors[:, None]
    return Network(
        linear=errors @ inputs + _LINEAR_WEIGHT_DECAY * network.linear,
        hidden=(inputs.T @ errors_at_active_units) * network.output + _HIDDEN_WEIGHT_DECAY * network.hidden,
        biases=(errors @ is_active) * network.output,
        output=errors @ activations + _HIDDEN_WEIGHT_DECAY * network.output,
    )
