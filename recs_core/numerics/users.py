"""A block of users as lists are made for them: what each may get, and what the model knows of each."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from recs_core.numerics import sparse
from recs_core.numerics.arrow import indices_of, take_or, take_or_null
from recs_core.numerics.item_index import ItemMapping
from recs_core.numerics.markets import ALL_BITS, all_markets
from recs_core.numerics.own_items import OwnItems
from recs_core.numerics.sparse import Csr


@dataclass(frozen=True)
class Users:
    """Arrays with a row for each user. With the items [tea, jam, egg], if bo had tea and egg and al is new:

    ids [al, bo]     excluded and interactions: indptr [0, 0, 2], indices [0, 2]
    """

    ids: pa.Array
    profiles: np.ndarray  # The user's profile, or −1 if they have no features.
    activity: np.ndarray  # float32. The count of the user's events, in which older events count less.

    # The rules fill in these three.
    served: np.ndarray  # Whether the user gets a list without being asked for by id.
    excluded: Csr  # users × items: what the user must not get.
    markets: np.ndarray  # Bits, as in markets.py.

    # The model fills in these three.
    interactions: Csr  # users × items, with the model's weights.
    # Floats, or item indices that are padded with −1.
    vectors: dict[str, np.ndarray] = field(default_factory=dict)
    neighbourhood: Any = None  # What the model needs of other blocks' users. It belongs to the whole block.

    contexts: pa.StructArray | None = None  # The context of each list, if not the model's default context.
    own_items: OwnItems | None = None  # The ranker fills this in.
    # users × the ranker's personal scores: what it divides each by. That is the user's best candidate's score
    # in `recommendations`. Named lists are given these, so that a filter does not change the items' order.
    yardsticks: np.ndarray | None = None
    disliked: Csr | None = None  # users × items: what the user sent back or disliked, and so is no reason.

    @staticmethod
    def unknown(ids: pa.Array, item_count: int, market_words: int = 1) -> "Users":
        """Make users of whom nothing is known, and who may get anything.

        They have no profile, −1, and are served, which means that they get a list. `market_words` is the
        number of 64-bit integers in a row of market bits, and must be that of the items.
        """
        count = len(ids)
        no_items = sparse.empty(count, item_count)
        return Users(
            ids=ids,
            profiles=np.full(count, -1, np.int32),
            activity=np.zeros(count, np.float32),
            served=np.ones(count, bool),
            excluded=no_items,
            markets=all_markets(count, market_words),
            interactions=no_items,
        )

    @staticmethod
    def from_interactions(interactions: Csr) -> "Users":
        """Make a user with a null id for each row of `interactions`. Nothing else is known of these users."""
        users = Users.unknown(pa.nulls(interactions.height), interactions.width)
        return replace(users, interactions=interactions)

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: np.ndarray) -> "Users":
        """Return the users in these rows. Row −1 gives an unknown user with a null id."""
        # The model's per-user arrays hold floats, or item indices in which −1 is no item.
        vectors = {}
        for name, array in self.vectors.items():
            holds_item_indices = array.dtype.kind == "i"
            vectors[name] = take_or(array, rows, absent=-1 if holds_item_indices else 0)
        return Users(
            ids=take_or_null(self.ids, rows),
            profiles=take_or(self.profiles, rows, absent=-1),
            activity=take_or(self.activity, rows, absent=0),
            served=take_or(self.served, rows, absent=True),
            excluded=self.excluded.take_or_empty(rows),
            markets=take_or(self.markets, rows, absent=ALL_BITS),
            interactions=self.interactions.take_or_empty(rows),
            vectors=vectors,
            # What the model needs of other blocks' users belongs to the whole block, and not to a row.
            neighbourhood=self.neighbourhood,
            contexts=None if self.contexts is None else take_or_null(self.contexts, rows),
            own_items=None if self.own_items is None else self.own_items.take(rows),
            yardsticks=None if self.yardsticks is None else take_or(self.yardsticks, rows, absent=0),
            disliked=None if self.disliked is None else self.disliked.take_or_empty(rows),
        )

    def find(self, ids: pa.Array) -> "Users":
        """Return a served user for each of these ids. An id that the block lacks gives an unknown user.

        To be served is to get a list. A user who is asked for by id gets one even if they are dormant.
        """
        users = self.take(indices_of(ids, self.ids))
        return replace(users, ids=ids, served=np.ones(len(ids), bool))

    def as_unknown(self, is_marked: np.ndarray) -> "Users":
        """Return the users without what the model knows of the marked ones. What they may get stays."""
        if not is_marked.any():
            return self
        blanked = self.take(np.where(is_marked, -1, np.arange(len(self))))
        return replace(
            blanked,
            ids=self.ids,
            excluded=self.excluded,
            markets=self.markets,
            contexts=self.contexts,
            yardsticks=self.yardsticks,
        )

    def excluding(self, rows: np.ndarray, items: np.ndarray) -> "Users":
        """Return the users with `items[n]` also excluded for the user in `rows[n]`, for each n."""
        all_rows = np.append(self.excluded.rows, rows)
        all_items = np.append(self.excluded.indices, items)
        excluded = sparse.from_entries(all_rows, all_items, values=1, shape=(len(self), self.excluded.width))
        return replace(self, excluded=excluded)

    def reindexed(self, mapping: ItemMapping) -> "Users":
        """Renumber the excluded items and the interactions, for a new order of the same catalogue.

        `interactions` is users × items, with the model's weights.
        """
        excluded = self.excluded._replace(indices=mapping.translate(self.excluded.indices))
        # `permits` does a binary search in a user's excluded items.
        excluded = sparse.from_scipy(excluded.scipy().sorted_indices())
        interactions = self.interactions._replace(indices=mapping.translate(self.interactions.indices))
        return replace(self, excluded=excluded, interactions=interactions)
