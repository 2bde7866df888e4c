"""Which of the ranker, the fixed blend and the rules of thumb gets to order the lists."""

import numpy as np
import pytest

from recs_core.numerics import sparse
from recs_core.ranker.kernels.contest import hold_contest
from recs_core.ranker.kernels.learning import Examples
from recs_core.ranker.kernels.signal_set import SignalSet

USERS, CANDIDATES = 300, 40
TRENDS = ["trend.10_minutes", "trend.week", "trend.ever"]
OF_OWN_ITEMS = ["repeat.had", "repeat.days", "repeat.recent_weight", "repeat.kind_cart"]
OTHERS = ["trend.kind_cart", "sequence.follows_recent_log", "sequence.near_recent_log", "history.P3"]


def random_signals():
    random = np.random.default_rng(0)
    signals = {name: random.random((USERS, CANDIDATES)) for name in TRENDS + OF_OWN_ITEMS + OTHERS}
    signals["repeat.had"] = signals["repeat.had"] < 0.3
    signals["repeat.kind_cart"] = signals["repeat.kind_cart"] < 0.5
    signals |= {name: signals[name] * signals["repeat.had"] for name in OF_OWN_ITEMS}
    signals |= {name: 10 * signals[name] - 15 for name in TRENDS}  # Logarithms of shares.
    return {name: np.float32(values) for name, values in signals.items()}


def contest_where(signals, chosen):
    gains = np.float32(np.arange(CANDIDATES) == chosen[:, None])
    pairs = sparse.prepend_columns(
        np.tile(np.arange(CANDIDATES), (USERS, 1)), sparse.empty(USERS, CANDIDATES)
    )
    examples = Examples(
        names=list(signals),
        signals=np.stack([values.ravel() for values in signals.values()]),
        gains=pairs.with_values(gains.ravel()),
        hashes=np.arange(USERS) / USERS,
        splits=np.zeros(USERS, int),
        user_count=USERS,
        label_count=2 * USERS,
    )
    return hold_contest(examples, seed=0, favours_a_trend=True)


def first_choices(ranking_model, signals):
    inputs = ranking_model.inputs({name: values.ravel() for name, values in signals.items()})
    return ranking_model.network.scores(inputs).reshape(USERS, CANDIDATES).argmax(axis=1)


@pytest.mark.parametrize(
    ("description", "score_of"),
    [
        (
            "the trend with a half-life of 10 minutes",
            lambda of: of["trend.10_minutes"] + 0.001 * of["trend.ever"],
        ),
        ("popularity", lambda of: of["trend.ever"]),
        (
            'the user\'s latest items, favouring the kind "cart"',
            lambda of: (
                20 * of["repeat.had"] + 5 * of["repeat.kind_cart"] - of["repeat.days"] + of["trend.week"] / 10
            ),
        ),
    ],
)
def test_a_rule_that_the_ranker_cannot_beat_serves(description, score_of):
    signals = random_signals()
    chosen = score_of(signals).argmax(axis=1)
    choice, ranking_model, scores = contest_where(signals, chosen)
    assert (choice, scores.rule, scores.rule_ndcg, scores.rule_hit_rate) == ("rule", description, 1, 1)
    np.testing.assert_array_equal(first_choices(ranking_model, signals), chosen)


def test_the_ranker_serves_where_no_rule_has_the_signal_that_decides():
    signals = random_signals()
    choice, _, scores = contest_where(signals, signals["history.P3"].argmax(axis=1))
    assert choice == "ranker"
    assert scores.ndcg > 0.7 > 0.25 > max(scores.rule_ndcg, scores.fixed_ndcg)
    assert scores.candidate_recall == 0.5


def test_the_fixed_blend_serves_where_the_models_own_order_is_best():
    choice, ranking_model, scores = contest_where(random_signals(), np.zeros(USERS, int))
    assert (choice, ranking_model, scores.fixed_ndcg) == ("fixed blend", None, 1)


@pytest.mark.parametrize(
    ("horizon_days", "shortest"),
    [
        (365, "6_hours"),
        (31, "6_hours"),
        (7, "2_hours"),
        (1, "10_minutes"),
        (1 / 24, "2_minutes"),
        (0, "6_hours"),
    ],
)
def test_a_shorter_horizon_gets_shorter_trends_and_a_run_can_store_them(horizon_days, shortest):
    signal_set = SignalSet.for_horizon(horizon_days, ["cart", "view"])
    assert (signal_set.trends[0], signal_set.trends[-1]) == (shortest, "ever")
    stored = [f"trend.{name}" for name in (*signal_set.trends, "age", "kind_cart", "kind_view")]
    assert SignalSet.of(stored) == signal_set
