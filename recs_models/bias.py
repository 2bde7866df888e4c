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

_PASSES = 8
_PENALTY = 3.0  # Each bias is shrunk as if it had so many more ratings with a residual of zero.


class Bias(Baseline):
    """Items in the order of their biases."""

    name = "bias"
    title = "Biases alone"
    scorer_class = SameForAll

    @classmethod
    def fit(cls, data: Dataset, previous: PreviousRun | None = None) -> Self:
        """Fit rating ≈ mean + user's bias + item's bias, by ridge regression on users and items in turn.

        Only the items' biases are kept, since the other terms do not change the order of a user's items.
        """
        # (2,) is the shape of the blocks' arrays.
        rating_sum, rating_count = data.events.map(_rating_sum_and_count).sum((2,))
        mean_rating = rating_sum / rating_count
        item_count = len(data.catalogue)
        item_biases = np.zeros(item_count)
        for _ in range(_PASSES):
            broadcast = data.backend.broadcast(item_biases)
            # Each block solves for its users' biases, and sums by item what the mean and those leave.
            by_block = data.events.map(
                partial(_item_residuals, mean_rating=mean_rating, item_biases=broadcast)
            )
            residual_sums, rating_counts = by_block.sum((item_count, 2)).T
            item_biases = residual_sums / (rating_counts + _PENALTY)
        return cls.from_scorer(SameForAll(item_biases), data)

    @classmethod
    def check(cls, settings: Settings) -> None:
        if not settings.events.weight:
            raise InputError("The model 'bias' needs events.weight, the ratings' column.")


def _rating_sum_and_count(events: EventBlock) -> np.ndarray:
    """Return a block's sum and count of ratings, which are its events' weights, for the overall mean."""
    return np.array([events.weights.sum(dtype=float), len(events.weights)])


def _item_residuals(events: EventBlock, mean_rating: float, item_biases: Broadcast[np.ndarray]) -> np.ndarray:
    """Solve for the block's users' biases, and return what the step for the items needs, as items × 2.

    An item's row has the sum of its ratings less the mean and their users' biases, and its count of ratings.
    """
    event_users = events.user_rows
    centred = events.weights - mean_rating
    user_sums = np.bincount(event_users, centred - item_biases.value[events.items], len(events.users))
    # A ridge solution: each user's sum over their count of ratings plus the penalty.
    user_biases = user_sums / (np.diff(events.indptr) + _PENALTY)

    residuals = centred - user_biases[event_users]
    residual_sums = np.bincount(events.items, residuals, events.catalogue_size)
    rating_counts = np.bincount(events.items, minlength=events.catalogue_size)
    return np.stack([residual_sums, rating_counts], axis=1, dtype=float)
