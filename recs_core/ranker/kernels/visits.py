"""The order of a user's events. A *visit* is their events at one time, such as the lines of an order."""

from collections.abc import Iterable, Sequence

import numpy as np

from recs_core.config.periods import DAY
from recs_core.numerics import sparse
from recs_core.numerics.compiled import allocating_kernel
from recs_core.numerics.events import EventBlock, run_starts
from recs_core.numerics.matrix import keep_entries, mark_heaviest, without_residue
from recs_core.numerics.own_items import FACTS, OwnItems
from recs_core.numerics.products import cut_product
from recs_core.numerics.ranges import bounded_ranges
from recs_core.numerics.sparse import Csr

NEIGHBOURS = 100  # The entries that each row of a graph of visits keeps.
_DECAY_PER_VISIT = 0.7  # What is left of a visit's weight one visit later.
_MAX_GAP = 5  # How many visits apart two items may be, and still be linked.
_LATER_GAPS = np.arange(1, _MAX_GAP + 1, dtype=np.int32)
_SAME_OR_EARLIER_GAPS = np.arange(-_MAX_GAP, 1, dtype=np.int32)
_MAX_VISIT_ITEMS = 200  # A visit costs the square of its items, and a bulk import may be one visit.
_HABIT_DECAY_PER_VISIT = 0.9
_WEIGHT_HALF_LIFE_DAYS = 60
_ENTRIES_AT_ONCE = 1_000_000


def own_items(events: EventBlock, kinds: Sequence[str] = ()) -> OwnItems:
    """Summarise how often and how lately each user had each item. Events without net weight are left out.

    The result has a row of *facts* for each pair of a user and an item, from which the ranker makes signals.
    Ages are in days before the log's latest time, or in *visits back*, where the user's latest visit is 0.
    Each pair also says which of the `kinds` of event it has.
    """
    events = events.after_refunds()
    users = events.user_rows
    visits_back = count_later_visits(events.indptr, events.times)
    days_back = ((events.timeline.latest - events.times) / DAY).astype(np.float32)

    # The events of one user and item are consecutive, and in the order of time.
    first_events = run_starts(users, events.items)
    latest_events = np.append(first_events, len(users))[1:] - 1
    decayed_by_visits = _HABIT_DECAY_PER_VISIT ** visits_back.astype(np.float32)
    decayed_by_days = events.weights * np.exp2(-days_back / _WEIGHT_HALF_LIFE_DAYS)
    facts = {
        "events": latest_events + 1 - first_events,
        "days": days_back[latest_events],
        "visits_back": visits_back[latest_events],
        "first_days": days_back[first_events],
        "first_visits_back": visits_back[first_events],
        # The number of events, in which those of earlier visits count less.
        "habit": np.add.reduceat(decayed_by_visits, first_events),
        # The sum of the events' weights, in which those of earlier days count less.
        "recent_weight": np.add.reduceat(decayed_by_days, first_events),
    }
    kind_bits = np.zeros(len(first_events), np.int32)
    for number, kind in enumerate(kinds):
        kind_bits[np.logical_or.reduceat(events.is_of_kind(kind), first_events)] |= 1 << number
    items_per_user = np.bincount(users[first_events], minlength=len(events.users))
    return OwnItems(
        indptr=sparse.offsets(items_per_user),
        items=events.items[first_events],
        facts=np.stack([facts[name] for name in FACTS], axis=1, dtype=np.float32),
        kinds=kind_bits,
    )


def latest_visits(own_items: OwnItems, item_count: int, visit_count: int) -> Csr:
    """Return users × items for each user's latest `visit_count` visits, weighted by 0.7^(visits back).

    An item's *visits back* is the number of the user's visits since they last had it. A user keeps only a
    bounded number of items, the latest. The ranker follows the graphs of visits from these items.
    """
    visits_back = own_items.matrix("visits_back", item_count)
    weights = visits_back.with_values(_DECAY_PER_VISIT**visits_back.values)
    weights = keep_entries(weights, visits_back.values < visit_count)
    return keep_entries(weights, mark_heaviest(weights, _MAX_VISIT_ITEMS))


def visit_matrix(events: EventBlock) -> Csr:
    """Make A, visits × items, in rows of length 1. A user's visits are consecutive rows, the latest first.

    Five empty rows lie before and after each user's visits, so that no gap reaches another user's visits:

        5 empty rows | al's latest visit, al's visit before | 5 empty rows | bo's only visit | 5 empty rows

    A *gap* is the distance between two visits. The graphs of visits link items over gaps of up to five rows
    of A. A very large visit keeps only some of its items, since it costs their square.
    """
    events = events.after_refunds()
    visits_back = count_later_visits(events.indptr, events.times)
    has_events = events.has_events
    visit_counts = np.zeros(len(events.users), np.int32)
    visit_counts[has_events] = np.maximum.reduceat(visits_back, events.indptr[:-1][has_events]) + 1

    first_rows = _MAX_GAP + sparse.offsets(visit_counts + _MAX_GAP)  # Of each user, and then the row count.
    event_rows = first_rows[events.user_rows] + visits_back
    matrix = sparse.from_entries(event_rows, events.items, 1, (first_rows[-1], events.catalogue_size))
    matrix = keep_entries(matrix, mark_heaviest(matrix, _MAX_VISIT_ITEMS))
    visit_sizes = np.diff(matrix.indptr)
    return matrix.with_values(sparse.inverse_root(visit_sizes)[matrix.rows])


def visits_around(visits: Csr, items: slice) -> Csr:
    """Keep the rows of a `visit_matrix` that are within five rows of a visit with any of these items.

    That matrix is visits × items, with a user's visits in consecutive rows. The graphs of visits link items
    up to five visits apart, so a task needs only these rows to compute the graphs' rows of this range of
    `items`.
    """
    has_item = visits.between(items).has_entries
    window = np.ones(2 * _MAX_GAP + 1, bool)
    # The convolution spreads each mark over five rows on either side. The slice drops its overhang.
    is_within_gap = np.convolve(has_item, window)[_MAX_GAP:-_MAX_GAP]
    return visits.take(is_within_gap)


def graph_rows(visit_matrices: Iterable[Csr], items: slice, degrees: np.ndarray) -> tuple[Csr, Csr]:
    """Compute these items' rows of two graphs: what follows an item, and what comes with it or before it.

    `visit_matrices` must have all visits around these items. `degrees` has the column sums of A², for all
    items.

    A is those matrices stacked: visits × items, with a user's visits in consecutive rows. A *gap* is how many
    visits later the linked item comes. Each edge is divided by the roots of both its items' degrees.
    """
    visits = sparse.stack(visit_matrices)
    visits_by_item = visits.between(items).transposed()
    scales = sparse.inverse_root(degrees)
    nothing = sparse.empty(visits_by_item.height, visits.width)
    follows = _rows_for_gaps(visits_by_item, visits, _LATER_GAPS, nothing, scales[items], scales)
    near = _rows_for_gaps(visits_by_item, visits, _SAME_OR_EARLIER_GAPS, nothing, scales[items], scales)
    return follows, near


def updated_graph_rows(
    present: Csr, earlier: Csr, items: slice, degrees: np.ndarray, unscaled_rows: tuple[Csr, Csr]
) -> tuple[Csr, Csr]:
    """Update these items' rows of the two graphs of visits, by the users who have acted.

    The links of their `earlier` visits are taken out, and those of their `present` visits put in. Both are
    matrices of visits × items. `unscaled_rows` has each graph's rows so far, not divided by any degree.
    """
    visits = sparse.stack([present, earlier])
    signed_visits = sparse.stack([present, earlier.with_values(-earlier.values)])
    visits_by_item = signed_visits.between(items).transposed()
    scales = sparse.inverse_root(degrees)
    follows, near = unscaled_rows
    follows = _rows_for_gaps(visits_by_item, visits, _LATER_GAPS, follows, scales[items], scales)
    near = _rows_for_gaps(visits_by_item, visits, _SAME_OR_EARLIER_GAPS, near, scales[items], scales)
    return without_residue(follows), without_residue(near)


def visit_degrees(visits: Csr) -> np.ndarray:
    """Return each item's sum of squares in a `visit_matrix`, by whose root the graphs' edges are divided."""
    return np.bincount(visits.indices, visits.values**2, visits.width).astype(float)


def _rows_for_gaps(
    visits_by_item: Csr,
    visits: Csr,
    gaps: np.ndarray,
    start: Csr,
    row_scales: np.ndarray,
    column_scales: np.ndarray,
) -> Csr:
    """Compute some items' rows of Σ 0.7^|g| A[v]ᵀ A[g visits after v], over all visits v and these gaps g.

    `visits` is A, and `visits_by_item` is those items' rows of Aᵀ. The sum begins with the rows `start`. The
    result is scaled, and each row is cut to its largest entries.

    These are rows of a graph of visits. A is visits × items, and a *gap* is how many visits later the linked
    item comes. Empty rows lie between two users' visits in A, so no gap reaches another user.
    """
    gap_weights = (_DECAY_PER_VISIT ** np.abs(gaps)).astype(np.float32)
    # Each row of `start` counts as one more visit, which only that row's item has.
    visits_and_start = sparse.stack([visits, start])
    start_rows = sparse.one_hot(np.arange(start.height), start.height)
    parts = []
    for rows in bounded_ranges(np.diff(visits_by_item.indptr), _ENTRIES_AT_ONCE, 1):
        batch = visits_by_item.take(rows)
        # Each of an item's visits becomes one entry per gap. A has the latest visit first, hence the minus.
        shifted_visits = sparse.csr(
            indptr=batch.indptr * len(gaps),
            indices=(batch.indices[:, None] - gaps).ravel(),
            values=np.outer(batch.values, gap_weights).ravel(),
            width=batch.width,
        )
        left = sparse.side_by_side(batch.height, [shifted_visits, start_rows.take(rows)])
        parts.append(
            cut_product(left, visits_and_start, NEIGHBOURS, scales=(row_scales[rows], column_scales))
        )
    return sparse.stack(parts)


@allocating_kernel
def count_later_visits(indptr: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Count, for each event, the later visits of its user. `indptr` delimits each user's events.

    one user's times [5, 9, 5, 7]   →   [2, 0, 2, 1]
    """
    counts = np.empty(len(times), np.int32)
    for user in range(len(indptr) - 1):
        start = indptr[user]
        latest_first = start + np.argsort(-times[start : indptr[user + 1]])
        later_visits = 0
        for position, event in enumerate(latest_first):
            starts_new_visit = position > 0 and times[event] != times[latest_first[position - 1]]
            if starts_new_visit:
                later_visits += 1
            counts[event] = later_visits
    return counts
