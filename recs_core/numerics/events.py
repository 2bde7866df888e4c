"""A block of users with all their events, and W, the matrix of weights that the events add up to.

Users are never numbered across blocks. Each block carries its users' ids, and only items have an index:

    events (bo, 7, noon) (al, 2, noon) (bo, 7, dusk)   →   users  [al, bo]     items [2, 7, 7]
                                                           indptr [0, 1, 3]    times [noon, noon, dusk]

A *pair* is a user and an item, and may have many events.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recs_core.columns import BASKET, CONTEXT, IS_NEW, IS_TARGET, ITEM, KIND, SEEN, TIME, USER, WEIGHT
from recs_core.config.periods import DAY, Period
from recs_core.config.sources import EventSettings, Repeats
from recs_core.numerics.item_index import ItemMapping
from recs_core.numerics.refunds import cancel_refunds
from recs_core.numerics.sparse import Csr, csr, offsets

DECAY_FLOOR = 1e-6  # No event decays below this share of its weight, so a dormant user's list stays personal.
NEVER = np.iinfo(np.int64).min  # As a time, it is before every event.
NO_BASKET = 0
BASKET_FADING = 0.7  # The weight of an item in a basket, relative to the item that was chosen after it.
_ACTIVITY_HALF_LIFE_DAYS = 90


class Timeline(NamedTuple):
    """The times that a log's events are weighed against, and what to do with repeated events."""

    period: Period  # The period that the lists are for. Events decay up to its start.
    latest: int  # The time that an event's age counts back from.
    repeats: Repeats  # How the events of one pair combine.
    merges_equal_rows: bool  # Whether events with the same user, item, time, weight and kind count once.

    @staticmethod
    def of(period: Period, latest: int, events: EventSettings) -> "Timeline":
        """Gather what weighs events: the lists' period, the latest time, and the rules for repeats."""
        # Merging makes it harmless to receive a file twice. But if events have ids, or have no times, then
        # equal rows are true repeats.
        merges_equal_rows = bool(events.time) and not events.id
        return Timeline(period, latest, events.repeats, merges_equal_rows)


@dataclass(frozen=True)
class EventBlock:
    """The events of some users, sorted by user, item, time and weight."""

    users: pa.Array  # Their ids. A user may have no events.
    indptr: np.ndarray  # The user in row r has the events `indptr[r]` to `indptr[r + 1]`.
    # These arrays have a value for each event.
    items: np.ndarray
    times: np.ndarray
    weights: np.ndarray
    seen: np.ndarray  # Whether the event makes its item count as seen by the user.
    is_target: np.ndarray  # Whether the event is of a kind that the lists are to predict.
    contexts: list[pa.Array]  # A dictionary array for each column of `events.context`, in that order.

    catalogue_size: int
    timeline: Timeline
    baskets: np.ndarray | None = None  # A hash of each event's `events.basket`, or `NO_BASKET`.
    kinds: pa.DictionaryArray | None = None  # Each event's `events.kind`, which may be null.
    is_new: np.ndarray | None = None  # In an update: whether the earlier run lacked the event.

    @property
    def user_rows(self) -> np.ndarray:
        """For each event, the row of its user."""
        return np.repeat(np.arange(len(self.users), dtype=np.int32), np.diff(self.indptr))

    @property
    def has_events(self) -> np.ndarray:
        """For each user, whether they have an event."""
        return np.diff(self.indptr) > 0

    @property
    def net_weights(self) -> np.ndarray:
        """Each event's weight once refunds have cancelled their purchases. None is negative.

        The block keeps the weights as given, since a training split must not know of a later refund.
        """
        if self.weights.min(initial=0) >= 0:
            return self.weights
        return cancel_refunds(run_starts(self.user_rows, self.items), self.times, self.weights)

    @property
    def activity(self) -> np.ndarray:
        """Each user's count of events with a positive net weight, in which older events count less."""
        freshness = _freshness(self.times, self.timeline.latest, _ACTIVITY_HALF_LIFE_DAYS)
        has_weight = self.net_weights > 0
        return np.bincount(self.user_rows, freshness * has_weight, len(self.users)).astype(np.float32)

    @property
    def latest_times(self) -> np.ndarray:
        """The time of each user's latest event, or `NEVER` for a user without events."""
        times = np.full(len(self.users), NEVER)
        times[self.has_events] = np.maximum.reduceat(self.times, self.indptr[:-1][self.has_events])
        return times

    @property
    def kind_names(self) -> list[str]:
        """The kinds of event that occurred in the block when it was packed."""
        return [] if self.kinds is None else self.kinds.dictionary.to_pylist()

    def is_of_kind(self, kind: str) -> np.ndarray:
        """Mark the events whose `events.kind` is this one."""
        if self.kinds is None or kind not in self.kind_names:
            return np.zeros(len(self.items), bool)
        return _kind_numbers(self.kinds) == self.kind_names.index(kind)

    def of_acting_users(self) -> "EventBlock":
        """Return a block with all events of the users who have a new one. The others keep an empty row."""
        assert self.is_new is not None
        user_rows = self.user_rows
        has_acted = np.bincount(user_rows[self.is_new], minlength=len(self.users)) > 0
        return self.filter(has_acted[user_rows])

    def without_new_events(self) -> "EventBlock":
        """Return the block as the earlier run knew it."""
        assert self.is_new is not None
        return self.filter(~self.is_new)

    def after_refunds(self) -> "EventBlock":
        """Return a block of the events that have a positive net weight, with that weight."""
        net_weights = self.net_weights
        return replace(self, weights=net_weights).filter(net_weights > 0)

    def within(self, days: float | None) -> np.ndarray:
        """Mark the events less than so many days older than the log's latest event. None or 0 marks all."""
        ages = self.timeline.latest - self.times
        return ages < (days or np.inf) * DAY

    def reindexed(self, mapping: ItemMapping) -> "EventBlock":
        """Renumber the items, all of which the mapping's target must have. The events keep their order."""
        return replace(self, items=mapping.translate(self.items), catalogue_size=mapping.target_size)

    def filter(self, kept: np.ndarray) -> "EventBlock":
        """Return a block with the events that the mask `kept` marks, and with all the users."""
        if kept.all():
            return self
        # A user's events start, in the result, at the number of kept events that come before them.
        kept_before_each_event = offsets(kept)
        # Encoding a context again drops the values that no kept event has from its dictionary.
        contexts = [values.filter(kept).dictionary_decode().dictionary_encode() for values in self.contexts]
        return replace(
            self,
            indptr=kept_before_each_event[self.indptr],
            items=self.items[kept],
            times=self.times[kept],
            weights=self.weights[kept],
            seen=self.seen[kept],
            is_target=self.is_target[kept],
            contexts=contexts,
            baskets=None if self.baskets is None else self.baskets[kept],
            kinds=None if self.kinds is None else self.kinds.filter(kept),
            is_new=None if self.is_new is None else self.is_new[kept],
        )


def pack_events(events: pa.Table, users: pa.Array, catalogue_size: int, timeline: Timeline) -> EventBlock:
    """Sort a table of events into a block, and merge duplicate rows if the `timeline` asks for that.

    The table's user column holds indices into the ids `users`, and its item column holds item indices.
    """
    user_rows = events[USER].to_numpy()
    items = events[ITEM].to_numpy()
    times = events[TIME].to_numpy()
    weights = events[WEIGHT].to_numpy() if WEIGHT in events.column_names else np.ones(len(events))
    # Whether each event makes its item count as seen, and whether it is of a kind that lists are to predict.
    seen = _flags_or_true(events, SEEN)
    is_target = _flags_or_true(events, IS_TARGET)
    contexts = [events[name] for name in events.column_names if name.startswith(CONTEXT)]
    baskets = events[BASKET].fill_null(NO_BASKET).to_numpy() if BASKET in events.column_names else None
    kinds = _kinds_of(events[KIND]) if KIND in events.column_names else None

    # Every column takes part in the sort, so the block does not depend on the order in which rows arrive.
    # The flags are inverted to put true first, since merging keeps the first of equal rows.
    pair_keys = user_rows.astype(np.int64) * catalogue_size + items
    kind_texts = [] if kinds is None else [events[KIND]]
    tie_breakers = [times, weights, *kind_texts, ~seen, *contexts, ~is_target]
    if baskets is not None:
        tie_breakers.append(baskets)
    order = _sort_order(pair_keys, tie_breakers)
    is_new = events[IS_NEW].to_numpy()[order] if IS_NEW in events.column_names else None
    if timeline.merges_equal_rows:
        # Keep the first of each stretch of rows with the same user, item, time, weight and kind.
        keys = (
            [pair_keys, times, weights]
            if kinds is None
            else [pair_keys, times, weights, _kind_numbers(kinds)]
        )
        first_rows = run_starts(*(key[order] for key in keys))
        order = order[first_rows]
        if is_new is not None:  # A new row that equals an old one is no new event.
            is_new = np.logical_and.reduceat(is_new, first_rows)

    return EventBlock(
        users=users,
        indptr=offsets(np.bincount(user_rows[order], minlength=len(users))),
        items=items[order],
        times=times[order],
        weights=weights[order].astype(np.float32),
        seen=seen[order],
        is_target=is_target[order],
        contexts=[values.take(order).combine_chunks().dictionary_encode() for values in contexts],
        catalogue_size=catalogue_size,
        timeline=timeline,
        baskets=None if baskets is None else baskets[order],
        kinds=None if kinds is None else kinds.take(order),
        is_new=is_new,
    )


def _kinds_of(texts: pa.ChunkedArray) -> pa.DictionaryArray:
    """Number the events' kinds. Letters that Unicode can write in several ways count as the same."""
    return pc.utf8_normalize(texts.combine_chunks(), "NFKC").dictionary_encode()


def _kind_numbers(kinds: pa.DictionaryArray) -> np.ndarray:
    """Return the position of each event's kind in the block's dictionary, or −1 if it has no kind."""
    return kinds.indices.fill_null(-1).to_numpy()


def _flags_or_true(events: pa.Table, column: str) -> np.ndarray:
    """Return a boolean column, or true for every event if the table lacks the column."""
    if column in events.column_names:
        return events[column].to_numpy()
    return np.ones(len(events), bool)


def _sort_order(pair_keys: np.ndarray, tie_breakers: list[np.ndarray | pa.ChunkedArray]) -> np.ndarray:
    """Return the order that sorts events by their pair of user and item, and then by each tie breaker.

    Most pairs have one event, so only the events of repeated pairs go through the slower sort by all columns.
    """
    order = np.argsort(pair_keys)
    events_per_pair = np.diff(run_starts(pair_keys[order]), append=len(pair_keys))
    is_repeated = np.repeat(events_per_pair > 1, events_per_pair)
    repeated_events = order[is_repeated]

    # Arrow sorts a table by named columns, so each gets its number as a name.
    columns = {str(number): column for number, column in enumerate([pair_keys, *tie_breakers])}
    sort_keys = [(name, "ascending") for name in columns]
    order_of_repeated = pc.sort_indices(pa.table(columns).take(repeated_events), sort_keys)
    # The pair is the first sort key, so each event stays among the positions of its own pair.
    order[is_repeated] = repeated_events[order_of_repeated.to_numpy()]
    return order


def run_starts(*keys: np.ndarray) -> np.ndarray:
    """Return the first position of each *run*: a stretch over which none of the equally long arrays changes.

    run_starts([4, 4, 4, 9], [1, 1, 2, 2]) → [0, 2, 3]
    """
    starts_run = np.zeros(len(keys[0]), bool)
    starts_run[:1] = True
    for key in keys:
        starts_run[1:] |= key[1:] != key[:-1]
    return np.flatnonzero(starts_run)


def run_stops(starts: np.ndarray, length: int) -> np.ndarray:
    """Return the position after the end of each stretch of equal values, given where each starts.

    With the starts [0, 2, 3] in arrays of `length` 4, that is [2, 3, 4].
    """
    return np.append(starts, length)[1:]


def time_decay(
    times: np.ndarray, period: Period, half_life_days: float, shape: str = "exponential"
) -> np.ndarray:
    """Return the share of each event's weight that is left at the period's start. A later event keeps all.

    The `shape` is exponential or linear, and either leaves a half after one half-life.

    No share falls below `DECAY_FLOOR`, so that a dormant user's list stays personal.
    """
    half_lives = np.maximum(period.start - times, 0) / DAY / half_life_days
    shares = np.exp2(-half_lives) if shape == "exponential" else 1 - half_lives / 2
    return np.maximum(shares, DECAY_FLOOR)


def pair_weights(
    rows: np.ndarray, items: np.ndarray, weights: np.ndarray, repeats: Repeats, shape: tuple[int, int]
) -> Csr:
    """Combine each user's events on each item into one entry of a users × items matrix of this `shape`.

    The arrays have a value for each event, and are sorted by the user's row, the item and the time. By
    `repeats`, an entry is the "latest" event's weight, the "sum" of the weights, or for "log" ln(1 + sum). No
    weight may be negative, and a pair without a positive weight is stored as a zero.
    """
    height, width = shape
    first_events = run_starts(rows, items)
    if repeats == "latest":
        last_events = run_stops(first_events, len(items)) - 1
        values = weights[last_events]
    else:
        values = np.add.reduceat(weights, first_events)
        if repeats == "log":
            values = np.log1p(values)
    indptr = offsets(np.bincount(rows[first_events], minlength=height))
    return csr(indptr, items[first_events], values, width)


def decayed_matrix(
    block: EventBlock, half_life_days: float, decay: str = "exponential", repeats: Repeats | None = None
) -> Csr:
    """Compute W for a block's users: users × items of net weights, decayed to the period's start.

    `decay` is "exponential" or "linear". `repeats` says how a user's events on one item combine: as their
    sum, its logarithm or the latest. By default that is the setting `events.repeats`.
    """
    shares = time_decay(block.times, block.timeline.period, half_life_days, decay)
    decayed_weights = block.net_weights * shares
    shape = (len(block.users), block.catalogue_size)
    return pair_weights(
        block.user_rows, block.items, decayed_weights, repeats or block.timeline.repeats, shape
    )


def weights_by_recency(block: EventBlock, half_life_days: float) -> Csr:
    """Sum each pair's net weights, decayed to the time of the log's latest event.

    Unlike `decayed_matrix`, this tells apart the events within the period.
    """
    shares = np.maximum(_freshness(block.times, block.timeline.latest, half_life_days), DECAY_FLOOR)
    shape = (len(block.users), block.catalogue_size)
    return pair_weights(block.user_rows, block.items, block.net_weights * shares, "sum", shape)


def recent_users(block: EventBlock, half_life_days: float) -> np.ndarray:
    """Count each item's users in the block. A user counts by the freshness of their latest event on the item.

    Freshness halves with each half-life of age. Only events with a positive net weight are considered.

    Summed over all blocks and scaled, these counts are the trend.
    """
    has_weight = block.net_weights > 0
    items = block.items[has_weight]
    times = block.times[has_weight]
    first_events = run_starts(block.user_rows[has_weight], items)
    last_events = run_stops(first_events, len(items)) - 1
    freshness = _freshness(times[last_events], block.timeline.latest, half_life_days)
    return np.bincount(items[last_events], freshness, block.catalogue_size).astype(float)


def as_trend(user_counts: np.ndarray) -> np.ndarray:
    """Scale the items' `recent_users`, summed over all blocks, so that the top item has 1."""
    return (user_counts / (user_counts.max() or 1)).astype(np.float32)


def _freshness(times: np.ndarray, latest: int, half_life_days: float) -> np.ndarray:
    """Return 2^(−age / half-life) for each time, where the age counts back from `latest`."""
    return np.exp2((times - latest) / DAY / half_life_days)
