"""A block of users as DFM sees it. A query is a distinct (user, context, session).

events   al: (phone, 2) (phone, 7) (desk, 7)   →   indptr   [0, 2]      al has two queries
                                                   features [desk], [phone]
                                                   entries  [7], [2, 7]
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

    indptr: np.ndarray  # Of each user's queries.
    features: Csr  # x, less the user's id.
    entries: Csr  # queries × items: W, or the mapped ratings.

    @property
    def owners(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.indptr) - 1), np.diff(self.indptr))

    @property
    def trained_users(self) -> np.ndarray:
        return np.diff(self.entries.indptr[self.indptr]) > 0


def queries_of(
    block: EventBlock,
    profiles: np.ndarray,
    space: FeatureSpace,
    dfm: DfmSettings,
    ratings: tuple[float, float],
) -> Queries:
    period, repeats, used = block.timeline.period, block.timeline.repeats, _used(block, dfm)
    owners, items, times, weights = (x[used] for x in (block.owners, block.items, block.times, block.weights))

    sessions = _sessions(owners, items, times, len(block.users), dfm.session)[0]
    contexts = context_indices(block.contexts, space, len(block.items))[used]
    keys = [owners, *contexts.T, *np.sort(sessions, axis=1).T]
    # The sort is stable, so a query's events stay in the order of item and time.
    order = np.lexsort(keys[::-1]) if len(keys) > 1 else np.arange(len(owners))
    first = run_starts(*(key[order] for key in keys))
    query = np.repeat(np.arange(len(first)), np.diff(np.append(first, len(order))))
    items, times, weights, example = items[order], times[order], weights[order], order[first]

    shape = (len(first), block.catalogue_size)
    if dfm.objective == "ranking":
        entries = pair_weights(
            query, items, weights * time_decay(times, period, dfm.half_life_days), repeats, shape
        )
    else:
        kept = np.append(run_starts(query, items), len(items))[1:] - 1 if repeats == "latest" else slice(None)
        indptr = sparse.offsets(np.bincount(query[kept], minlength=len(first)))
        entries = sparse.csr(indptr, items[kept], mapped_ratings(weights[kept], ratings, dfm.bits), shape[1])
    features = space.user_profiles.scipy()[profiles[owners[example]]]
    features += space.situations(contexts[example], sessions[example]).scipy()
    indptr = sparse.offsets(np.bincount(owners[example], minlength=len(block.users)))
    return Queries(indptr, sparse.from_scipy(features), entries)


def latest_items(block: EventBlock, dfm: DfmSettings) -> np.ndarray:
    """Return each user's session for their next list, padded with −1."""
    used = _used(block, dfm)
    events = block.owners[used], block.items[used], block.times[used]
    return _sessions(*events, len(block.users), dfm.session)[1]


def mapped_ratings(ratings: np.ndarray, extremes: tuple[float, float], bits: int) -> np.ndarray:
    """Map ratings onto ±2 · bits. If all are equal, they become zero."""
    low, high = extremes
    return (ratings - (low + high) / 2) * (4 * bits / (high - low) if high > low else 0)


def context_indices(values: list[pa.Array], space: FeatureSpace, count: int) -> np.ndarray:
    """Number each row's value in each context field, with −1 for one that is null or unknown."""
    indices = np.empty((count, len(space.contexts)), np.int32)
    for place, name in enumerate(space.contexts):
        indices[:, place] = indices_of(values[place].cast(pa.string()), space.fields[f"context.{name}"])
    return indices


def _used(block: EventBlock, dfm: DfmSettings) -> np.ndarray:
    return np.flatnonzero((block.weights > 0) | (dfm.objective == "rating"))


def _sessions(
    owners: np.ndarray, items: np.ndarray, times: np.ndarray, users: int, length: int
) -> tuple[np.ndarray, np.ndarray]:
    """Find each event's preceding items, and each user's latest ones."""
    before, latest = np.full((len(items), length), -1, np.int32), np.full((users, length), -1, np.int32)
    if length:
        _follow(np.lexsort((times, owners)), owners, items, times, before, latest)
    return before, latest


@kernel
def _follow(
    order: np.ndarray,
    owners: np.ndarray,
    items: np.ndarray,
    times: np.ndarray,
    before: np.ndarray,
    latest: np.ndarray,
) -> None:
    previous = -1
    for event in order:
        recent = latest[owners[event]]
        # Events of one moment, such as the lines of an order, do not precede each other.
        together = previous >= 0 and owners[previous] == owners[event] and times[previous] == times[event]
        arriving = items[event]
        for place in range(len(recent)):
            before[event, place] = before[previous, place] if together else recent[place]
        for place in range(len(recent)):
            recent[place], arriving = arriving, recent[place]
            if arriving == items[event]:
                break
        previous = event
