"""A block of users as lists are made for them: what each may get, and what the model knows of each."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from recs_core.kernels import sparse
from recs_core.kernels.arrow import positions, take_or, take_or_null
from recs_core.kernels.own_items import OwnItems
from recs_core.kernels.sparse import Csr
from recs_core.kernels.tags import untagged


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
    barred: Csr
    tags: np.ndarray
    # The model fills in these three.
    interactions: Csr
    vectors: dict[str, np.ndarray] = field(default_factory=dict)  # Numbers, or item positions and then −1.
    shared: Any = None  # What the block needs of other blocks.
    contexts: pa.StructArray | None = None  # What each list is for, if not the model's usual context.
    own_items: OwnItems | None = None  # The ranker fills this in.

    @staticmethod
    def unknown(ids: pa.Array, items: int, tag_words: int = 1) -> "Users":
        """Make users of whom nothing is known, and who may get anything."""
        count = len(ids)
        no_items, tags = sparse.empty(count, items), untagged(count, tag_words)
        no_profiles, idle = np.full(count, -1, np.int32), np.zeros(count, np.float32)
        return Users(ids, no_profiles, idle, np.ones(count, bool), no_items, tags, no_items)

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
            barred=self.barred.take_or_empty(rows),
            tags=take_or(self.tags, rows, untagged(1)[0, 0]),
            interactions=self.interactions.take_or_empty(rows),
            vectors={name: take_or(x, rows, -(x.dtype.kind == "i")) for name, x in self.vectors.items()},
            shared=self.shared,
            contexts=None if self.contexts is None else take_or_null(self.contexts, rows),
            own_items=self.own_items and self.own_items.take(rows),
        )

    def find(self, ids: pa.Array) -> "Users":
        """Return a row for each of these users, known or not."""
        return replace(self.take(positions(ids, self.ids)), ids=ids, served=np.ones(len(ids), bool))

    def barring(self, rows: np.ndarray, items: np.ndarray) -> "Users":
        """Return the users with these pairs barred as well."""
        pairs = np.append(self.barred.rows, rows), np.append(self.barred.indices, items)
        return replace(self, barred=sparse.from_entries(*pairs, 1, (len(self), self.barred.width)))

    def renumbered(self, places: np.ndarray) -> "Users":
        """Return the users for a catalogue in which item i stands at `places[i]`."""
        barred, interactions = (
            x._replace(indices=places[x.indices]) for x in (self.barred, self.interactions)
        )
        barred = sparse.from_scipy(barred.scipy().sorted_indices())
        return replace(self, barred=barred, interactions=interactions)
