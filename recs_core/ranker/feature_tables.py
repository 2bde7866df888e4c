"""The Spark steps that compute what the ranker knows besides the model's scores, of items and of users."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from recs_core import limits
from recs_core.dataset.dataset import Dataset
from recs_core.model import Model
from recs_core.numerics import sparse
from recs_core.numerics.events import EventBlock
from recs_core.numerics.hash_sampling import hash_ids
from recs_core.numerics.ranges import even_ranges
from recs_core.numerics.sparse import Csr
from recs_core.numerics.users import Users
from recs_core.ranker.kernels import items, visits
from recs_core.ranker.kernels.tables import FeatureTables
from recs_core.spark import spool
from recs_core.spark.blocks import RESULT_BYTES, Blocks
from recs_core.spark.totals import Totals

# On a large log, the graphs of visits use a sample of the users. It has enough events to fill each item's
# row, and few enough for one task to hold.
_SAMPLED_EVENTS_PER_ITEM = 60
_MIN_SAMPLED_EVENTS = 3_000_000
_MAX_SAMPLED_EVENTS = 30_000_000
_BYTES_PER_EDGE = 8


def compute_feature_tables(data: Dataset, model: Model) -> FeatureTables:
    """Compute the items' signals and the graphs of visits, numbered by the model's item index.

    The graph `follows` links an item to those in later visits, and `near` to those in the same or earlier
    visits. The tables also have each item's feature vector, for its likeness to a user's items.
    """
    catalogue = model.catalogue
    item_count = len(catalogue)
    user_share = _sampled_user_share(data, item_count)
    seed = data.settings.seed

    def summarise_block(events: EventBlock) -> tuple[Totals, Totals, Totals, Csr]:
        """Return a block's part of the items' statistics, and its matrix of visits × items.

        `sums` has each item's time-decayed counts of users, and `extremes` the days since its first and its
        latest event. The matrix and its `degrees` by item are for the graphs of visits, and on a large log
        come from a sample of the users.
        """
        own_items = visits.own_items(events)
        sums = Totals.of(items.item_sums(own_items, events))
        extremes = Totals.of(items.item_extremes(own_items, item_count), combine=np.maximum, blank=-np.inf)
        if user_share < 1:
            is_sampled = hash_ids(events.users, seed) < user_share
            events = events.filter(is_sampled[events.user_rows])
        visit_matrix = visits.visit_matrix(events)
        degrees = np.bincount(visit_matrix.indices, visit_matrix.values**2, item_count).astype(float)
        return sums, extremes, Totals.of(degrees), visit_matrix

    events = data.events_in(catalogue.index)
    # Each of the 4 results of `summarise_block` becomes blocks of its own.
    sums, extremes, degrees, visit_matrices = events.cache_parts("visits", summarise_block, part_count=4)
    # `reduce` combines the blocks into one array of this shape. The extremes have 4 bytes an element.
    trends = items.item_signals(
        sums.reduce((item_count, len(items.SUMS))), extremes.reduce((item_count, 2), 4)
    )
    # The share is 0 for a log without times, which has no visits.
    if user_share:
        follows, near = _visit_graphs(visit_matrices, degrees.reduce((item_count,)))
    else:
        follows = near = sparse.empty(item_count, item_count)
    visit_matrices.uncache()

    signals = {f"trend.{name}": values for name, values in trends.items()}
    # `catalogue.numbers` has the items table's columns that `ranker.signals` names.
    for name, values in zip(data.settings.ranker.signals, catalogue.numbers.T, strict=True):
        signals[f"columns.{name}"] = items.as_quantiles(values)
    return FeatureTables.of(
        signals, follows, near, items.feature_rows(data.item_profiles, catalogue.profiles)
    )


def with_own_items(data: Dataset, model: Model) -> Blocks[Users]:
    """Return the model's users, each with how often and how lately they had each of their items."""

    def add_own_items(users: Users, events: EventBlock) -> Users:
        return replace(users, own_items=visits.own_items(events))

    return model.users.zip_with(data.events_in(model.catalogue.index), add_own_items)


def _sampled_user_share(data: Dataset, item_count: int) -> float:
    """Return the share of the users from whom the ranker's graphs of visits are computed.

    It aims at enough events to fill each item's row, and few enough for a task to hold. A share of 1 or more
    means all users. A log without times has no visits, and gets 0.
    """
    if not data.settings.events.time:
        return 0
    wanted_events = np.clip(_SAMPLED_EVENTS_PER_ITEM * item_count, _MIN_SAMPLED_EVENTS, _MAX_SAMPLED_EVENTS)
    return wanted_events / data.counts["events"]


def _visit_graphs(visit_matrices: Blocks[Csr], degrees: np.ndarray) -> tuple[Csr, Csr]:
    """Compute the graph of what follows an item, and the graph of what comes with it or before it.

    Each range of items gets the visits around its own, and so can compute its rows of both graphs whole.

    `visit_matrices` has each block's visits × items. `degrees` has each item's sum of squares in those
    matrices, by which the edges are scaled. The graphs' rows are collected on the driver's disk.
    """
    max_edges = 2 * visits.NEIGHBOURS * int(np.count_nonzero(degrees))
    limits.RANKER_ENTRIES.check(max_edges, "The ranker's graph of visits")
    max_bytes = _BYTES_PER_EDGE * max_edges
    # Half of the work goes by an item's visits, and half is the same for every item.
    work = degrees / (degrees.sum() or 1) + 1 / len(degrees)
    ranges = even_ranges(work, visit_matrices.block_count(max_bytes, RESULT_BYTES))
    all_degrees = visit_matrices.broadcast(degrees)

    def rows_of_range(item_range: slice, received: Iterable[Csr]) -> tuple[Csr, Csr]:
        return visits.graph_rows(received, item_range, all_degrees.value)

    rows = visit_matrices.shuffle_by_range(ranges, visits.visits_around, rows_of_range)
    follows = spool.CsrSpool(visit_matrices.backend.local_folder)
    near = spool.CsrSpool(visit_matrices.backend.local_folder)
    for follows_rows, near_rows in rows.iterate(max_bytes):
        follows.append(follows_rows)
        near.append(near_rows)
    return follows.finished(), near.finished()
