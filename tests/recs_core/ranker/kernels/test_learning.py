import numpy as np
import pytest
from scipy.special import log_softmax

from recs_core.numerics import sparse
from recs_core.ranker.kernels.learning import Examples, learn
from recs_core.ranker.kernels.measures import Quality, dcg, ideal_dcg
from recs_core.ranker.kernels.network import Network, average_networks, loss_gradient

USERS, CANDIDATES = 400, 30


def random_network(random):
    return Network(*(random.normal(size=shape) for shape in (4, (4, 3), 3, 3)))


def test_the_gradient_is_that_of_the_softmax_loss():
    random = np.random.default_rng(0)
    network, inputs, targets = random_network(random), random.normal(size=(9, 4)), random.random(9)

    def loss():
        scores = network.scores(inputs)
        fit = -sum(targets[user] @ log_softmax(scores[user]) for user in (slice(0, 4), slice(4, 9))) / 2
        squares = [np.sum(x**2) / 2 for x in network]
        return fit + 1e-3 * squares[0] + 3e-3 * (squares[1] + squares[3])

    for weights, slopes in zip(
        network, loss_gradient(network, inputs, targets, np.array([0, 4, 9])), strict=True
    ):
        for cell in np.ndindex(weights.shape):
            before = loss()
            weights[cell] += 1e-7
            assert (loss() - before) / 1e-7 == pytest.approx(slopes[cell], abs=1e-4)


def test_the_mean_network_and_the_slopes_agree_with_the_scores():
    random = np.random.default_rng(0)
    networks, inputs = [random_network(random) for _ in range(3)], random.normal(size=(9, 4))
    mean = average_networks(networks)
    np.testing.assert_allclose(mean.scores(inputs), np.mean([x.scores(inputs) for x in networks], axis=0))
    moved = [(mean.scores(inputs + 1e-7 * step) - mean.scores(inputs)) / 1e-7 for step in np.eye(4)]
    np.testing.assert_allclose(mean.slopes(inputs), np.transpose(moved), atol=1e-5)


def test_dcg_counts_the_top_ten_and_gives_ties_to_the_earlier_entry():
    gains = sparse.csr([0, 3, 15], np.arange(15), [0, 2, 1, *[0] * 11, 5], 15)
    keys = np.array([1, 0, 1, *range(12, 0, -1)])
    assert dcg(gains, keys) == pytest.approx([1 / np.log2(3) + 2 / np.log2(4), 0])
    assert ideal_dcg(gains) == pytest.approx([2 + 1 / np.log2(3), 5])
    assert Quality.of(gains, keys, user_count=4) == pytest.approx(((1 / np.log2(3) + 1) / 4, 1 / 4))


def examples_where(chosen_of):
    signals = np.random.default_rng(0).random((3, USERS, CANDIDATES), np.float32)
    gains = np.float32(np.arange(CANDIDATES) == chosen_of(signals)[:, None])
    pairs = sparse.prepend_columns(
        np.tile(np.arange(CANDIDATES), (USERS, 1)), sparse.empty(USERS, CANDIDATES)
    )
    names, hashes = ["history.P3", "sequence.follows", "trend.day"], np.arange(USERS) / USERS
    return Examples(
        names,
        signals.reshape(3, -1),
        pairs.with_values(gains.ravel()),
        hashes,
        np.zeros(USERS, int),
        USERS,
        2 * USERS,
    )


def test_the_signal_that_decides_is_found_even_if_no_weighted_sum_shows_it():
    learned = learn(examples_where(lambda signals: np.abs(signals[1] - 0.5).argmin(axis=1)), seed=0)
    assert learned.quality.ndcg > 0.7
    assert learned.worth["sequence"] > 0.5 > 0.05 > max(learned.worth["history"], learned.worth["trend"])


def test_validation_is_on_users_that_were_not_learned_from():
    examples = examples_where(lambda _: np.zeros(USERS))
    # So many random signals let a network memorise its training users.
    marks = np.random.default_rng(1).random((200, USERS * CANDIDATES), np.float32)
    examples = examples._replace(signals=marks, names=[f"history.{number}" for number in range(200)])
    learned = learn(examples, seed=0)
    inputs = learned.ranking_model.inputs(dict(zip(examples.names, marks, strict=True)))
    assert dcg(examples.gains, learned.ranking_model.network.scores(inputs)).mean() > 0.5
    assert learned.quality.ndcg < 0.2


def test_with_several_splits_validation_is_on_splits_that_were_not_learned_from():
    """In each split another signal decides, so nothing that is learned holds for the next split."""
    splits = np.arange(USERS) % 4
    signals = np.random.default_rng(1).random((4, USERS, CANDIDATES), np.float32)

    def ndcg_with(told_splits):
        examples = examples_where(lambda _: signals[splits, np.arange(USERS)].argmax(axis=1))
        names = [f"history.{number}" for number in range(4)]
        hashes = np.random.default_rng(2).random(USERS)
        told = examples._replace(signals=signals.reshape(4, -1).copy(), names=names, hashes=hashes)
        return learn(told._replace(splits=told_splits), seed=0).quality.ndcg

    assert ndcg_with(splits) < 0.2 < 0.35 < ndcg_with(np.zeros(USERS, int))


def test_a_signal_that_never_varies_is_left_out():
    examples = examples_where(lambda signals: signals[1].argmax(axis=1))
    examples.signals[2] = 3
    learned = learn(examples, seed=0, favoured_trend="trend.day")
    assert learned.ranking_model.names == ["history.P3", "sequence.follows"]
    assert learned.quality.ndcg > 0.9


def test_only_idle_units_are_dropped_and_one_always_stays():
    network = random_network(np.random.default_rng(0))
    network.output[1] = 1e-4
    inputs = np.random.default_rng(1).normal(size=(9, 4))
    smaller = network.without_idle_units()
    assert len(smaller.output) == 2
    np.testing.assert_allclose(smaller.scores(inputs), network.scores(inputs), atol=1e-2)
    assert len(network._replace(output=1e-9 * network.output).without_idle_units().output) == 1
