"""The table `bought_together`. It follows from the log's baskets alone, whatever the model."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from recs_core.columns import ITEM, OTHER_ITEM, RANK, SCORE
from recs_core.config.periods import DAY
from recs_core.dataset.cooccurrence import cooccurrence_graph, interactions
from recs_core.dataset.dataset import Dataset
from recs_core.numerics import sparse
from recs_core.numerics.constraints import blank_lists, select_per_row
from recs_core.numerics.events import DECAY_FLOOR, NO_BASKET, EventBlock, run_starts
from recs_core.numerics.sparse import Csr

BasketWeights = Callable[
    [np.ndarray, np.ndarray], np.ndarray
]  # Of the baskets' ages in days, and their sizes.

_HALF_LIFE_DAYS, _RECENT_HALF_LIFE_DAYS = 90, 10
_SIZE_POWER = 0.25  # Two items say less about each other in a large basket.
_PRIOR = 0.1  # Of the mean item's baskets. It keeps a rare item from seeming to rise or fall.
_LARGEST_BASKET = 500
_NEIGHBOURS_A_PLACE = 10  # The rules then take some away.


def bought_together(data: Dataset) -> pa.Table:
    """Score an item by its share of the other's recent baskets, and higher if it is on the rise."""

    def faded(half_life: float) -> BasketWeights:
        return lambda days, sizes: np.maximum(np.exp2(-days / half_life), DECAY_FLOOR) / sizes**_SIZE_POWER

    usual, recent = (_item_totals(data, faded(x)) for x in (_HALF_LIFE_DAYS, _RECENT_HALF_LIFE_DAYS))
    prior = _PRIOR * usual.mean() or 1
    rise = (recent * usual.sum() / (recent.sum() or 1) + prior) / (usual + prior)
    return shares_of_baskets(data, faded(_HALF_LIFE_DAYS), np.sqrt(rise))


def shares_of_baskets(data: Dataset, weigh: BasketWeights, factors: np.ndarray) -> pa.Table:
    """List, for each item, the others by their weighted share of its baskets, times their `factors`."""
    top_n, count, scales = data.settings.output.top_n, len(data.catalogue), data.backend.broadcast(factors)
    matrix = interactions(data, lambda events: basket_matrix(events, weigh), _LARGEST_BASKET)

    def normalise(weights: Csr, _: np.ndarray) -> Csr:
        return weights.with_values(np.sqrt(weights.values) * scales.value[weights.indices])

    graph = cooccurrence_graph(matrix, _NEIGHBOURS_A_PLACE * top_n, normalise)
    matrix.blocks.uncache()
    graph = graph.scaled(sparse.inverse_root(matrix.degrees * factors) ** 2, np.ones(count))
    constraints = data.catalogue.constraints(matrix.degrees, top_n).for_similar_items(np.arange(count))
    select_per_row(graph, constraints, best := blank_lists(count, constraints.length))
    rows, ranks = np.nonzero(best >= 0)
    others, ids = best[rows, ranks], data.catalogue.ids
    scores = np.asarray(graph.scipy()[rows, others]).ravel() if len(rows) else graph.values[:0]
    return pa.table(
        {
            ITEM: ids.take(rows),
            OTHER_ITEM: ids.take(others),
            RANK: (ranks + 1).astype(np.int32),
            SCORE: scores,
        }
    )


def basket_matrix(events: EventBlock, weigh: BasketWeights) -> Csr:
    """Make a row for each basket, in which each of its items has the basket's weight."""
    assert events.baskets is not None
    used = np.flatnonzero((events.baskets != NO_BASKET) & (events.weights > 0))
    owners, baskets = events.owners[used], events.baskets[used]
    order = np.lexsort((baskets, owners))
    starts, used = run_starts(owners[order], baskets[order]), used[order]
    rows = np.repeat(np.arange(len(starts)), np.diff(np.append(starts, len(used))))
    matrix = sparse.from_entries(rows, events.items[used], 1, (len(starts), events.catalogue_size))
    days = (events.timeline.latest - np.maximum.reduceat(events.times[used], starts)) / DAY
    return matrix.with_values(weigh(days, np.diff(matrix.indptr))[matrix.rows])


def _item_totals(data: Dataset, weigh: BasketWeights) -> np.ndarray:
    def totals(events: EventBlock) -> np.ndarray:
        matrix = basket_matrix(events, weigh)
        return np.bincount(matrix.indices, matrix.values, matrix.width).astype(float)

    return data.events.map(totals).sum((len(data.catalogue),))
