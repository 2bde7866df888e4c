"""The Spark job that finds each item's most similar items, for the rules that ask about them."""

import numpy as np

from recs_core.model import Model
from recs_core.numerics import sparse
from recs_core.numerics.ranges import even_ranges
from recs_core.numerics.sparse import Csr
from recs_core.spark.backend import Backend
from recs_core.spark.blocks import Blocks
from recs_core.tables.similar_items import neighbour_rows

_ITEMS_PER_TASK = 50_000
_BYTES_PER_NEIGHBOUR = 8


def find_neighbours(model: Model, cache: dict[int, Csr], count: int) -> Csr:
    """Return items × items, with the scores of each item's `count` most similar items, best first.

    `cache` keeps the results by their count.
    """
    if count in cache:
        return cache[count]
    backend = model.users.backend
    item_count = len(model.catalogue)
    broadcast = backend.broadcast((model.scorer, model.catalogue.constraints(model.trend, count)))

    def search(items: np.ndarray) -> Csr:
        scorer, constraints = broadcast.value
        return neighbour_rows(scorer, items, constraints)

    byte_count = _BYTES_PER_NEIGHBOUR * count * item_count
    cache[count] = sparse.stack(item_ranges(backend, item_count).map(search).collect(byte_count))
    return cache[count]


def item_ranges(backend: Backend, items: int) -> Blocks[np.ndarray]:
    """Share a catalogue of so many `items` among tasks. Each block is an array of item indices."""
    ranges = even_ranges(np.ones(items), backend.block_count(items, _ITEMS_PER_TASK))
    return Blocks.from_values(backend, ranges).map(lambda indices: np.arange(indices.start, indices.stop))
