"""Baskets to train on: a few consecutive items of a user's held-out events, labelled with what came next.

A *cut* falls before one item. The basket is some items before the cut, and the labels are the rest of the
visit:

    a user's distinct items, by visit    a | b c d | e
    cut before b, for up to 3 items      basket a           labels b c d
    cut before d, for up to 2 items      basket b c         labels d
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recs_core.columns import ITEM, TIME, USER, WEIGHT
from recs_core.numerics import sparse
from recs_core.numerics.events import BASKET_FADING, EventBlock, Timeline, pack_events, run_starts
from recs_core.numerics.hash_sampling import hash_ids, hash_keys
from recs_core.numerics.holding_out import Labels
from recs_core.numerics.item_index import ItemMapping

_BASKET_SIZES = np.array([1, 2, 3, 3, 5, 10])  # Each cut picks one of these, as the most items in its basket.


class _Sequences(NamedTuple):
    """Each user's first event on each of their items, sorted by user and time. Arrays go by event."""

    users: np.ndarray
    items: np.ndarray  # In the model's item index, with −1 for an item that the model lacks.
    times: np.ndarray
    hashes: np.ndarray  # A number in [0, 1), from the user, the item and the seed.
    is_target: np.ndarray  # Whether `ranker.where` aims for the event.


def baskets_in(
    held_out: EventBlock, to_model_index: ItemMapping, timeline: Timeline, baskets_per_user: float, seed: int
) -> tuple[EventBlock, Labels]:
    """Cut about `baskets_per_user` baskets from each user's events. Both results have a row per basket.

    They are the basket ranker's training data. A user's distinct items are put in the order of time, and a
    *cut* falls before one of them. The basket is a few items before the cut, as the events of a new user. Its
    labels are the item at the cut and the rest of that item's visit.
    """
    sequences = _sequences(held_out, to_model_index, seed)
    cuts, basket_sizes = _choose_cuts(sequences, baskets_per_user, seed)
    event_count = len(sequences.users)
    visit_starts = run_starts(sequences.users, sequences.times)
    visit_stops = np.append(visit_starts, event_count)[1:]
    visit_of_event = np.searchsorted(visit_starts, np.arange(event_count), "right") - 1
    basket_ids = pa.array(range(len(cuts)), pa.int64())
    item_count = int(to_model_index.target_size)

    # A basket's last visit is moved to the log's latest time. Each earlier visit is older, and weighs less.
    rows, events = _expand_ranges(cuts - basket_sizes, cuts)
    visits_back = visit_of_event[cuts - 1][rows] - visit_of_event[events]
    basket_items = sequences.items[events]
    basket_events = pa.table(
        {
            USER: rows,
            ITEM: basket_items,
            TIME: timeline.latest - visits_back,
            WEIGHT: BASKET_FADING**visits_back,
        }
    )
    # Item −1 is one that the model lacks. It is dropped from a basket, but stays as a label.
    baskets = pack_events(basket_events.filter(basket_items >= 0), basket_ids, item_count, timeline)

    label_stops = visit_stops[visit_of_event[cuts]]
    _, label_events = _expand_ranges(cuts, label_stops)
    label_items = sequences.items[label_events]
    weights = sparse.csr(
        sparse.offsets(label_stops - cuts), label_items, np.ones(len(label_items)), item_count
    )
    # A basket's hash decides its fold in cross-validation.
    return baskets, Labels(basket_ids, sequences.hashes[cuts], weights)


def _sequences(events: EventBlock, to_model_index: ItemMapping, seed: int) -> _Sequences:
    """Put each user's distinct items in the order of their first events, and shuffle the items of a visit.

    The basket ranker's training baskets are cut from these sequences. A visit's events have one time, so a
    hash of the user and the item orders them. `is_target` marks the events that `ranker.where` lets be
    labels.
    """
    events = events.after_refunds()
    first_events = run_starts(events.user_rows, events.items)
    users = events.user_rows[first_events]
    items = events.items[first_events]
    times = events.times[first_events]
    # The hash is a float. Its bits, plus the item, make an integer key for the pair.
    user_hash_bits = hash_ids(events.users, seed)[users].view(np.uint64)
    hashes = hash_keys(user_hash_bits + items.astype(np.uint64), seed)
    order = np.lexsort((hashes, times, users))
    return _Sequences(
        users=users[order],
        items=to_model_index.translate(items[order]),
        times=times[order],
        hashes=hashes[order],
        is_target=events.is_target[first_events][order],
    )


def _choose_cuts(sequences: _Sequences, cuts_per_user: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Pick the events to cut before, by their hashes. Returns their indices, and the size of each basket.

    `sequences` has each user's distinct items in the order of time. At a *cut*, the items just before it
    become a training basket, and the event itself is its first label. So it must not be the user's first
    event, and must be a *target*, which `ranker.where` lets be a label.
    """
    users = sequences.users
    events_per_user = np.bincount(users, minlength=1)
    earlier_event_counts = np.arange(len(users)) - sparse.offsets(events_per_user)[users]
    # Two more numbers in [0, 1) for each event, which are independent of the order within a visit.
    cut_hashes = hash_keys(sequences.hashes.view(np.uint64), seed + 1)
    size_hashes = hash_keys(sequences.hashes.view(np.uint64), seed + 2)

    possible_cuts = events_per_user[users] - 1
    # Each event is picked with the chance cuts_per_user / possible_cuts.
    is_sampled = cut_hashes * possible_cuts < cuts_per_user
    cuts = np.flatnonzero(is_sampled & (earlier_event_counts > 0) & sequences.is_target)
    max_sizes = _BASKET_SIZES[(size_hashes[cuts] * len(_BASKET_SIZES)).astype(int)]
    return cuts, np.minimum(earlier_event_counts[cuts], max_sizes)


def _expand_ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """List every number of these ranges. Returns which range each number is from, and the numbers.

    starts [4, 9], stops [6, 10]   →   [0, 0, 1], [4, 5, 9]
    """
    sizes = stops - starts
    ranges = np.repeat(np.arange(len(starts)), sizes)
    offsets_in_range = np.arange(len(ranges)) - sparse.offsets(sizes)[ranges]
    return ranges, starts[ranges] + offsets_in_range
