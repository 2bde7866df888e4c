"""Baskets to learn from: a few items in a row of a user's later events, and what came next.

a user's distinct items, by visit    a | b c d | e
cut before b, with up to 3 given     basket a           choices b c d
cut before d, with up to 2 given     basket b c         choices d
"""

import numpy as np
import pyarrow as pa

from recs_core.columns import ITEM, TIME, USER, WEIGHT
from recs_core.numerics import sparse
from recs_core.numerics.events import BASKET_FADING, EventBlock, Timeline, pack_events, run_starts
from recs_core.numerics.hash_sampling import hash_ids, hash_keys
from recs_core.numerics.holding_out import Labels
from recs_core.numerics.item_index import ItemMapping

_SIZES = np.array([1, 2, 3, 3, 5, 10])  # The most items given, drawn evenly.


def baskets_in(
    later: EventBlock, mapping: ItemMapping, timeline: Timeline, cuts: float, seed: int
) -> tuple[EventBlock, Labels]:
    """Cut each user's events about `cuts` times. `mapping` leads to the model's item index."""
    later = later.filter(later.weights > 0)
    firsts = run_starts(later.owners, later.items)
    owners, items, times = later.owners[firsts], later.items[firsts], later.times[firsts]
    hashes = hash_keys(hash_ids(later.users, seed)[owners].view(np.uint64) + items.astype(np.uint64), seed)
    order = np.lexsort((hashes, times, owners))
    owners, items, times, hashes = owners[order], mapping.translate(items[order]), times[order], hashes[order]
    is_target = later.is_target[firsts][order]

    counts, visit_starts = np.bincount(owners, minlength=1), run_starts(owners, times)
    visits = np.searchsorted(visit_starts, np.arange(len(owners)), "right") - 1
    before = np.arange(len(owners)) - sparse.offsets(counts)[owners]
    for_cut, for_size = (hash_keys(hashes.view(np.uint64), seed + number) for number in (1, 2))
    at = np.flatnonzero((before > 0) & is_target & (for_cut * (counts[owners] - 1) < cuts))
    sizes = np.minimum(before[at], _SIZES[(for_size[at] * len(_SIZES)).astype(int)])

    rows, given = _spans(at - sizes, at)
    back, ids, width = (
        visits[at - 1][rows] - visits[given],
        pa.array(range(len(at)), pa.int64()),
        mapping.target_size,
    )
    events = {USER: rows, ITEM: items[given], TIME: timeline.latest - back, WEIGHT: BASKET_FADING**back}
    baskets = pack_events(pa.table(events).filter(items[given] >= 0), ids, int(width), timeline)
    rows, chosen = _spans(at, np.append(visit_starts, len(owners))[visits[at] + 1])
    indptr = sparse.offsets(np.bincount(rows, minlength=len(at)))
    return baskets, Labels(ids, hashes[at], sparse.csr(indptr, items[chosen], np.ones(len(rows)), width))


def _spans(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """List the numbers of all these ranges, each with its range."""
    ranges = np.repeat(np.arange(len(starts)), stops - starts)
    return ranges, np.arange(len(ranges)) - sparse.offsets(stops - starts)[ranges] + starts[ranges]
