"""The Spark step that finds the pairs of items that enough users share for a table to show them.

numerics/support.py says why. The pairs follow from the log alone, and limit what any model publishes.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from recs_core.dataset.cooccurrence import cooccurrence_graph, interactions, user_hashes
from recs_core.dataset.dataset import Dataset
from recs_core.numerics.catalogue import Catalogue
from recs_core.numerics.events import decayed_matrix
from recs_core.numerics.matrix import normalised
from recs_core.numerics.sparse import Csr
from recs_core.numerics.support import MIN_USERS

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
    partner_count = max(_MIN_PARTNERS, _PARTNERS_PER_PLACE * data.settings.output.top_n)
    reindexed = replace(data, events=data.events_in(catalogue.index))
    matrix = interactions(reindexed, partial(decayed_matrix, half_life_days=_HALF_LIFE_DAYS), _MAX_USER_ITEMS)
    item_scales = data.backend.broadcast(np.where(catalogue.eligible, 1, _INELIGIBLE_SCALE))

    def normalise(weights: Csr, degrees: np.ndarray) -> Csr:
        block = normalised(weights, degrees)
        return block.with_values(block.values * item_scales.value[block.indices])

    hashes = data.users.map(lambda users: user_hashes(users.ids))
    pairs = cooccurrence_graph(matrix, partner_count, normalise, hashes, MIN_USERS)
    matrix.blocks.uncache()
    return pairs
