"""A fitted model's items, as the rules may ask about them."""

from dataclasses import dataclass, field

import numpy as np

from recs_core.engine import Backend, Blocks
from recs_core.kernels import Catalogue, Csr, even_ranges, sparse
from recs_core.kernels.matrix import only
from recs_core.model import Candidates, Fitted

_ITEMS_PER_TASK = 50_000


@dataclass(frozen=True)
class ModelItems:
    """The catalogue with the model's trend and similar items."""

    fitted: Fitted
    found: dict[int, Csr] = field(default_factory=dict)  # The neighbours that have been computed.

    @property
    def catalogue(self) -> Catalogue:
        return self.fitted.catalogue

    @property
    def trend(self) -> np.ndarray:
        return self.fitted.trend

    def neighbours(self, count: int) -> Csr:
        backend, width = self.fitted.users.backend, len(self.catalogue)
        if count not in self.found:
            known = backend.broadcast((self.fitted.scorer, self.catalogue.constraints(self.trend, count)))

            def rows_of(items: np.ndarray) -> Csr:
                scorer, constraints = known.value
                near = Candidates.gathered(scorer.similar(items, constraints.beside(items)))
                pairs = sparse.prefixed(near.items, sparse.empty(len(items), width))
                return only(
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
