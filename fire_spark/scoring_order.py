"""Renumbering FIRE's filters by falling length of the items' low-pass vectors.

In that order, the low-pass term of every later item is bounded by that of the current one, so the search for
a user's best items can stop early.
"""

import numpy as np

from fire_spark.kernels.filters import ItemFilters, SideFilter, row_lengths
from recs_core.dataset.dataset import Dataset
from recs_core.numerics import sparse
from recs_core.numerics.ranges import bounded_ranges
from recs_core.numerics.sparse import Csr

_NUMBERS_AT_ONCE = 4_000_000  # The filters are copied to disk in pieces of this size, to bound the memory.


def in_scoring_order(
    data: Dataset, graph: Csr, basis: np.ndarray, degrees: np.ndarray, item_side: SideFilter
) -> tuple[np.ndarray, ItemFilters]:
    """Return the dataset's item indices in scoring order, and G, D_I^½ V and Ŝ_items in that order.

    The *scoring order* sorts the items by the falling length of their low-pass vectors, the rows of D_I^½ V.
    An item's length then bounds the low-pass term of all later items, so the search can skip them. `graph`
    is G, `basis` is V, and `degrees` is D_I.
    """
    root_degrees = np.sqrt(degrees).astype(np.float32)
    order = np.argsort(-row_lengths(basis) * root_degrees, kind="stable")
    new_indices = np.argsort(order).astype(np.int32)
    whole_graph = graph.scipy()

    def renumbered_rows(items: np.ndarray) -> Csr:
        """Take these items' rows of G, and renumber their columns to the model's item index."""
        rows = sparse.from_scipy(whole_graph[items])
        return rows._replace(indices=new_indices[rows.indices])

    def vector_rows(items: np.ndarray) -> np.ndarray:
        """Compute these items' low-pass vectors, which are their rows of D_I^½ V."""
        return basis[items] * root_degrees[items, None]

    # G and V are copied to the driver's disk in pieces, so that memory never holds a second whole copy.
    row_sizes = np.diff(graph.indptr)[order] + basis.shape[1]
    pieces = [order[rows] for rows in bounded_ranges(row_sizes, _NUMBERS_AT_ONCE, min_length=1)]
    filters = ItemFilters.of(
        graph=data.backend.stack_sparse(map(renumbered_rows, pieces)),
        vectors=data.backend.stack(map(vector_rows, pieces)),
        degrees=degrees[order],
        side=item_side,
        profiles=data.catalogue.profiles[order],
    )
    return order, filters
