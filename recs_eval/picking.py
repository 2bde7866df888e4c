"""A fair rival: of a baseline's few variants, the one that does best on the last period of training."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np

from recs_core.console import Steps
from recs_core.data import Dataset
from recs_core.engine import Broadcast
from recs_core.kernels import Constraints, Users, sparse
from recs_core.kernels.matrix import only
from recs_core.model import Model, Scorer
from recs_core.ranker.examples import gains_of
from recs_core.ranker.kernels.candidates import entries_in
from recs_core.ranker.kernels.holding_out import Choices
from recs_core.ranker.kernels.learning import TOP, discounted
from recs_core.ranker.splitting import Split, Unlearnable, split


def picked(model: Model, data: Dataset) -> tuple[Model, str | None]:
    """Return the best variant with its description, or else the model as it is."""
    if len(variants := model.variants(data.settings)) < 2:
        return model, None
    own = data.for_one_fit(data.settings, Steps(data.backend.spark, logging.DEBUG))
    with own.backend:
        try:
            held = split(own)
        except Unlearnable:
            return model, None
        best = max(variants, key=lambda name: _total_ndcg(replace(model, fit=variants[name]), held))
    return replace(model, fit=variants[best]), best


def _total_ndcg(model: Model, held: Split) -> float:
    past = held.past.for_one_fit(held.past.settings, held.past.steps)
    with past.backend:
        fitted = model.fit(past, model.settings_in(past.settings), None)
        known = past.backend.broadcast((fitted.scorer, fitted.catalogue.constraints(fitted.trend, TOP)))
        measure = partial(_measure, known, past.settings.value("evaluation.min_weight"))
        return sum(held.asked(fitted).map(measure).collect())


def _measure(
    known: Broadcast[tuple[Scorer, Constraints]], min_weight: float | None, asked: tuple[Users, Choices]
) -> float:
    (scorer, constraints), (users, choices) = known.value, asked
    hits = only(choices.weights, choices.weights.values >= (min_weight or 0))
    gains = gains_of(users, choices._replace(weights=hits.with_values(np.ones(len(hits.values)))))
    nothing_offered = sparse.empty(len(users), gains.width)
    lists = scorer.shortlists(users, constraints.for_rows(users.barred, users.tags), nothing_offered).pairs
    lists = only(lists, lists.indices >= 0)
    found = lists.with_values(np.append(gains.values, 0)[entries_in(gains, lists)])
    return float(discounted(found, -np.arange(len(found.values))).sum())
