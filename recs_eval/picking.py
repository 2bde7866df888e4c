"""A fair rival: of a baseline's few variants, the one that does best on the last period of training."""

import numpy as np

from recs_core.dataset.dataset import Dataset
from recs_core.dataset.splitting import NotEnoughData, Split, split_for_learning
from recs_core.model import Model
from recs_core.numerics import sparse
from recs_core.numerics.constraints import Constraints
from recs_core.numerics.holding_out import Labels
from recs_core.numerics.matrix import keep_entries
from recs_core.numerics.users import Users
from recs_core.ranker.examples import gains_of
from recs_core.ranker.kernels.candidates import entries_in
from recs_core.ranker.kernels.learning import VALIDATION_TOP_N, dcg
from recs_core.ranker.training import labelled_users
from recs_core.scorer import Scorer
from recs_models.baseline import Baseline, Variant


def pick_variant(model_class: type[Model], data: Dataset) -> tuple[str | None, Variant]:
    """Return the best variant's description and its arguments. With nothing to pick, those are None and {}."""
    variants = model_class.variants(data.settings) if issubclass(model_class, Baseline) else {}
    if len(variants) < 2:
        return None, {}
    side_data = data.for_one_fit()
    with side_data.backend:
        try:
            split = split_for_learning(side_data)
        except NotEnoughData:
            return None, {}
        best = max(variants, key=lambda description: _total_ndcg(model_class, variants[description], split))
    return best, variants[best]


def _total_ndcg(model_class: type[Model], variant: Variant, split: Split) -> float:
    """Fit a variant on the training split, and sum its NDCG over the users who have labels."""
    training = split.training.for_one_fit()
    min_weight = training.settings.evaluation.min_weight or 0
    with training.backend:
        model = model_class.fit(training, **variant)
        constraints = model.catalogue.constraints(model.trend, VALIDATION_TOP_N)
        broadcast = training.backend.broadcast((model.scorer, constraints))
        by_block = labelled_users(model, split).map(
            lambda block: _block_ndcg(*broadcast.value, *block, min_weight)
        )
        return sum(by_block.collect())


def _block_ndcg(
    scorer: Scorer, constraints: Constraints, users: Users, labels: Labels, min_weight: float
) -> float:
    """Sum the NDCG of these users' lists. As in the backtest, every label of at least `min_weight` gains 1."""
    hits = keep_entries(labels.weights, labels.weights.values >= min_weight)
    gains = gains_of(users, labels._replace(weights=hits.with_values(np.ones(len(hits.values)))))
    nothing_added = sparse.empty(len(users), gains.width)
    lists = scorer.shortlists(users, constraints.for_rows(users.excluded, users.markets), nothing_added).pairs
    lists = keep_entries(lists, lists.indices >= 0)
    gains_in_lists = lists.with_values(np.append(gains.values, 0)[entries_in(gains, lists)])
    in_list_order = -np.arange(len(lists.values))
    return float(dcg(gains_in_lists, in_list_order).sum())
