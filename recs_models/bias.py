"""The baseline for ratings: a mean, a user's bias and an item's. Only the item's bears on a user's order."""

from functools import partial
from typing import Self

import numpy as np

from recs_core.config.settings import Settings
from recs_core.dataset.dataset import Dataset
from recs_core.errors import InputError
from recs_core.numerics.events import EventBlock
from recs_core.runs.warm_start import PreviousRun
from recs_core.spark.broadcast import Broadcast
from recs_models.baseline import Baseline
from recs_models.counts import SameForAll

_PASSES, _PENALTY = 8, 3.0


class Bias(Baseline):
    """Items in the order of their biases."""

    name = "bias"
    title = "Biases alone"
    scorer_class = SameForAll

    @classmethod
    def fit(cls, data: Dataset, previous: PreviousRun | None = None) -> Self:
        """Find the biases by alternating ridge regression."""
        by_block = data.events.map(
            lambda events: np.array([events.weights.sum(dtype=float), len(events.weights)])
        )
        rating_sum, rating_count = by_block.sum((2,))
        biases = np.zeros(len(data.catalogue))
        for _ in range(_PASSES):
            residuals = partial(
                _residuals, mean=rating_sum / rating_count, item_biases=data.backend.broadcast(biases)
            )
            residual_sums, raters = data.events.map(residuals).sum((len(biases), 2)).T
            biases = residual_sums / (raters + _PENALTY)
        return cls.from_scorer(SameForAll(biases), data)

    @classmethod
    def check(cls, settings: Settings) -> None:
        if not settings.events.weight:
            raise InputError("The model 'bias' needs events.weight, the ratings' column.")


def _residuals(block: EventBlock, mean: float, item_biases: Broadcast[np.ndarray]) -> np.ndarray:
    """For each item, sum what the mean and the users' biases leave of its ratings, and count those."""
    owners, left = block.owners, block.weights - mean
    sums = np.bincount(owners, left - item_biases.value[block.items], len(block.users))
    left = left - (sums / (np.diff(block.indptr) + _PENALTY))[owners]
    totals = [np.bincount(block.items, x, block.catalogue_size) for x in (left, np.ones(len(left)))]
    return np.stack(totals, axis=1, dtype=float)
