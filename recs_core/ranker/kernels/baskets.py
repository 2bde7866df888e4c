"""Baskets to learn from: a few items in a row of a user's later events, and what came next.

a user's distinct items, by visit    a | b c d | e
cut before b, with up to 3 given     basket a           choices b c d
cut before d, with up to 2 given     basket b c         choices d
"""

import numpy as np
import pyarrow as pa

from recs_core.columns import ITEM, TIME, USER, WEIGHT
from recs_core.kernels import EventBlock, sparse
from recs_core.kernels.draws import draws_of, uniform
from recs_core.kernels.events import BASKET_FADING, Timeline, pack_events, run_starts
from recs_core.ranker.kernels.holding_out import Choices

_SIZES = np.array([1, 2, 3, 3, 5, 10])  # The most items given, drawn evenly.


def baskets_in(
    later: EventBlock, places: np.ndarray, timeline: Timeline, cuts: float, seed: int
) -> tuple[EventBlock, Choices]:
    """Cut each user's events about `cuts` times. Item i stands at `places[i]` for the model, or else −1."""
    later = later.only(later.weights > 0)
    firsts = run_starts(later.owners, later.items)
    owners, items, times = later.owners[firsts], later.items[firsts], later.times[firsts]
    draws = uniform(draws_of(later.users, seed)[owners].view(np.uint64) + items.astype(np.uint64), seed)
    order = np.lexsort((draws, times, owners))
    owners, items, times, draws = owners[order], places[items[order]], times[order], draws[order]
    is_aimed = later.aimed[firsts][order]

    counts, visit_starts = np.bincount(owners, minlength=1), run_starts(owners, times)
    visits = np.searchsorted(visit_starts, np.arange(len(owners)), "right") - 1
    before = np.arange(len(owners)) - sparse.offsets(counts)[owners]
    for_cut, for_size = (uniform(draws.view(np.uint64), seed + number) for number in (1, 2))
    at = np.flatnonzero((before > 0) & is_aimed & (for_cut * (counts[owners] - 1) < cuts))
    sizes = np.minimum(before[at], _SIZES[(for_size[at] * len(_SIZES)).astype(int)])

    rows, given = _spans(at - sizes, at)
    back, ids, width = (
        visits[at - 1][rows] - visits[given],
        pa.array(range(len(at)), pa.int64()),
        places.max() + 1,
    )
    events = {USER: rows, ITEM: items[given], TIME: timeline.latest - back, WEIGHT: BASKET_FADING**back}
    baskets = pack_events(pa.table(events).filter(items[given] >= 0), ids, int(width), timeline)
    rows, chosen = _spans(at, np.append(visit_starts, len(owners))[visits[at] + 1])
    indptr = sparse.offsets(np.bincount(rows, minlength=len(at)))
    return baskets, Choices(ids, draws[at], sparse.csr(indptr, items[chosen], np.ones(len(rows)), width))


def _spans(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """List the numbers of all these ranges, each with its range."""
    ranges = np.repeat(np.arange(len(starts)), stops - starts)
    return ranges, np.arange(len(ranges)) - sparse.offsets(stops - starts)[ranges] + starts[ranges]
