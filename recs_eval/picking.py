"""Picking a baseline's variant on the last periods of training, so that the comparison with it is fair."""

from collections.abc import Iterable

import numpy as np

from recs_core.dataset.dataset import Dataset
from recs_core.dataset.hold_outs import NotEnoughData, SplitNeeds
from recs_core.dataset.splitting import Split, splits_for_learning
from recs_core.model import Model
from recs_core.numerics import sparse
from recs_core.numerics.constraints import Constraints
from recs_core.numerics.holding_out import Labels
from recs_core.numerics.matrix import keep_entries
from recs_core.numerics.users import Users
from recs_core.ranker.examples import gains_of
from recs_core.ranker.kernels.candidates import entries_in
from recs_core.ranker.kernels.measures import VALIDATION_TOP_N, dcg
from recs_core.ranker.training import labelled_users
from recs_core.scorer import Scorer
from recs_models.baseline import Baseline, Variant

_WANTED_CASES = 3000  # Users with a hit, in all periods together. Fewer leave much of the pick to chance.
_MAX_CASES = 5000


def pick_variant(model_class: type[Model], data: Dataset) -> tuple[str | None, Variant]:
    """Return the description of the baseline's variant with the best NDCG, and its arguments for `fit`.

    The variants are compared on the last periods of `data`, so the test period stays unseen. A log that is
    too small to compare them gets the first. A model without variants gets None and {}: its defaults.
    """
    if not issubclass(model_class, Baseline) or not (variants := model_class.variants(data)):
        return None, {}
    needs = SplitNeeds(_WANTED_CASES, max_cases=_MAX_CASES, max_splits=model_class.picking_periods)
    trial_data = data.for_one_fit()  # The same data on its own back end, which the `with` frees.
    with trial_data.backend:
        try:
            splits = splits_for_learning(trial_data, needs=needs)
        except NotEnoughData:
            return next(iter(variants.items()))
        by_split = [_ndcg_sums(model_class, variants.values(), split) for split in splits]
    return list(variants.items())[np.sum(by_split, axis=0).argmax()]


def _ndcg_sums(baseline: type[Baseline], variants: Iterable[Variant], split: Split) -> list[float]:
    """Fit each variant on the training split, and sum its NDCG over the users who have labels."""
    training = split.training.for_one_fit()  # The same data on its own back end, which the `with` frees.
    with training.backend:
        return [_ndcg_sum(model, split) for model in baseline.fit_variants(training, variants)]


def _ndcg_sum(model: Model, split: Split) -> float:
    """Sum the NDCG of a model of the training split over the users who have labels."""
    min_weight = split.training.settings.evaluation.min_weight or 0
    constraints = model.catalogue.constraints(model.trend, VALIDATION_TOP_N)
    broadcast = model.users.broadcast((model.scorer, constraints))

    def ndcg_of_block(block: tuple[Users, Labels]) -> float:
        scorer, constraints = broadcast.value
        users, labels = block
        return _block_ndcg(scorer, constraints, users, labels, min_weight)

    return sum(labelled_users(model, split).map(ndcg_of_block).collect())


def _block_ndcg(
    scorer: Scorer, constraints: Constraints, users: Users, labels: Labels, min_weight: float
) -> float:
    """Sum the NDCG of these users' lists. As in the backtest, each label of at least `min_weight` gains 1."""
    hits = keep_entries(labels.weights, labels.weights.values >= min_weight)
    hits = hits.with_values(np.ones(len(hits.values)))
    # These gains are scaled so that each user's ideal list has a DCG of 1, which makes a DCG an NDCG.
    gains = gains_of(users, labels._replace(weights=hits))

    user_constraints = constraints.for_rows(users.excluded, users.markets)
    # `shortlists` also scores any items that a ranker adds. With none, it gives the model's top lists.
    no_added_items = sparse.empty(len(users), gains.width)
    lists = scorer.shortlists(users, user_constraints, no_added_items).pairs  # Each row is best first.
    lists = keep_entries(lists, lists.indices >= 0)  # −1 is an unfilled place.

    # `entries_in` finds each listed pair's position in `gains.values`. A pair that is no hit gets −1, which
    # reads the appended zero.
    listed_gains = np.append(gains.values, 0)[entries_in(gains, lists)]
    falling_keys = -np.arange(len(lists.values))  # `dcg` orders a row by its keys, and these keep the order.
    return float(dcg(lists.with_values(listed_gains), falling_keys).sum())
