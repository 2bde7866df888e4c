"""A block of users with all their events, and the weighted pairs that the events add up to.

Users are never numbered across blocks. Each block carries its users' ids, and only items have a position:

    events (bo, 7, noon) (al, 2, noon) (bo, 7, dusk)   →   users  [al, bo]     items [2, 7, 7]
                                                           indptr [0, 1, 3]    times [noon, noon, dusk]
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recs_core.columns import BASKET, CONTEXT, IS_TARGET, ITEM, SEEN, TIME, USER, WEIGHT
from recs_core.config.periods import DAY, Period
from recs_core.config.sources import EventSettings, Repeats
from recs_core.numerics.item_index import ItemMapping
from recs_core.numerics.sparse import Csr, csr, offsets

DECAY_FLOOR = 1e-6  # Keeps a dormant user's list personal.
NO_BASKET = 0
BASKET_FADING = 0.7  # The weight of a basket's item, against that of the one chosen after it.
_ACTIVITY_HALF_LIFE_DAYS = 90


class Timeline(NamedTuple):
    """How the events of a log count."""

    period: Period  # Events decay up to its start.
    latest: int  # The time that days count back from.
    repeats: Repeats
    merges_equal_rows: bool  # So a second delivery is harmless. With ids or without times, they are repeats.

    @staticmethod
    def of(period: Period, latest: int, events: EventSettings) -> "Timeline":
        return Timeline(period, latest, events.repeats, merges_equal_rows=bool(events.time and not events.id))


@dataclass(frozen=True)
class EventBlock:
    """The events of some users, sorted by user, item, time and weight."""

    users: pa.Array
    indptr: np.ndarray
    items: np.ndarray
    times: np.ndarray
    weights: np.ndarray
    seen: np.ndarray
    is_target: np.ndarray
    contexts: list[pa.Array]  # In the order of `events.context`.
    catalogue_size: int
    timeline: Timeline
    baskets: np.ndarray | None = None  # A hash of each event's `events.basket`, or `NO_BASKET`.

    @property
    def owners(self) -> np.ndarray:
        """The user of each event."""
        return np.repeat(np.arange(len(self.users), dtype=np.int32), np.diff(self.indptr))

    @property
    def has_events(self) -> np.ndarray:
        return np.diff(self.indptr) > 0

    @property
    def activity(self) -> np.ndarray:
        """Each user's events with a weight, which fade with their age."""
        freshness = np.exp2((self.times - self.timeline.latest) / DAY / _ACTIVITY_HALF_LIFE_DAYS)
        return np.bincount(self.owners, freshness * (self.weights > 0), len(self.users)).astype(np.float32)

    def within(self, days: float | None) -> np.ndarray:
        """Say which events are younger than so many days. Without a number, all are."""
        return self.timeline.latest - self.times < (days or np.inf) * DAY

    def reindexed(self, mapping: ItemMapping) -> "EventBlock":
        """Renumber the items, all of which the mapping's target must have. The events keep their order."""
        return replace(self, items=mapping.translate(self.items), catalogue_size=mapping.target_size)

    def filter(self, kept: np.ndarray) -> "EventBlock":
        """Keep the marked events, and all the users."""
        if kept.all():
            return self
        columns = {
            name: getattr(self, name)[kept] for name in ("items", "times", "weights", "seen", "is_target")
        }
        contexts = [values.filter(kept).dictionary_decode().dictionary_encode() for values in self.contexts]
        baskets = None if self.baskets is None else self.baskets[kept]
        return replace(self, indptr=offsets(kept)[self.indptr], contexts=contexts, baskets=baskets, **columns)


def pack_events(events: pa.Table, users: pa.Array, catalogue_size: int, timeline: Timeline) -> EventBlock:
    """Sort the rows of events, whose user and item columns hold positions in `users` and the catalogue."""
    owners, items, times, weights = (events[name].to_numpy() for name in (USER, ITEM, TIME, WEIGHT))
    pairs = owners.astype(np.int64) * catalogue_size + items
    contexts = [events[name] for name in events.column_names if name.startswith(CONTEXT)]
    seen, is_target = (
        events[name].to_numpy() if name in events.column_names else np.ones(len(events), bool)
        for name in (SEEN, IS_TARGET)
    )
    baskets = [events[BASKET].fill_null(NO_BASKET).to_numpy()] if BASKET in events.column_names else []
    columns = [pairs, times, weights, ~seen, *contexts, ~is_target, *baskets]
    order = _in_order(pairs, pa.table(columns, list(map(str, range(len(columns))))))
    if timeline.merges_equal_rows:
        order = order[run_starts(pairs[order], times[order], weights[order])]
    return EventBlock(
        users=users,
        indptr=offsets(np.bincount(owners[order], minlength=len(users))),
        items=items[order],
        times=times[order],
        weights=weights[order].astype(np.float32),
        seen=seen[order],
        is_target=is_target[order],
        contexts=[values.take(order).combine_chunks().dictionary_encode() for values in contexts],
        catalogue_size=catalogue_size,
        timeline=timeline,
        baskets=baskets[0][order] if baskets else None,
    )


def _in_order(pairs: np.ndarray, keys: pa.Table) -> np.ndarray:
    """Sort by all keys, of which `pairs` is the first. Most pairs occur once, and need no other."""
    order = np.argsort(pairs)
    lengths = np.diff(run_starts(pairs[order]), append=len(pairs))
    is_repeated = np.repeat(lengths > 1, lengths)
    repeats = order[is_repeated]
    by_all = pc.sort_indices(keys.take(repeats), [(name, "ascending") for name in keys.column_names])
    order[is_repeated] = repeats[by_all.to_numpy()]
    return order


def run_starts(*keys: np.ndarray) -> np.ndarray:
    """Find where each run of equal keys begins."""
    changes = np.zeros(len(keys[0]), bool)
    changes[:1] = True
    for key in keys:
        changes[1:] |= key[1:] != key[:-1]
    return np.flatnonzero(changes)


def time_decay(
    times: np.ndarray, period: Period, half_life_days: float, shape: str = "exponential"
) -> np.ndarray:
    """Compute what is left of each event's weight: all within the period, and less the longer before it."""
    half_lives = np.maximum(period.start - times, 0) / DAY / half_life_days
    return np.maximum(np.exp2(-half_lives) if shape == "exponential" else 1 - half_lives / 2, DECAY_FLOOR)


def pair_weights(
    rows: np.ndarray, items: np.ndarray, weights: np.ndarray, repeats: Repeats, shape: tuple[int, int]
) -> Csr:
    """Compute W from events sorted by row, item and time. A pair that is only seen is stored as a zero."""
    first = run_starts(rows, items)
    weights = np.maximum(weights, 0)
    if repeats == "latest":
        values = weights[np.append(first, len(items))[1:] - 1]
    else:
        values = np.add.reduceat(weights, first)
        values = np.log1p(values) if repeats == "log" else values
    return csr(offsets(np.bincount(rows[first], minlength=shape[0])), items[first], values, shape[1])


def decayed_matrix(
    block: EventBlock, half_life_days: float, decay: str = "exponential", repeats: Repeats | None = None
) -> Csr:
    """Compute W for a block's users. By default, a pair's events combine as `events.repeats` says."""
    decayed = block.weights * time_decay(block.times, block.timeline.period, half_life_days, decay)
    shape = len(block.users), block.catalogue_size
    return pair_weights(block.owners, block.items, decayed, repeats or block.timeline.repeats, shape)


def recent_users(block: EventBlock, half_life_days: float) -> np.ndarray:
    """Sum, for each item, 2^(−age / half-life) of each of its users' latest event on it."""
    counts = block.weights > 0
    items, times = block.items[counts], block.times[counts]
    latest = np.append(run_starts(block.owners[counts], items), len(items))[1:] - 1
    freshness = np.exp2((times[latest] - block.timeline.latest) / DAY / half_life_days)
    return np.bincount(items[latest], freshness, block.catalogue_size).astype(float)
