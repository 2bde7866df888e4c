"""A fitted model's items, as the rules may ask about them."""

from dataclasses import dataclass, field

import numpy as np

from recs_core.model import Model
from recs_core.numerics import sparse
from recs_core.numerics.catalogue import Catalogue
from recs_core.numerics.constraints import Constraints
from recs_core.numerics.ranges import even_ranges
from recs_core.numerics.sparse import Csr
from recs_core.scorer import Candidates, Scorer
from recs_core.spark.backend import Backend
from recs_core.spark.blocks import Blocks

_ITEMS_PER_TASK = 50_000
_BYTES_PER_NEIGHBOUR = 8


@dataclass(frozen=True)
class ModelItems:
    """The catalogue with the model's trend and similar items: the `FittedItems` that rules are given."""

    model: Model
    neighbours_cache: dict[int, Csr] = field(default_factory=dict)  # The results of `neighbours`, by count.

    @property
    def catalogue(self) -> Catalogue:
        return self.model.catalogue

    @property
    def trend(self) -> np.ndarray:
        return self.model.trend

    def neighbours(self, count: int) -> Csr:
        """Return items × items, with the scores of each item's `count` most similar items, best first."""
        if count not in self.neighbours_cache:
            self.neighbours_cache[count] = self._search_neighbours(count)
        return self.neighbours_cache[count]

    def _search_neighbours(self, count: int) -> Csr:
        """Find each item's `count` most similar items in a Spark job, and collect items × items of scores."""
        backend = self.model.users.backend
        item_count = len(self.catalogue)
        broadcast = backend.broadcast((self.model.scorer, self.catalogue.constraints(self.trend, count)))

        def search(items: np.ndarray) -> Csr:
            scorer, constraints = broadcast.value
            return _neighbour_rows(scorer, items, constraints)

        byte_count = _BYTES_PER_NEIGHBOUR * count * item_count
        return sparse.stack(item_ranges(backend, item_count).map(search).collect(byte_count))


def _neighbour_rows(scorer: Scorer, items: np.ndarray, constraints: Constraints) -> Csr:
    """Return a sparse row for each item, with its similar items that score above zero, best first."""
    similar = Candidates.concatenate(scorer.similar_items(items, constraints.for_similar_items(items)))
    is_neighbour = (similar.items >= 0) & (similar.scores > 0)
    return sparse.csr(
        indptr=sparse.offsets(is_neighbour.sum(axis=1)),
        indices=similar.items[is_neighbour],
        values=similar.scores[is_neighbour],
        width=len(constraints.eligible),
    )


def item_ranges(backend: Backend, items: int) -> Blocks[np.ndarray]:
    """Share a catalogue of so many `items` among tasks. Each block is an array of item indices."""
    ranges = even_ranges(np.ones(items), backend.block_count(items, _ITEMS_PER_TASK))
    return Blocks.from_values(backend, ranges).map(lambda indices: np.arange(indices.start, indices.stop))
