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
        return cls(settings.output.variety) if settings.output.variety else None

    def on_preferences(self, preferences: Preferences, items: FittedItems) -> Preferences:
        # Items below the mean trend count alike, or the rarest would become everyone's favourites.
        popularity = np.maximum(items.trend / (items.trend.mean() or 1), 1)
        factors = preferences.factors * popularity**-self.variety

        neighbours = items.neighbours(_NEIGHBOURS)
        ranks = np.arange(len(neighbours.indices)) - neighbours.indptr[neighbours.rows]
        likeness = neighbours.with_values(1 - ranks / _NEIGHBOURS).scipy()
        # Likeness must hold both ways, since a best seller is near many items that are not near it.
        mutual_likeness = likeness.minimum(likeness.T)
        crowding = mutual_likeness * (self.variety * _MAX_CROWDING)
        return Preferences(factors.astype(np.float32), sparse.from_scipy(crowding))
