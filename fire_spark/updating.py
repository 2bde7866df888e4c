"""The update of FIRE's degrees, its graph G and its basis V, from the users who have acted since.

G = D_I^−½ C D_I^−½, where both C and the items' degrees D_I are sums over users. The entries that an earlier
cut of G has dropped stay lost until the next refit.
"""

from typing import NamedTuple

import numpy as np

from fire_spark.kernels.subspace import rows_from_graph
from fire_spark.low_pass import LowPass
from recs_core.dataset.cooccurrence import GraphUpdate, cooccurrence_graph, interactions, user_hashes
from recs_core.dataset.increment import Increment
from recs_core.numerics import sparse
from recs_core.numerics.arrow import take_or
from recs_core.numerics.events import EventBlock, decayed_matrix, time_decay
from recs_core.numerics.matrix import normalised
from recs_core.numerics.sparse import Csr
from recs_core.numerics.stacking import by_pieces

_MIN_EARLIER_SHARE = 0.5  # Of its degree. An item with less is mostly new, and gets a new row of V.


class UpdatedGraph(NamedTuple):
    """G and D_I in the dataset's item index."""

    graph: Csr
    degrees: np.ndarray
    earlier_shares: np.ndarray  # The share of each degree that the earlier run had already.


def updated_graph(earlier_graph: Csr, earlier_degrees: np.ndarray, increment: Increment) -> UpdatedGraph:
    """Take the acting users' earlier rows of W out of G and D_I, put in their present rows, and cut G."""
    data = increment.data
    settings = data.settings.fire

    def present_and_earlier_rows(events: EventBlock) -> Csr:
        """Return a block's rows of W, and below them the same users' rows without their new events."""
        versions = (events, events.without_new_events())
        return sparse.stack(decayed_matrix(version, settings.half_life_days) for version in versions)

    item_count = len(data.catalogue)
    matrix = interactions(
        increment.events,
        item_count,
        present_and_earlier_rows,
        settings.max_user_items,
        hashes_of=lambda events: np.tile(user_hashes(events), 2),
    )
    present_degrees = matrix.blocks.map(_degrees_of_present_rows).sum((item_count,))
    removed_degrees = matrix.degrees - present_degrees

    # Weights decay up to the period's start, so all earlier ones shrink alike when that moves.
    [decay] = time_decay(np.array([increment.earlier_period.start]), data.period, settings.half_life_days)
    decayed_degrees = decay * increment.from_earlier.translate_rows(earlier_degrees)
    degrees = np.maximum(decayed_degrees - removed_degrees, 0) + present_degrees
    earlier_shares = decayed_degrees * sparse.inverse(degrees)

    # G is C over the roots of its two items' degrees. These scales decay C, and swap in the new degrees.
    scales = np.sqrt(earlier_shares).astype(np.float32)
    start = increment.translate_graph(earlier_graph, scales)
    all_degrees = data.backend.broadcast(degrees)
    graph = cooccurrence_graph(
        matrix,
        settings.neighbours,
        # The matrix's own degrees are those of the acting users alone.
        normalise=lambda weights, _: normalised(weights, all_degrees.value),
        update=GraphUpdate(start, reweigh=_with_earlier_rows_negated),
    )
    matrix.blocks.uncache()
    return UpdatedGraph(graph, degrees, earlier_shares)


def stored_basis(vectors: np.ndarray, earlier_degrees: np.ndarray, increment: Increment) -> np.ndarray:
    """Return the earlier run's V in the dataset's item index, from its low-pass `vectors`, D_I^½ V."""
    earlier_rows = increment.from_earlier.source_indices
    scales = take_or(sparse.inverse_root(earlier_degrees), earlier_rows, absent=0).astype(np.float32)

    def rows_of(items: slice) -> np.ndarray:
        return take_or(vectors, earlier_rows[items], absent=0) * scales[items, None]

    return by_pieces(increment.data.backend.stack, len(earlier_rows), rows_of)


def update_basis(low_pass: LowPass, updated: UpdatedGraph) -> None:
    """Give the new and the mostly new items a row of V from their neighbours in G. The other rows stay."""
    basis = low_pass.basis
    items = np.flatnonzero((updated.earlier_shares < _MIN_EARLIER_SHARE) & (updated.degrees > 0))
    basis[items] = rows_from_graph(updated.graph.take(items), basis, low_pass.eigenvalues)


def _degrees_of_present_rows(both: Csr) -> np.ndarray:
    """Sum each column over the upper half of a block, which has the users' present rows."""
    entry_count = both.indptr[both.height // 2]
    return np.bincount(both.indices[:entry_count], both.values[:entry_count], both.width).astype(float)


def _with_earlier_rows_negated(both: Csr) -> Csr:
    """Negate the lower half of a block, which has the users' earlier rows, so that a sum takes those out."""
    is_earlier = both.rows >= both.height // 2
    return both.with_values(np.where(is_earlier, -both.values, both.values))
