"""A second ranker, for baskets. What follows a few items just chosen is not what a user wants next month."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa

from recs_core.config import DAY
from recs_core.console import Steps
from recs_core.data import Dataset
from recs_core.engine import Blocks
from recs_core.kernels import EventBlock, Users, positions
from recs_core.kernels.events import Timeline
from recs_core.model import Fitted, Model
from recs_core.ranker.evidence import gather
from recs_core.ranker.fitting import past_examples, why_not_ranked
from recs_core.ranker.kernels.baskets import baskets_in
from recs_core.ranker.kernels.holding_out import Choices
from recs_core.ranker.kernels.learning import Learned, learn
from recs_core.ranker.kernels.visits import own_items
from recs_core.ranker.scorer import RankedScorer
from recs_core.ranker.splitting import SAMPLED_USERS, Split, Unlearnable, split
from recs_core.ranker.stored import with_basket_scorer
from recs_core.rules.rule import rules_of

_HELD_SHARE = 0.15  # Of the events, at most. A log of sessions is often shorter than a period.
_SAMPLED_TIMES, _MOST_CUTS = 100_000, 5


def with_basket_ranker(model: Model, fitted: Fitted, data: Dataset) -> Fitted:
    """Let the model learn that ranker when baskets are first asked for, or when it is saved."""
    if not (model.is_ranked and data.settings.events.time) or why_not_ranked(model, data.settings):
        return fitted

    @cache
    def scorer() -> RankedScorer | None:
        with data.steps.step("learn from baskets") as step:
            learned, step.summary = _learned(model, data)
            if learned is None:
                return None
            if isinstance(fitted.scorer, RankedScorer):
                return replace(fitted.scorer, learned=learned)
            return RankedScorer(fitted.scorer, data.backend.broadcast(gather(data, fitted)[0]), learned)

    return with_basket_scorer(fitted, scorer)


def _learned(model: Model, data: Dataset) -> tuple[Learned | None, str]:
    own = data.for_one_fit(data.settings, Steps(data.backend.spark, logging.DEBUG))
    try:
        with own.backend:
            held = split(own, _horizon_days(own))
            examples = past_examples(model, held, _baskets_of(held))
    except Unlearnable as obstacle:
        return None, f"not done, since {obstacle}"
    learned, check = learn(examples, data.settings.seed)
    figures = (
        f"NDCG {check.ndcg:.4f} on {check.users:,} baskets, and the fixed blend's {check.fixed_ndcg:.4f}"
    )
    return learned if check.ndcg >= check.fixed_ndcg else None, figures


def _horizon_days(data: Dataset) -> float:
    stride = data.counts["events"] // _SAMPLED_TIMES + 1
    times = np.concatenate(data.events.map(lambda block: block.times[::stride]).collect())
    usual = data.settings.ranker.horizon_days or (data.period.end - data.period.start) / DAY
    return min(usual, (data.latest - np.quantile(times, 1 - _HELD_SHARE) + 1) / DAY)


def _baskets_of(held: Split) -> Callable[[Fitted], Blocks[tuple[Users, Choices]]]:
    past, cuts = held.past, min(SAMPLED_USERS / held.users, _MOST_CUTS)
    timeline = Timeline(past.period, past.latest, past.settings.events.repeats, merges_equal_rows=True)
    rules, seed = rules_of(past.settings), past.settings.seed

    def folded_in(fitted: Fitted) -> Blocks[tuple[Users, Choices]]:
        places = np.append(positions(past.catalogue.ids, fitted.catalogue.ids), np.int32(-1))[held.places]
        known = past.backend.broadcast((places, fitted.scorer, fitted.catalogue))

        def as_users(later: EventBlock) -> tuple[Users, Choices]:
            places, scorer, catalogue = known.value
            events, choices = baskets_in(later, places, timeline, cuts, seed)
            users = Users.unknown(events.users, *catalogue.tags.shape)
            for rule in rules:
                users = rule.on_users(users, events, pa.table({}), catalogue)
            return replace(scorer.fold_in(users, events), own_items=own_items(events)), choices

        return held.later.map(as_users)

    return folded_in
