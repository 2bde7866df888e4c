"""Trading accuracy for variety, over all lists and within each."""

import numpy as np
from pydantic import Field

from recs_core.kernels import sparse
from recs_core.kernels.preferences import Preferences
from recs_core.rules.rule import FittedItems, Rule

_NEIGHBOURS, _MOST_CROWDING = 30, 0.9


class Variety(Rule):
    """Best sellers count less, and so does an item that is like one higher up in the list."""

    variety: float = Field(0, ge=0, le=1, alias="output.variety")
    """From 0, the most accurate lists, to 1, [the most varied](rules.md#variety)."""

    def on_preferences(self, preferences: Preferences, items: FittedItems) -> Preferences:
        if not self.variety:
            return preferences
        # Items below the mean count alike, or the rarest would become everyone's favourites.
        factors = (
            preferences.factors * np.maximum(items.trend / (items.trend.mean() or 1), 1) ** -self.variety
        )
        near = items.neighbours(_NEIGHBOURS)
        ranks = np.arange(len(near.indices)) - near.indptr[near.rows]
        likeness = near.with_values(1 - ranks / _NEIGHBOURS).scipy()
        # Both ways, since a best seller is near many items that are not near it.
        crowding = likeness.minimum(likeness.T) * (self.variety * _MOST_CROWDING)
        return Preferences(factors.astype(np.float32), sparse.from_scipy(crowding))
