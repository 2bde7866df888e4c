"""The Spark step that finds the pairs of items that enough users share for a table to show them.

numerics/support.py says why. The pairs follow from the log alone, and limit what any model publishes.
"""

from functools import partial

import numpy as np

from recs_core.dataset.cooccurrence import GraphUpdate, cooccurrence_graph, interactions, user_hashes
from recs_core.dataset.dataset import Dataset
from recs_core.dataset.increment import Increment
from recs_core.numerics import sparse
from recs_core.numerics.catalogue import Catalogue
from recs_core.numerics.events import EventBlock, decayed_matrix
from recs_core.numerics.matrix import keep_entries, normalised
from recs_core.numerics.sparse import Csr
from recs_core.numerics.stacking import by_pieces
from recs_core.numerics.support import MIN_USERS
from recs_core.spark.blocks import Blocks

_MIN_PARTNERS = 200
_PARTNERS_PER_PLACE = 2  # An item keeps more partners than its list shows, for the model to choose from.
_HALF_LIFE_DAYS = 90  # Age decides only which partners are kept. A user of any age counts as support.
_MAX_USER_ITEMS = 5000  # A user costs the square of their items.
_INELIGIBLE_SCALE = 1e-6  # No list holds an item that is not eligible, so such partners are cut first.


def supported_pairs(data: Dataset, catalogue: Catalogue) -> Csr:
    """Return items × items in the catalogue's index, with an entry for each of an item's *partners*.

    An item's partners share `MIN_USERS` users with it. It keeps the closest of them, by G = NᵀN. So a pair
    with an entry is supported, and one without may be too.
    """
    return _partners(data, data.events_in(catalogue.index), catalogue)


def updated_supported_pairs(earlier: Csr, increment: Increment, catalogue: Catalogue) -> Csr:
    """Add to the `earlier` run's pairs those that the acting users support by themselves.

    That is for the items with room for more partners, such as new ones. A pair that needs other users too
    waits for the next refit. `increment` is in the catalogue's index.
    """
    pairs = increment.translate_graph(earlier)
    has_room = np.diff(pairs.indptr) < _partner_count(increment.data)
    if not has_room.any():
        return pairs
    wanted = increment.events.broadcast(has_room)

    def only_wanted_rows(coefficients: Csr) -> Csr:
        """Keep the terms of the items with room. An item's column here becomes its row of the graph."""
        return keep_entries(coefficients, wanted.value[coefficients.indices])

    update = GraphUpdate(start=sparse.empty(pairs.height, pairs.width), reweigh=only_wanted_rows)
    added = _partners(increment.data, increment.events, catalogue, update).scipy()
    # Support holds both ways, and so a new item also becomes a partner of items that have no room.
    both_ways = sparse.from_scipy(added + added.T)

    def rows_of(items: slice) -> Csr:
        return sparse.add(pairs.take(items), both_ways.take(items))

    return by_pieces(increment.data.backend.stack_sparse, pairs.height, rows_of)


def _partners(
    data: Dataset, events: Blocks[EventBlock], catalogue: Catalogue, update: GraphUpdate | None = None
) -> Csr:
    """Find each item's closest partners in `events`: the dataset's blocks, in the catalogue's index."""
    matrix_of = partial(decayed_matrix, half_life_days=_HALF_LIFE_DAYS)
    matrix = interactions(events, len(catalogue), matrix_of, _MAX_USER_ITEMS, user_hashes)
    item_scales = data.backend.broadcast(np.where(catalogue.eligible, 1, _INELIGIBLE_SCALE))

    def normalise(weights: Csr, degrees: np.ndarray) -> Csr:
        block = normalised(weights, degrees)
        return block.with_values(block.values * item_scales.value[block.indices])

    pairs = cooccurrence_graph(matrix, _partner_count(data), normalise, MIN_USERS, update=update)
    matrix.blocks.uncache()
    return pairs


def _partner_count(data: Dataset) -> int:
    return max(_MIN_PARTNERS, _PARTNERS_PER_PLACE * data.settings.output.top_n)
