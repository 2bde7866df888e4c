"""A block of users with all their events, and the weighted pairs that the events add up to.

Users are never numbered across blocks. Each block carries its users' ids, and only items have an index:

    events (bo, 7, noon) (al, 2, noon) (bo, 7, dusk)   →   users  [al, bo]     items [2, 7, 7]
                                                           starts [0, 1, 3]    times [noon, noon, dusk]
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recs_core.columns import CONTEXT, FINGERPRINT, ITEM, TIME, USER, WEIGHT
from recs_core.kernels.arrow import positions, sorted_unique
from recs_core.kernels.profiles import ProfileIndex
from recs_core.kernels.sparse import Csr, csr, offsets
from recs_core.periods import DAY, Period
from recs_core.settings import Repeats

DECAY_FLOOR = 1e-6  # Keeps a dormant user's list personal.


@dataclass(frozen=True)
class EventBlock:
    """Events sorted by user, item, time and weight."""

    users: pa.Array
    profiles: np.ndarray  # Of each user; −1 without features.
    starts: np.ndarray
    items: np.ndarray
    times: np.ndarray
    weights: np.ndarray
    contexts: dict[str, pa.DictionaryArray]
    catalogue_size: int

    @property
    def owners(self) -> np.ndarray:
        """The user of each event."""
        return np.repeat(np.arange(len(self.users), dtype=np.int32), np.diff(self.starts))


def pack_events(
    rows: pa.Table, catalogue: pa.Array, profiles: ProfileIndex, merge: bool, context_names: list[str]
) -> EventBlock:
    """Pack rows of events, and of the users table: those have a fingerprint in place of an item."""
    users = sorted_unique(rows[USER])
    is_event = pc.is_valid(rows[ITEM])
    events, listed = rows.filter(is_event), rows.filter(pc.invert(is_event))
    user_profiles = np.full(len(users), -1, np.int32)
    user_profiles[positions(listed[USER], users)] = profiles.find(listed[FINGERPRINT])

    pairs = positions(events[USER], users).astype(np.int64) * len(catalogue)
    pairs += positions(events[ITEM], catalogue)
    contexts = {name: events[name] for name in events.column_names if name.startswith(CONTEXT)}
    keys = pa.table({"pair": pairs, TIME: events[TIME], WEIGHT: events[WEIGHT], **contexts})
    order = pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]).to_numpy()
    times, weights = events[TIME].to_numpy(), events[WEIGHT].to_numpy()
    if merge:  # A delivery made twice is harmless. With ids or without times, equal rows are real repeats.
        order = order[run_starts(pairs[order], times[order], weights[order])]
    owners, items = np.divmod(pairs[order], len(catalogue))
    return EventBlock(
        users=users,
        profiles=user_profiles,
        starts=offsets(np.bincount(owners, minlength=len(users))),
        items=items.astype(np.int32),
        times=times[order],
        weights=weights[order].astype(np.float32),
        contexts={
            name: values.take(order).combine_chunks().dictionary_encode()
            for name, values in zip(context_names, contexts.values(), strict=True)
        },
        catalogue_size=len(catalogue),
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


def recent_users(block: EventBlock, now: int, half_life_days: float) -> np.ndarray:
    """Per item, the sum over its users of 2^(−age / half-life) of their latest event on it."""
    counts = block.weights > 0
    items, times = block.items[counts], block.times[counts]
    latest = np.append(run_starts(block.owners[counts], items), len(items))[1:] - 1
    freshness = np.exp2((times[latest] - now) / DAY / half_life_days)
    return np.bincount(items[latest], freshness, block.catalogue_size).astype(float)
