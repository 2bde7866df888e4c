"""The hooks through which a rule shapes lists, in the order in which the pipeline calls them.

The first three run at ingest, and what they decide is saved with a model. The others run at recommend.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import pyarrow as pa

from recs_core.config.settings import Settings
from recs_core.numerics.catalogue import Catalogue
from recs_core.numerics.constraints import Constraints
from recs_core.numerics.events import EventBlock
from recs_core.numerics.preferences import Preferences
from recs_core.numerics.sparse import Csr
from recs_core.numerics.users import Users

if TYPE_CHECKING:  # A web process applies the rules without Spark.
    from pyspark.sql import Column, DataFrame

    from recs_core.inputs.table import Table


class FittedItems(NamedTuple):
    """What a fitted model can tell a rule about the items."""

    catalogue: Catalogue
    trend: np.ndarray  # Each item's recent popularity, with 1 for the most popular.
    # Finds so many of each item's most similar items, best first, as items × items of scores. This is slow.
    neighbours: Callable[[int], Csr]


class Rule(ABC):
    """A rule overrides the hooks that it needs. It holds only its own settings, since workers get a copy."""

    @classmethod
    @abstractmethod
    def from_settings(cls, settings: Settings) -> Self | None:
        """Return the rule, or None if the settings do not ask for it."""

    def columns(self, table: Table) -> dict[str, Column]:
        """Pick the columns that the rule needs from the table of users, of items or of baskets.

        Where an id has several rows, their arrays are concatenated, and their other values must agree.
        """
        return {}

    def on_items(self, catalogue: Catalogue, items: pa.Table, users: DataFrame | None) -> Catalogue:
        """Return the catalogue with what the rule decides of each item at ingest. By default that is nothing.

        `items` has a row for each item of the catalogue, with the rule's `columns`. The row is null for an
        item that the items table lacks. `users` is the users table, if there is one.
        """
        return catalogue

    def on_users(self, users: Users, events: EventBlock, listed: pa.Table, catalogue: Catalogue) -> Users:
        """Return a block's users with what the rule decides of each, such as exclusions. By default nothing.

        `listed` has each user's row of the users table, with the rule's `columns`. The row is null for a user
        whom that table lacks, and `listed` has no columns where that table is not at hand.
        """
        return users

    def on_constraints(self, constraints: Constraints, catalogue: Catalogue) -> Constraints:
        """Restrict the lists that are made for people. Lists of similar items are left alone."""
        return constraints

    def on_preferences(self, preferences: Preferences, items: FittedItems) -> Preferences:
        """Favour some items in the lists for people, which are then chosen from a wider pool."""
        return preferences

    def on_lists(self, places: np.ndarray, candidates: np.ndarray, constraints: Constraints) -> None:  # noqa: B027
        """Rearrange finished lists in place, as the slots for new items do. By default they stay as they are.

        `candidates` is lists × item indices. A row of `places` has the column of `candidates` that each place
        of the list shows, or −1 if the place is unfilled.
        """
