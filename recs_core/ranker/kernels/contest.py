"""The contest that decides what orders the lists: the learned ranker, the fixed blend or a rule of thumb."""

from typing import Literal, NamedTuple

import numpy as np

from recs_core.ranker.kernels.learning import Examples, RankingModel, learn
from recs_core.ranker.kernels.measures import Quality
from recs_core.ranker.kernels.rules_of_thumb import RuleOfThumb, personal_rules, trend_rules
from recs_core.ranker.kernels.signal_set import SignalSet

Contender = Literal["ranker", "fixed blend", "rule"]


class ValidationScores(NamedTuple):
    """How the contenders did on the held-out events. The fields are keys of the manifest."""

    users: int  # A user counts once for each split in which they chose something.
    splits: int
    ndcg: float  # The ranker's, on users that it was not trained on.
    hit_rate: float
    fixed_ndcg: float  # Of the model's own order, the fixed blend.
    fixed_hit_rate: float
    rule: str  # The best rule of thumb, in words.
    rule_ndcg: float
    rule_hit_rate: float
    candidate_recall: float  # The share of the users' labels that were among their candidates.
    worth: dict[str, float]  # The NDCG that the ranker loses without each group of signals.


class Contest(NamedTuple):
    """The winner, with the function that orders candidates as it does."""

    choice: Contender
    ranking_model: RankingModel | None  # None for the fixed blend.
    scores: ValidationScores


def hold_contest(examples: Examples, seed: int, favours_a_trend: bool) -> Contest:
    """Learn a ranker, and choose the contender with the best NDCG.

    With `favours_a_trend`, the ranker gives extra weight to the trend that did best alone, which suits lists
    for a later period.
    """
    signal_set = SignalSet.of(examples.names)
    signals = dict(zip(examples.names, examples.signals, strict=True))

    def quality_of(rule: RuleOfThumb) -> Quality:
        return Quality.of(examples.gains, rule.scores(signals), examples.user_count)

    trends = trend_rules(signal_set)
    best_trend = max(trends, key=lambda signal: quality_of(trends[signal]))
    best_rule = max([trends[best_trend], *personal_rules(signal_set, signals)], key=quality_of)
    rule = quality_of(best_rule)
    # A user's candidates begin with the model's own, best first. So falling scores give the fixed blend.
    fixed = Quality.of(examples.gains, -np.arange(len(examples.gains.values)), examples.user_count)
    learned = learn(examples, seed, favoured_trend=best_trend if favours_a_trend else None)

    scores = ValidationScores(
        users=examples.user_count,
        splits=len(np.unique(examples.splits)),
        ndcg=learned.quality.ndcg,
        hit_rate=learned.quality.hit_rate,
        fixed_ndcg=fixed.ndcg,
        fixed_hit_rate=fixed.hit_rate,
        rule=best_rule.description,
        rule_ndcg=rule.ndcg,
        rule_hit_rate=rule.hit_rate,
        candidate_recall=int(np.count_nonzero(examples.gains.values)) / examples.label_count,
        worth=learned.worth,
    )
    if scores.ndcg >= max(fixed.ndcg, rule.ndcg):
        return Contest("ranker", learned.ranking_model, scores)
    if fixed.ndcg >= rule.ndcg:
        return Contest("fixed blend", None, scores)
    return Contest("rule", RankingModel.weighted_sum(best_rule.weights), scores)
