"""`output.variety`: lists trade accuracy for variety, across all lists and within each."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from recs_core.config.settings import Settings
from recs_core.numerics import sparse
from recs_core.numerics.preferences import Preferences
from recs_core.rules.rule import FittedItems, Rule

_NEIGHBOURS = 30
_MAX_CROWDING = 0.9  # The share of its score that an item loses to its nearest neighbour, at variety 1.


@dataclass(frozen=True)
class Variety(Rule):
    """Best sellers count less, and so does an item that is like one higher up in the list."""

    variety: float

    @classmethod
    def from_settings(cls, settings: Settings) -> Self | None:
        """Return the rule that trades accuracy for variety, or None if `output.variety` is 0."""
        return cls(settings.output.variety) if settings.output.variety else None

    def on_preferences(self, preferences: Preferences, items: FittedItems) -> Preferences:
        """Lower the scores of popular items, and make similar items crowd each other within a list.

        `factors` has the number that each item's scores are multiplied by. An item with n times the mean
        trend has its factor divided by n^variety. Two items crowd each other if each is among the other's
        `_NEIGHBOURS` most similar items, and the more so the nearer they are. `_MAX_CROWDING` is the share of
        its score that the nearest loses at variety 1.
        """
        # Items below the mean trend count alike, or the rarest would become everyone's favourites.
        popularity = np.maximum(items.trend / (items.trend.mean() or 1), 1)
        factors = preferences.factors * popularity**-self.variety

        neighbours = items.neighbours(_NEIGHBOURS)
        # A row has its neighbours best first, so an entry's offset in its row is its rank, from 0. Likeness
        # falls evenly with the rank, from 1 for the nearest, whatever the scale of the model's scores.
        ranks = np.arange(len(neighbours.indices)) - neighbours.indptr[neighbours.rows]
        likeness = neighbours.with_values(1 - ranks / _NEIGHBOURS).scipy()
        # Likeness must hold both ways, since a best seller is near many items that are not near it.
        mutual_likeness = likeness.minimum(likeness.T)
        crowding = mutual_likeness * (self.variety * _MAX_CROWDING)
        return Preferences(factors.astype(np.float32), sparse.from_scipy(crowding))
