"""A block of users as lists are made for them: what each may get, and what the model knows of each."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from recs_core.numerics import sparse
from recs_core.numerics.arrow import indices_of, take_or, take_or_null
from recs_core.numerics.item_index import ItemMapping
from recs_core.numerics.markets import all_markets
from recs_core.numerics.own_items import OwnItems
from recs_core.numerics.sparse import Csr


@dataclass(frozen=True)
class Users:
    """A row for each user. With the items [tea, jam, egg], if bo had tea and egg and al is new:

    ids [al, bo]     barred and interactions: indptr [0, 0, 2], indices [0, 2]
    """

    ids: pa.Array
    profiles: np.ndarray  # −1 without features.
    activity: np.ndarray  # float32. Their events, of which the older count less.
    # The rules fill in these three.
    served: np.ndarray  # Whether a user gets a list without being asked for.
    excluded: Csr
    markets: np.ndarray
    # The model fills in these three.
    interactions: Csr
    vectors: dict[str, np.ndarray] = field(default_factory=dict)  # Numbers, or item positions and then −1.
    neighbourhood: Any = None  # What the block needs of other blocks.
    contexts: pa.StructArray | None = None  # What each list is for, if not the model's usual context.
    own_items: OwnItems | None = None  # The ranker fills this in.

    @staticmethod
    def unknown(ids: pa.Array, items: int, market_words: int = 1) -> "Users":
        """Make users of whom nothing is known, and who may get anything."""
        count = len(ids)
        no_items, markets = sparse.empty(count, items), all_markets(count, market_words)
        no_profiles, idle = np.full(count, -1, np.int32), np.zeros(count, np.float32)
        return Users(ids, no_profiles, idle, np.ones(count, bool), no_items, markets, no_items)

    @staticmethod
    def having(interactions: Csr) -> "Users":
        """Make nameless users with only these interactions."""
        return replace(
            Users.unknown(pa.nulls(interactions.height), interactions.width), interactions=interactions
        )

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: np.ndarray) -> "Users":
        """Return these rows, where −1 is a stranger."""
        return Users(
            ids=take_or_null(self.ids, rows),
            profiles=take_or(self.profiles, rows, -1),
            activity=take_or(self.activity, rows, 0),
            served=take_or(self.served, rows, True),
            excluded=self.excluded.take_or_empty(rows),
            markets=take_or(self.markets, rows, all_markets(1)[0, 0]),
            interactions=self.interactions.take_or_empty(rows),
            vectors={name: take_or(x, rows, -(x.dtype.kind == "i")) for name, x in self.vectors.items()},
            neighbourhood=self.neighbourhood,
            contexts=None if self.contexts is None else take_or_null(self.contexts, rows),
            own_items=self.own_items and self.own_items.take(rows),
        )

    def find(self, ids: pa.Array) -> "Users":
        """Return a row for each of these users, known or not."""
        return replace(self.take(indices_of(ids, self.ids)), ids=ids, served=np.ones(len(ids), bool))

    def excluding(self, rows: np.ndarray, items: np.ndarray) -> "Users":
        """Return the users with these pairs barred as well."""
        pairs = np.append(self.excluded.rows, rows), np.append(self.excluded.indices, items)
        return replace(self, excluded=sparse.from_entries(*pairs, 1, (len(self), self.excluded.width)))

    def reindexed(self, mapping: ItemMapping) -> "Users":
        """Renumber the excluded items and the interactions, for a catalogue with the same items in a new order."""
        excluded = self.excluded._replace(indices=mapping.translate(self.excluded.indices))
        excluded = sparse.from_scipy(excluded.scipy().sorted_indices())  # The constraints search its rows.
        interactions = self.interactions._replace(indices=mapping.translate(self.interactions.indices))
        return replace(self, excluded=excluded, interactions=interactions)
