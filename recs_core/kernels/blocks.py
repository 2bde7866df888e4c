"""A block of users with all their events, and the weighted pairs that the events add up to.

Users are never numbered across blocks. Each block carries its users' ids, and only items have an index:

    events (bo, 7, noon) (al, 2, noon) (bo, 7, dusk)   →   users  [al, bo]     items [2, 7, 7]
                                                           starts [0, 1, 3]    times [noon, noon, dusk]
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recs_core.columns import CONTEXT, FINGERPRINT, ITEM, MARKET, SEEN, TIME, USER, WEIGHT
from recs_core.kernels.arrow import positions, sorted_unique, take_or
from recs_core.kernels.markets import markets_at
from recs_core.kernels.profiles import ProfileIndex
from recs_core.kernels.sparse import Csr, csr, offsets
from recs_core.periods import DAY, Period
from recs_core.settings import Repeats

DECAY_FLOOR = 1e-6  # Keeps a dormant user's list personal.


@dataclass(frozen=True)
class EventBlock:
    """Events sorted by user, item, time and weight."""

    users: pa.Array
    is_listed: np.ndarray  # In the users table.
    profiles: np.ndarray  # −1 without features.
    markets: np.ndarray
    blocked: np.ndarray  # A row of users above a row of items.
    starts: np.ndarray
    items: np.ndarray
    times: np.ndarray
    weights: np.ndarray
    seen: np.ndarray
    contexts: dict[str, pa.DictionaryArray]
    catalogue_size: int

    @property
    def owners(self) -> np.ndarray:
        """The user of each event."""
        return np.repeat(np.arange(len(self.users), dtype=np.int32), np.diff(self.starts))

    @property
    def has_events(self) -> np.ndarray:
        return np.diff(self.starts) > 0

    def renumbered(self, places: np.ndarray) -> "EventBlock":
        """For a catalogue in another order. The events keep theirs."""
        blocked = np.stack([self.blocked[0], places[self.blocked[1]]])
        return replace(self, items=places[self.items], blocked=blocked)


class Lookups(NamedTuple):
    items: pa.Array
    profiles: ProfileIndex
    markets: pa.Array


def pack_events(rows: pa.Table, known: Lookups, merge: bool, context_names: list[str]) -> EventBlock:
    """Pack three kinds of row: events; blocked pairs, which have no time; and listed users, with no item."""
    users, width = sorted_unique(rows[USER]), len(known.items)
    owners, items = positions(rows[USER], users), positions(rows[ITEM], known.items)
    has_time, is_listing = np.array(pc.is_valid(rows[TIME])), np.array(pc.is_null(rows[ITEM]))
    is_event, is_blocked = (items >= 0) & has_time, (items >= 0) & ~has_time
    events, listed = rows.filter(is_event), rows.filter(is_listing)
    listing = np.full(len(users), -1)
    listing[owners[is_listing]] = np.arange(len(listed))

    pairs = owners[is_event].astype(np.int64) * width + items[is_event]
    contexts = [events[name] for name in events.column_names if name.startswith(CONTEXT)]
    seen = events[SEEN].to_numpy() if SEEN in events.column_names else np.ones(len(events), bool)
    keys = [pairs, events[TIME], events[WEIGHT], ~seen, *contexts]
    names = [str(number) for number in range(len(keys))]
    order = pc.sort_indices(pa.table(keys, names), [(name, "ascending") for name in names]).to_numpy()
    times, weights = events[TIME].to_numpy(), events[WEIGHT].to_numpy()
    if merge:  # A delivery made twice is harmless. With ids or without times, equal rows are real repeats.
        order = order[run_starts(pairs[order], times[order], weights[order])]
    return EventBlock(
        users=users,
        is_listed=listing >= 0,
        profiles=take_or(known.profiles.find(listed[FINGERPRINT]), listing, -1),
        markets=markets_at(listing, listed, MARKET, known.markets),
        blocked=np.stack([owners[is_blocked], items[is_blocked]]),
        starts=offsets(np.bincount(owners[is_event][order], minlength=len(users))),
        items=items[is_event][order],
        times=times[order],
        weights=weights[order].astype(np.float32),
        seen=seen[order],
        contexts={
            name: values.take(order).combine_chunks().dictionary_encode()
            for name, values in zip(context_names, contexts, strict=True)
        },
        catalogue_size=width,
    )


def run_starts(*keys: np.ndarray) -> np.ndarray:
    """Where each run of equal keys begins."""
    changes = np.zeros(len(keys[0]), bool)
    changes[:1] = True
    for key in keys:
        changes[1:] |= key[1:] != key[:-1]
    return np.flatnonzero(changes)


def time_decay(
    times: np.ndarray, period: Period, half_life_days: float, shape: str = "exponential"
) -> np.ndarray:
    """What is left of each event's weight: all of it within the period, and less the longer before it."""
    half_lives = np.maximum(period.start - times, 0) / DAY / half_life_days
    return np.maximum(np.exp2(-half_lives) if shape == "exponential" else 1 - half_lives / 2, DECAY_FLOOR)


def pair_weights(
    rows: np.ndarray, items: np.ndarray, weights: np.ndarray, repeats: Repeats, shape: tuple[int, int]
) -> Csr:
    """W, from events sorted by row, item and time. A pair that is only seen is stored as a zero."""
    first = run_starts(rows, items)
    weights = np.maximum(weights, 0)
    if repeats == "latest":
        values = weights[np.append(first, len(items))[1:] - 1]
    else:
        values = np.add.reduceat(weights, first)
        values = np.log1p(values) if repeats == "log" else values
    return csr(offsets(np.bincount(rows[first], minlength=shape[0])), items[first], values, shape[1])


def decayed_matrix(
    block: EventBlock, period: Period, repeats: Repeats, half_life_days: float, decay: str = "exponential"
) -> Csr:
    """W, of a block's users."""
    decayed = block.weights * time_decay(block.times, period, half_life_days, decay)
    return pair_weights(block.owners, block.items, decayed, repeats, (len(block.users), block.catalogue_size))


def recent_users(block: EventBlock, now: int, half_life_days: float) -> np.ndarray:
    """Per item, the sum over its users of 2^(−age / half-life) of their latest event on it."""
    counts = block.weights > 0
    items, times = block.items[counts], block.times[counts]
    latest = np.append(run_starts(block.owners[counts], items), len(items))[1:] - 1
    freshness = np.exp2((times[latest] - now) / DAY / half_life_days)
    return np.bincount(items[latest], freshness, block.catalogue_size).astype(float)
