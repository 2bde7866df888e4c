"""The baseline for ratings: a mean, a user's bias and an item's. Only the item's bears on a user's order."""

from functools import partial

import numpy as np

from recs_core.config import Config
from recs_core.data import Dataset
from recs_core.engine import Broadcast
from recs_core.errors import InputError
from recs_core.kernels import EventBlock
from recs_core.model import Fitted, Model
from recs_models.counts import SameForAll

_PASSES, _PENALTY = 8, 3.0


def fit(data: Dataset, *_: object) -> Fitted:
    """Find the biases by alternating ridge regression."""
    total, count = data.events.map(lambda x: np.array([x.weights.sum(dtype=float), len(x.weights)])).sum((2,))
    biases = np.zeros(len(data.catalogue))
    for _pass in range(_PASSES):
        residuals = partial(_residuals, mean=total / count, item_biases=data.backend.broadcast(biases))
        sums, raters = data.events.map(residuals).sum((len(biases), 2)).T
        biases = sums / (raters + _PENALTY)
    return SameForAll(biases).fitted(data)


def _residuals(block: EventBlock, mean: float, item_biases: Broadcast[np.ndarray]) -> np.ndarray:
    """For each item, sum what the mean and the users' biases leave of its ratings, and count those."""
    owners, left = block.owners, block.weights - mean
    sums = np.bincount(owners, left - item_biases.value[block.items], len(block.users))
    left = left - (sums / (np.diff(block.indptr) + _PENALTY))[owners]
    totals = [np.bincount(block.items, x, block.catalogue_size) for x in (left, np.ones(len(left)))]
    return np.stack(totals, axis=1, dtype=float)


def _check(settings: Config) -> None:
    if not settings.events.weight:
        raise InputError("The model 'bias' needs events.weight, the ratings' column.")


BIAS = Model(name="bias", title="Biases alone", check=_check, fit=fit, load=SameForAll.load)
