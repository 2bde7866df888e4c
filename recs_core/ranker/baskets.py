"""Training a second ranker, for baskets. What follows a few items is not what a user wants next month."""

from dataclasses import replace

import numpy as np

from recs_core.config.periods import DAY
from recs_core.dataset.dataset import Dataset
from recs_core.dataset.hold_outs import MAX_LABELLED_USERS, MIN_LABELLED_USERS, NotEnoughData
from recs_core.dataset.splitting import Split, splits_for_learning
from recs_core.model import Model
from recs_core.numerics.events import EventBlock, Timeline
from recs_core.numerics.holding_out import Labels
from recs_core.numerics.users import Users
from recs_core.ranker.feature_tables import signal_set_of
from recs_core.ranker.kernels.baskets import baskets_in
from recs_core.ranker.kernels.contest import hold_contest
from recs_core.ranker.kernels.visits import own_items
from recs_core.ranker.training import RankerTraining, collect_examples, enough_examples, fit_training_split
from recs_core.rules.registry import apply_to_users, rules_of
from recs_core.spark.blocks import Blocks

_MAX_HELD_OUT_SHARE = 0.15  # Of the events. A log of sessions is often shorter than one period.
_SAMPLED_TIMES = 100_000
_MAX_BASKETS_PER_USER = 5


def train_basket_ranker(model_class: type[Model], data: Dataset) -> RankerTraining:
    """Cut baskets from the log's latest events, and learn to rank what came next in each.

    The result has no ranking model if the log is too small, or if the fixed blend validates better.
    """
    if data.counts["users"] < MIN_LABELLED_USERS:  # The split would find the same, after two Spark jobs.
        return RankerTraining(f"not done, since it takes {MIN_LABELLED_USERS} users")
    # The same data with a backend of its own, so that leaving the `with` frees only this fit.
    side_data = data.for_one_fit()
    try:
        with side_data.backend:
            [split] = splits_for_learning(side_data, _horizon_days(side_data))
            model = fit_training_split(model_class, split)
            parts = collect_examples(model, split, _labelled_baskets(model, split), signal_set_of(data))
            examples = enough_examples(parts, split)
    except NotEnoughData as error:
        return RankerTraining(f"not done, since {error}")
    contest = hold_contest(examples, data.settings.seed, favours_a_trend=False)
    return RankerTraining.of(contest, f"{examples.user_count:,} baskets")


def _horizon_days(data: Dataset) -> float:
    """Return how many of the log's last days to hold out, for cutting the basket ranker's examples from.

    That is as many as the ranker for users holds out: `ranker.horizon_days`, or else one period. It is fewer
    if those days would have too large a share of the events, as in a short log of sessions.
    """
    stride = data.counts["events"] // _SAMPLED_TIMES + 1
    times = np.concatenate(data.events.map(lambda events: events.times[::stride]).collect())
    # Times are in microseconds. The 1 keeps the horizon above zero.
    longest = (data.latest - np.quantile(times, 1 - _MAX_HELD_OUT_SHARE) + 1) / DAY
    for_users = data.settings.ranker.horizon_days or data.period.days
    return min(for_users, longest)


def _labelled_baskets(model: Model, split: Split) -> Blocks[tuple[Users, Labels]]:
    """Cut the held-out events into baskets, and fold each basket into the model as a new user.

    A basket is a few consecutive items of one user, and its labels are the items that came next. The result
    has a row per basket, from which the basket ranker's examples are made.
    """
    training = split.training
    baskets_per_user = min(MAX_LABELLED_USERS / split.labelled_users, _MAX_BASKETS_PER_USER)
    # The baskets' events are weighed as of the end of the training split.
    timeline = Timeline(
        training.period, training.latest, training.settings.events.repeats, merges_equal_rows=True
    )
    rules = rules_of(training.settings)
    seed = training.settings.seed
    to_model_index = split.held_out_index.mapping_to(model.catalogue.index)
    broadcast = training.backend.broadcast((to_model_index, model.scorer, model.catalogue))

    def baskets_as_users(held_out: EventBlock) -> tuple[Users, Labels]:
        """Cut a block's baskets, and make each a new user under the rules, with its next items as labels."""
        to_model_index, scorer, catalogue = broadcast.value
        events, labels = baskets_in(held_out, to_model_index, timeline, baskets_per_user, seed)
        users = apply_to_users(rules, catalogue.blank_users(events.users), events, catalogue)
        # `own_items` says how often and how lately the basket had each item, for the ranker's signals.
        return replace(scorer.fold_in_baskets(users, events), own_items=own_items(events)), labels

    return split.held_out.map(baskets_as_users)
