"""A block's users as serving sees them: who gets a list, and what each may get."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recs_core.kernels import sparse
from recs_core.kernels.arrow import positions, take_or
from recs_core.kernels.blocks import EventBlock
from recs_core.kernels.rules import Access
from recs_core.kernels.sparse import Csr
from recs_core.periods import DAY
from recs_core.settings import OutputSettings


@dataclass(frozen=True)
class Audience:
    users: pa.Array
    profiles: np.ndarray
    access: Access
    served: np.ndarray  # Whether a user gets a list without being asked for.

    def find(self, users: pa.Array) -> tuple[np.ndarray, "Audience"]:
        """These users, known or not, after their rows here."""
        rows = positions(users, self.users)
        profiles, served = take_or(self.profiles, rows, -1), np.ones(len(rows), bool)
        return rows, Audience(users, profiles, self.access.take(rows), served)


@dataclass(frozen=True)
class Histories:
    """An audience with its rows of a users × items matrix."""

    audience: Audience
    weights: Csr

    def of(self, users: pa.Array) -> "Histories":
        rows, audience = self.audience.find(users)
        return Histories(audience, self.weights.take_or_empty(rows))


def audience_of(block: EventBlock, output: OutputSettings, now: int) -> Audience:
    hides = block.seen & output.exclude_seen & _within(block.times, output.exclude_seen_days, now)
    rows, items = np.hstack([np.stack([block.owners[hides], block.items[hides]]), block.blocked])
    hidden = sparse.from_entries(rows, items, 1, (len(block.users), block.catalogue_size))
    return Audience(block.users, block.profiles, Access(hidden, block.markets), served(block, output, now))


def served(block: EventBlock, output: OutputSettings, now: int) -> np.ndarray:
    """The active users, and the new ones."""
    recent = sparse.offsets(_within(block.times, output.active_days, now))[block.starts]
    return np.where(block.has_events, np.diff(recent) > 0, block.is_listed)


def _within(times: np.ndarray, days: float | None, now: int) -> np.ndarray:
    return now - times < (days or np.inf) * DAY
