"""The Spark steps that sum over users what the ranker knows of the items, in a fit and in an update."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

import numpy as np

from recs_core import limits
from recs_core.dataset.dataset import Dataset
from recs_core.dataset.increment import Increment, added_share
from recs_core.numerics import sparse
from recs_core.numerics.events import EventBlock
from recs_core.numerics.hash_sampling import hash_ids
from recs_core.numerics.item_index import ItemIndex
from recs_core.numerics.own_items import OwnItems
from recs_core.numerics.ranges import even_ranges
from recs_core.numerics.sparse import Csr
from recs_core.ranker.kernels import items, visits
from recs_core.ranker.kernels.signal_set import SignalSet
from recs_core.spark import spool
from recs_core.spark.blocks import RESULT_BYTES, Blocks
from recs_core.spark.totals import Totals

# On a large log, the graphs of visits use a sample of the users. It has enough events to fill each item's
# row, and few enough for one task to hold.
_SAMPLED_EVENTS_PER_ITEM = 60
_MIN_SAMPLED_EVENTS = 3_000_000
_MAX_SAMPLED_EVENTS = 30_000_000
_BYTES_PER_EDGE = 8

Visits = TypeVar("Visits", Csr, tuple[Csr, Csr])  # A block's visits × items, or two versions of them.


class RankerTotals(NamedTuple):
    """The sums over users that the ranker's feature tables are made from. Each has a row for each item."""

    sums: np.ndarray  # The item's time-decayed counts of users, as `items.item_sums` has them.
    # The days since its first event, and minus the days since its latest, so both combine by a maximum.
    extremes: np.ndarray
    follows: Csr  # Links the item to those in later visits.
    near: Csr  # Links it to those in the same or earlier visits.
    degrees: np.ndarray  # By whose roots the edges of both graphs are divided.
    user_share: float  # The graphs come from this share of the users. A log without times has 0.
    signal_set: SignalSet  # Decides the columns of `sums`.


def count_totals(data: Dataset, index: ItemIndex, signal_set: SignalSet) -> RankerTotals:
    """Sum the ranker's totals over all users, with the items numbered by `index`."""
    item_count = len(index)
    user_share = _sampled_user_share(data, item_count)
    seed = data.settings.seed

    def summarise_block(events: EventBlock) -> tuple[tuple[Totals, ...], Csr]:
        """Return a block's part of the sums, the extremes and the degrees, and its visits × items."""
        own_items = visits.own_items(events, signal_set.kinds)
        sums = Totals.of(items.item_sums(own_items, events, signal_set))
        visit_matrix = visits.visit_matrix(_sampled(events, user_share, seed))
        degrees = Totals.of(visits.visit_degrees(visit_matrix))
        return (sums, _extremes(own_items, item_count), degrees), visit_matrix

    by_block, visit_matrices = data.events_in(index).cache_parts("visits", summarise_block, part_count=2)
    sums, extremes, degrees = by_block.reduce_each(_shapes(item_count, signal_set))
    no_graph = sparse.empty(item_count, item_count)
    totals = RankerTotals(
        sums=sums,
        extremes=extremes,
        follows=no_graph,
        near=no_graph,
        degrees=degrees,
        user_share=user_share,
        signal_set=signal_set,
    )
    if user_share > 0:
        all_degrees = visit_matrices.broadcast(totals.degrees)

        def rows_of_range(item_range: slice, received: Iterable[Csr]) -> tuple[Csr, Csr]:
            return visits.graph_rows(received, item_range, all_degrees.value)

        totals = _with_graphs(totals, visit_matrices, visits.visits_around, rows_of_range)
    visit_matrices.uncache()
    return totals


def updated_totals(earlier: RankerTotals, increment: Increment) -> RankerTotals:
    """Bring an `earlier` run's totals up to date, and number the items by the increment's index."""
    item_count = len(increment.index)
    user_share = earlier.user_share
    signal_set = earlier.signal_set
    seed = increment.data.settings.seed

    def sums_of(events: EventBlock) -> np.ndarray:
        return items.item_sums(visits.own_items(events, signal_set.kinds), events, signal_set)

    def summarise_block(events: EventBlock) -> tuple[tuple[Totals, ...], tuple[Csr, Csr]]:
        """Return what a block adds to the sums, extremes and degrees, and its visits now and before."""
        sums = added_share(events, sums_of)
        sampled = _sampled(events, user_share, seed)
        present = visits.visit_matrix(sampled)
        before = visits.visit_matrix(sampled.without_new_events())
        degrees = visits.visit_degrees(present) - visits.visit_degrees(before)
        extremes = _extremes(visits.own_items(events), item_count)
        return (Totals.of(sums), extremes, Totals.of(degrees)), (present, before)

    by_block, visit_matrices = increment.events.cache_parts("visits", summarise_block, part_count=2)
    sums, extremes, degrees = by_block.reduce_each(_shapes(item_count, signal_set))
    mapping = increment.from_earlier
    aged_sums = mapping.translate_rows(items.aged_sums(earlier.sums, signal_set, increment.elapsed_days))
    aged_extremes = mapping.translate_rows(
        items.aged_extremes(earlier.extremes, increment.elapsed_days), -np.inf
    )
    earlier_degrees = mapping.translate_rows(earlier.degrees)
    totals = RankerTotals(
        # Rounding may leave less than zero.
        sums=np.maximum(aged_sums + sums, 0),
        extremes=np.maximum(aged_extremes, extremes),
        follows=increment.translate_graph(earlier.follows),
        near=increment.translate_graph(earlier.near),
        degrees=np.maximum(earlier_degrees + degrees, 0),
        user_share=user_share,
        signal_set=signal_set,
    )
    if user_share > 0:
        totals = _with_updated_graphs(totals, np.sqrt(earlier_degrees), visit_matrices)
    visit_matrices.uncache()
    return totals


def _with_updated_graphs(
    totals: RankerTotals, earlier_scales: np.ndarray, visit_matrices: Blocks[tuple[Csr, Csr]]
) -> RankerTotals:
    """Update the graphs in `totals`, which are still the earlier run's.

    That run divided each edge by its two items' `earlier_scales`. `visit_matrices` has the acting users'
    visits, with and without their new events.
    """
    broadcast = visit_matrices.broadcast((totals, earlier_scales))

    def visits_around(versions: tuple[Csr, Csr], item_range: slice) -> tuple[Csr, Csr]:
        present, before = versions
        return visits.visits_around(present, item_range), visits.visits_around(before, item_range)

    def rows_of_range(item_range: slice, received: Iterable[tuple[Csr, Csr]]) -> tuple[Csr, Csr]:
        totals, scales = broadcast.value
        present, before = map(sparse.stack, zip(*received, strict=True))
        # Multiplying by the earlier scales gives back the sums, to which the visits can be added.
        follows = totals.follows.take(item_range).scaled(scales[item_range], scales)
        near = totals.near.take(item_range).scaled(scales[item_range], scales)
        return visits.updated_graph_rows(present, before, item_range, totals.degrees, (follows, near))

    return _with_graphs(totals, visit_matrices, visits_around, rows_of_range)


def _with_graphs(
    totals: RankerTotals,
    visit_blocks: Blocks[Visits],
    visits_around: Callable[[Visits, slice], Visits],
    rows_of_range: Callable[[slice, Iterable[Visits]], tuple[Csr, Csr]],
) -> RankerTotals:
    """Compute the two graphs of visits on Spark, and collect their rows on the driver's disk.

    Each range of items gets the visits around its own, and so can compute its rows of both graphs whole.
    """
    degrees = totals.degrees
    max_edges = 2 * visits.NEIGHBOURS * int(np.count_nonzero(degrees))
    limits.RANKER_ENTRIES.check(max_edges, "The ranker's graph of visits")
    max_bytes = _BYTES_PER_EDGE * max_edges
    # Half of the work goes by an item's visits, and half is the same for every item.
    work = degrees / (degrees.sum() or 1) + 1 / len(degrees)
    ranges = even_ranges(work, visit_blocks.block_count(max_bytes, RESULT_BYTES))
    rows = visit_blocks.shuffle_by_range(ranges, visits_around, rows_of_range)

    follows = spool.CsrSpool(visit_blocks.backend.local_folder)
    near = spool.CsrSpool(visit_blocks.backend.local_folder)
    for follows_rows, near_rows in rows.iterate(max_bytes):
        follows.append(follows_rows)
        near.append(near_rows)
    return totals._replace(follows=follows.finished(), near=near.finished())


def _shapes(item_count: int, signal_set: SignalSet) -> list[tuple[int, ...]]:
    """Return the shapes of the sums, the extremes and the degrees."""
    return [(item_count, len(items.sum_names(signal_set))), (item_count, 2), (item_count,)]


def _extremes(own_items: OwnItems, item_count: int) -> Totals:
    return Totals.of(items.item_extremes(own_items, item_count), combine=np.maximum, blank=-np.inf)


def _sampled(events: EventBlock, user_share: float, seed: int) -> EventBlock:
    """Keep the events of the users from whom the graphs of visits are computed."""
    if user_share >= 1:
        return events
    is_sampled = hash_ids(events.users, seed) < user_share
    return events.filter(is_sampled[events.user_rows])


def _sampled_user_share(data: Dataset, item_count: int) -> float:
    """Return the share of the users from whom the ranker's graphs of visits are computed.

    It aims at enough events to fill each item's row, and few enough for a task to hold. A share of 1 or more
    means all users. A log without times has no visits, and gets 0.
    """
    if not data.settings.events.time:
        return 0
    wanted_events = np.clip(_SAMPLED_EVENTS_PER_ITEM * item_count, _MIN_SAMPLED_EVENTS, _MAX_SAMPLED_EVENTS)
    return wanted_events / data.counts["events"]
