"""A block's events, grouped into queries. A query is a distinct (user, context, session).

The user al chose items 2 and 7 on the phone, and item 7 at the desk. That makes two queries:

    indptr [0, 2]     features [desk], [phone]     entries [7], [2, 7]
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dfm_spark.kernels.features import FeatureSpace
from recs_core.config.dfm import DfmSettings
from recs_core.numerics import sparse
from recs_core.numerics.arrow import indices_of
from recs_core.numerics.compiled import kernel
from recs_core.numerics.events import EventBlock, pair_weights, run_starts, time_decay
from recs_core.numerics.sparse import Csr


class Queries(NamedTuple):
    """A block's queries, grouped by user."""

    indptr: np.ndarray  # User n has the queries `indptr[n]` to `indptr[n + 1]`.
    features: Csr  # queries × shared features, with the values x.
    entries: Csr  # queries × items, with the time-decayed weights W, or with the mapped ratings.

    @property
    def user_count(self) -> int:
        return len(self.indptr) - 1

    @property
    def user_rows(self) -> np.ndarray:
        """The user of each query, as a row of the block."""
        return np.repeat(np.arange(self.user_count), np.diff(self.indptr))

    @property
    def entries_by_user(self) -> Csr:
        """The entries as users × items. An item repeats in a row if several of the user's queries have it."""
        return self.entries._replace(indptr=self.entries.indptr[self.indptr])


def build_queries(
    events: EventBlock,
    user_profiles: np.ndarray,
    space: FeatureSpace,
    settings: DfmSettings,
    rating_range: tuple[float, float],
) -> Queries:
    """Group a block's events into queries, one for each distinct user, context and session.

    Returns where each user's queries start, their x as queries × shared features, and their entries as
    queries × items. `user_profiles` has each user's profile, and `space` numbers the shared features.
    """
    usable = _usable_events(events, settings)  # Event indices: for ranking, only those of positive weight.
    user_rows = events.user_rows[usable]
    contexts = context_indices(events.contexts, space, len(events.items))[usable]
    sessions, _ = _find_sessions(events, usable, settings.session)  # The items before each event.

    # A session is a set, so its items are sorted before sessions are compared.
    query_keys = [user_rows, *contexts.T, *np.sort(sessions, axis=1).T]
    order, query_starts = _group_by_keys(query_keys)
    query_sizes = np.diff(query_starts, append=len(order))
    entries = _build_entries(events, usable[order], query_sizes, settings, rating_range)

    first_events = order[query_starts]  # All events of a query have the same features.
    query_users = user_rows[first_events]
    features = sparse.add(
        space.user_profiles.take(user_profiles[query_users]),
        space.context_and_session_features(contexts[first_events], sessions[first_events]),
    )
    indptr = sparse.offsets(np.bincount(query_users, minlength=len(events.users)))
    return Queries(indptr, features, entries)


def latest_sessions(events: EventBlock, settings: DfmSettings) -> np.ndarray:
    """Return the session for each user's next list: their latest distinct items first, padded with −1."""
    _, sessions = _find_sessions(events, _usable_events(events, settings), settings.session)
    return sessions


def map_ratings(ratings: np.ndarray, rating_range: tuple[float, float], bits: int) -> np.ndarray:
    """Map the range of the ratings linearly onto ±2 · bits. If all ratings are equal, they become zero.

    That is the range of the targets in the DFM paper, which sums of products of ±1 codes can reach.
    """
    lowest, highest = rating_range
    stretch = 4 * bits / (highest - lowest) if highest > lowest else 0
    return (ratings - (lowest + highest) / 2) * stretch


def context_indices(context_columns: list[pa.Array], space: FeatureSpace, row_count: int) -> np.ndarray:
    """Return rows × context columns, with each value's index among those that training met in its column.

    A value that is null or unknown gets −1.
    """
    indices = np.empty((row_count, len(space.contexts)), np.int32)
    for column, name in enumerate(space.contexts):
        indices[:, column] = indices_of(context_columns[column].cast(pa.string()), space.context_values(name))
    return indices


def _usable_events(events: EventBlock, settings: DfmSettings) -> np.ndarray:
    """Return the indices of the events to learn from: every rating, or for ranking those with net weight."""
    if settings.objective == "rating":
        return np.arange(len(events.weights))
    return np.flatnonzero(events.net_weights > 0)


def _group_by_keys(keys: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the order that sorts events by the keys, and where each run of equal keys starts in that order.

    The events must be sorted by the first key already. The sort is stable, so a run stays sorted by item and
    time.
    """
    # `lexsort` takes its most significant key last.
    order = np.lexsort(keys[::-1]) if len(keys) > 1 else np.arange(len(keys[0]))
    return order, run_starts(*(key[order] for key in keys))


def _build_entries(
    events: EventBlock,
    event_indices: np.ndarray,
    query_sizes: np.ndarray,
    settings: DfmSettings,
    rating_range: tuple[float, float],
) -> Csr:
    """Return queries × items of time-decayed weights for ranking, or of ratings mapped onto ±2 · bits.

    `event_indices` lists the events by query, item and time, and query n has `query_sizes[n]` of them.
    """
    query_count = len(query_sizes)
    queries = np.repeat(np.arange(query_count), query_sizes)
    items = events.items[event_indices]
    timeline = events.timeline

    if settings.objective == "ranking":
        weights = events.net_weights[event_indices]
        decayed = weights * time_decay(events.times[event_indices], timeline.period, settings.half_life_days)
        # Repeated events of a query and an item become one entry, as the setting `events.repeats` says.
        return pair_weights(queries, items, decayed, timeline.repeats, (query_count, events.catalogue_size))

    # Each rating is an entry of its own, unless a later rating of the same item replaces it.
    kept: np.ndarray | slice = slice(None)
    if timeline.repeats == "latest":
        pair_stops = np.append(run_starts(queries, items), len(items))[1:]
        kept = pair_stops - 1  # The last event of each query and item.
    indptr = sparse.offsets(np.bincount(queries[kept], minlength=query_count))
    ratings = map_ratings(events.weights[event_indices][kept], rating_range, settings.bits)
    return sparse.csr(indptr, items[kept], ratings, events.catalogue_size)


def _find_sessions(events: EventBlock, usable: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the session before each of the `usable` events, and each user's session after all of them.

    A session is a row of `length` distinct items, latest first, padded with −1.
    """
    event_sessions = np.full((len(usable), length), -1, np.int32)
    user_sessions = np.full((len(events.users), length), -1, np.int32)
    if length > 0:
        user_rows = events.user_rows[usable]
        times = events.times[usable]
        time_order = np.lexsort((times, user_rows))
        _replay_events(time_order, user_rows, events.items[usable], times, event_sessions, user_sessions)
    return event_sessions, user_sessions


@kernel
def _replay_events(
    time_order: np.ndarray,
    user_rows: np.ndarray,
    items: np.ndarray,
    times: np.ndarray,
    event_sessions: np.ndarray,
    user_sessions: np.ndarray,
) -> None:
    """Go through each user's events by time. Record the session before each event, and then add its item.

    A session is a row of the latest distinct items, latest first. `event_sessions` gets one for each event.
    `user_sessions` starts as all −1, which is no item, and ends with each user's session after all their
    events.
    """
    previous = -1
    for event in time_order:
        session = user_sessions[user_rows[event]]
        # Events of one moment, such as the lines of an order, do not precede each other.
        is_same_user = previous >= 0 and user_rows[previous] == user_rows[event]
        is_same_moment = is_same_user and times[previous] == times[event]
        for position in range(len(session)):
            if is_same_moment:
                event_sessions[event, position] = event_sessions[previous, position]
            else:
                event_sessions[event, position] = session[position]
        _move_to_front(session, items[event])
        previous = event


@kernel
def _move_to_front(session: np.ndarray, item: int) -> None:
    """Put the item first in the session. In [a, b, c], adding b gives [b, a, c], and adding d [d, a, b]."""
    incoming = item
    for position in range(len(session)):
        displaced = session[position]
        session[position] = incoming
        if displaced == item:
            break
        incoming = displaced
