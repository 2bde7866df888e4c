"""A fitted model's items, as the rules may ask about them."""

from dataclasses import dataclass, field

import numpy as np

from recs_core.model import Model
from recs_core.numerics import sparse
from recs_core.numerics.catalogue import Catalogue
from recs_core.numerics.matrix import keep_entries
from recs_core.numerics.ranges import even_ranges
from recs_core.numerics.sparse import Csr
from recs_core.scorer import Candidates
from recs_core.spark.backend import Backend
from recs_core.spark.blocks import Blocks

_ITEMS_PER_TASK = 50_000


@dataclass(frozen=True)
class ModelItems:
    """The catalogue with the model's trend and similar items."""

    model: Model
    found: dict[int, Csr] = field(default_factory=dict)  # The neighbours that have been computed.

    @property
    def catalogue(self) -> Catalogue:
        return self.model.catalogue

    @property
    def trend(self) -> np.ndarray:
        return self.model.trend

    def neighbours(self, count: int) -> Csr:
        backend, width = self.model.users.backend, len(self.catalogue)
        if count not in self.found:
            known = backend.broadcast((self.model.scorer, self.catalogue.constraints(self.trend, count)))

            def rows_of(items: np.ndarray) -> Csr:
                scorer, constraints = known.value
                near = Candidates.concatenate(
                    scorer.similar_items(items, constraints.for_similar_items(items))
                )
                pairs = sparse.prepend_columns(near.items, sparse.empty(len(items), width))
                return keep_entries(
                    pairs.with_values(near.scores.ravel()), ((near.items >= 0) & (near.scores > 0)).ravel()
                )

            self.found[count] = sparse.stack(
                item_ranges(backend, width).map(rows_of).collect(8 * count * width)
            )
        return self.found[count]


def item_ranges(backend: Backend, items: int) -> Blocks[np.ndarray]:
    """Share the catalogue's positions out among tasks."""
    ranges = even_ranges(np.ones(items), backend.block_count(items, _ITEMS_PER_TASK))
    return Blocks.from_values(backend, ranges).map(lambda some: np.arange(some.start, some.stop))
