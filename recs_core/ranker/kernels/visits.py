"""The order of a user's events. A visit is their events of one time, such as the lines of an order."""

from collections.abc import Iterable

import numpy as np

from recs_core.config.periods import DAY
from recs_core.numerics import sparse
from recs_core.numerics.compiled import allocating_kernel
from recs_core.numerics.events import EventBlock, run_starts
from recs_core.numerics.matrix import keep_entries, mark_heaviest
from recs_core.numerics.own_items import OwnItems
from recs_core.numerics.products import cut_product
from recs_core.numerics.ranges import bounded_ranges
from recs_core.numerics.sparse import Csr

FADING = 0.7  # What is left of a visit's weight one visit later.
REACH = 5  # How many visits apart two items may be, and still be linked.
NEIGHBOURS = 100
_VISIT_ITEMS = 200  # A visit costs the square of its items, and a bulk import may be one visit.
_HABIT_FADING, _WEIGHT_HALF_LIFE_DAYS = 0.9, 60
_ENTRIES_AT_ONCE = 1_000_000


def own_items(events: EventBlock) -> OwnItems:
    events = events.filter(events.weights > 0)
    owners, back = events.owners, visits_back(events.indptr, events.times)
    first = run_starts(owners, events.items)
    latest = np.append(first, len(owners))[1:] - 1
    days = ((events.timeline.latest - events.times) / DAY).astype(np.float32)
    faded = _HABIT_FADING ** back.astype(np.float32), events.weights * np.exp2(-days / _WEIGHT_HALF_LIFE_DAYS)
    facts = [latest + 1 - first, days[latest], back[latest], days[first], back[first]]
    facts += [np.add.reduceat(x, first) for x in faded]
    indptr = sparse.offsets(np.bincount(owners[first], minlength=len(events.users)))
    return OwnItems(indptr, events.items[first], np.stack(facts, axis=1, dtype=np.float32))


def latest_visits(own: OwnItems, width: int, visits: int) -> Csr:
    """Weigh the items of each user's latest visits by 0.7 for each visit back."""
    back = own.matrix("visits_back", width)
    weights = keep_entries(back.with_values(FADING**back.values), back.values < visits)
    return keep_entries(weights, mark_heaviest(weights, _VISIT_ITEMS))


def visit_matrix(events: EventBlock) -> Csr:
    """Make a unit row for each visit, latest first. Empty rows keep two users' visits out of reach."""
    events = events.filter(events.weights > 0)
    owners, back = events.owners, visits_back(events.indptr, events.times)
    visits = np.zeros(len(events.users), np.int32)
    visits[events.has_events] = np.maximum.reduceat(back, events.indptr[:-1][events.has_events]) + 1
    starts = REACH + sparse.offsets(visits + REACH)
    matrix = sparse.from_entries(starts[owners] + back, events.items, 1, (starts[-1], events.catalogue_size))
    matrix = keep_entries(matrix, mark_heaviest(matrix, _VISIT_ITEMS))
    return matrix.with_values(sparse.inverse_root(np.diff(matrix.indptr))[matrix.rows])


def around(visits: Csr, items: slice) -> Csr:
    """Keep the visits that are within `REACH` of one that has any of these items."""
    touching = visits.between(items).filled
    return visits.take(np.convolve(touching, np.ones(2 * REACH + 1, bool))[REACH:-REACH])


def graph_rows(blocks: Iterable[Csr], items: slice, degrees: np.ndarray) -> tuple[Csr, Csr]:
    """Compute these items' rows of two graphs: what follows an item, and what comes with it or before."""
    visits = sparse.stack(blocks)
    holders, scales = visits.between(items).transposed(), sparse.inverse_root(degrees)
    later, earlier = np.arange(1, REACH + 1, dtype=np.int32), np.arange(-REACH, 1, dtype=np.int32)
    follows, near = (_linked(holders, visits, steps, scales[items], scales) for steps in (later, earlier))
    return follows, near


def _linked(holders: Csr, visits: Csr, steps: np.ndarray, row_scales: np.ndarray, scales: np.ndarray) -> Csr:
    """Compute Σ 0.7^|g| A[v]ᵀ A[v + g], over the visits v and these steps g, scaled and cut."""
    weights, parts = (FADING ** np.abs(steps)).astype(np.float32), []
    for rows in bounded_ranges(np.diff(holders.indptr), _ENTRIES_AT_ONCE, 1):
        some = holders.take(rows)
        spread = sparse.csr(
            some.indptr * len(steps),
            (some.indices[:, None] - steps).ravel(),
            np.outer(some.values, weights).ravel(),
            some.width,
        )
        parts.append(cut_product(spread, visits, NEIGHBOURS, scales=(row_scales[rows], scales)))
    return sparse.stack(parts)


@allocating_kernel
def visits_back(indptr: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Count, for each event, the later visits of its user."""
    back = np.empty(len(times), np.int32)
    for user in range(len(indptr) - 1):
        order, count = indptr[user] + np.argsort(-times[indptr[user] : indptr[user + 1]]), 0
        for place, event in enumerate(order):
            count += place > 0 and times[event] != times[order[place - 1]]
            back[event] = count
    return back
