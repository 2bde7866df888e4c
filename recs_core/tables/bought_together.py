"""The table `bought_together`. It follows from the log's baskets alone, whatever the model."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from recs_core.columns import ITEM, OTHER_ITEM, RANK, SCORE
from recs_core.config.periods import DAY
from recs_core.dataset.cooccurrence import cooccurrence_graph, interactions, user_hashes
from recs_core.dataset.dataset import Dataset
from recs_core.numerics import sparse
from recs_core.numerics.constraints import Constraints, blank_lists, select_per_row
from recs_core.numerics.events import DECAY_FLOOR, NO_BASKET, EventBlock, run_starts, run_stops
from recs_core.numerics.sparse import Csr
from recs_core.numerics.support import MIN_USERS

# Takes the baskets' ages in days and their numbers of items, and returns a weight for each basket.
BasketWeights = Callable[[np.ndarray, np.ndarray], np.ndarray]

_HALF_LIFE_DAYS = 90
_RECENT_HALF_LIFE_DAYS = 10
_SIZE_POWER = 0.25  # Two items say less about each other in a large basket.
_PRIOR_SHARE = 0.1  # Of the mean item's basket weight. It keeps a rare item from seeming to rise or fall.
_MAX_BASKET_ITEMS = 500
_NEIGHBOURS_PER_PLACE = 10  # The graph keeps more items than a list shows, since the rules remove some.


def bought_together(data: Dataset) -> pa.Table:
    """List, for each item, the other items that are most often in its recent baskets.

    Old and large baskets count less. A listed item's score is multiplied by the root of its *rise*: its
    recent share of all baskets over its long-run share. Two items are listed together only if they shared a
    basket of each of `MIN_USERS` users.
    """
    return shares_of_baskets(data, _decaying_weights(_HALF_LIFE_DAYS), np.sqrt(_rise(data)), MIN_USERS)


def _decaying_weights(half_life_days: float) -> BasketWeights:
    """Return a weighting under which old baskets and large baskets count less.

    The weighting takes the baskets' ages in days and their numbers of items. Two items say less about each
    other in a large basket.
    """

    def weigh(age_days: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Weigh baskets by their ages and their numbers of items. No age takes a weight down to zero."""
        decay = np.maximum(np.exp2(-age_days / half_life_days), DECAY_FLOOR)
        return decay / sizes**_SIZE_POWER

    return weigh


def _rise(data: Dataset) -> np.ndarray:
    """Return each item's recent share of the baskets over its long-run share. A steady item has 1.

    The two shares differ in the half-life by which baskets fade. The prior keeps a rare item near 1.
    """
    long_run = _basket_weight_by_item(data, _decaying_weights(_HALF_LIFE_DAYS))
    recent = _basket_weight_by_item(data, _decaying_weights(_RECENT_HALF_LIFE_DAYS))
    # The two fallbacks to 1 are for a log without any basket.
    prior = (_PRIOR_SHARE * long_run.mean()) or 1
    recent_on_same_scale = recent * long_run.sum() / (recent.sum() or 1)
    return (recent_on_same_scale + prior) / (long_run + prior)


def _basket_weight_by_item(data: Dataset, weigh: BasketWeights) -> np.ndarray:
    """Sum, for each item, the weights of the baskets that hold it. This runs a Spark job.

    `weigh` gives each basket a weight from its age in days and its number of items.
    """

    def sum_block(events: EventBlock) -> np.ndarray:
        baskets = _basket_matrix(events, weigh)
        return np.bincount(baskets.indices, baskets.values, baskets.width).astype(float)

    return data.events.map(sum_block).sum((len(data.catalogue),))


def shares_of_baskets(
    data: Dataset, weigh: BasketWeights, factors: np.ndarray, min_users: int = 0
) -> pa.Table:
    """List the best other items for each item, as rows of item, other item, rank and score.

    The score of j in i's list is factors[j] · the weight of the baskets with i and j / that of all with i.

    `weigh` gives each basket a weight from its age in days and its number of items. `factors` has a
    multiplier for each item, by which a caller favours some. A pair must be in baskets of `min_users` users.
    """
    top_n = data.settings.output.top_n
    item_count = len(data.catalogue)
    item_factors = data.backend.broadcast(factors)
    # W, with a row for each basket in place of each user.
    baskets = interactions(
        data.events,
        item_count,
        lambda events: _basket_matrix(events, weigh),
        _MAX_BASKET_ITEMS,
        _basket_user_hashes,
    )

    def normalise(weights: Csr, _degrees: np.ndarray) -> Csr:
        """Return an N for which G[i, j] is factors[i] · factors[j] · the weight of the baskets with both."""
        return weights.with_values(np.sqrt(weights.values) * item_factors.value[weights.indices])

    neighbours = _NEIGHBOURS_PER_PLACE * top_n
    graph = cooccurrence_graph(baskets, neighbours, normalise, min_users, may_sample=False)
    baskets.blocks.uncache()
    # Divide row i by factors[i], and by i's degree, which is the weight of its baskets. A zero gives zero.
    row_scales = sparse.inverse(baskets.degrees * factors)
    scores = graph.scaled(by_row=row_scales, by_column=np.ones(item_count))
    # A list has other eligible items that share a market with its item. Ties go to the higher degree.
    constraints = data.catalogue.constraints(baskets.degrees, top_n).for_similar_items(np.arange(item_count))
    return _best_per_item(scores, constraints, data.catalogue.ids)


def _best_per_item(scores: Csr, constraints: Constraints, item_ids: pa.Array) -> pa.Table:
    """Cut each item's list from its row of `scores`, which is items × items, and return the table's rows."""
    lists = blank_lists(scores.height, constraints.length)
    select_per_row(scores, constraints, lists)
    items, places = np.nonzero(lists >= 0)
    other_items = lists[items, places]
    listed_scores = np.zeros(0, np.float32)
    if len(items) > 0:  # For no entries, SciPy would return a sparse matrix.
        listed_scores = np.asarray(scores.scipy()[items, other_items]).ravel()
    return pa.table(
        {
            ITEM: item_ids.take(items),
            OTHER_ITEM: item_ids.take(other_items),
            RANK: (places + 1).astype(np.int32),
            SCORE: listed_scores,
        }
    )


def _basket_matrix(events: EventBlock, weigh: BasketWeights) -> Csr:
    """Return a matrix of the block's baskets × items, in which each item of a basket has the basket's weight.

    `weigh` gives each basket its weight, from its number of distinct items and the age in days of its latest
    event.
    """
    basket_events, starts = _events_by_basket(events)
    basket_count = len(starts)

    event_counts = run_stops(starts, len(basket_events)) - starts
    basket_rows = np.repeat(np.arange(basket_count), event_counts)
    shape = (basket_count, events.catalogue_size)
    matrix = sparse.from_entries(basket_rows, events.items[basket_events], values=1, shape=shape)

    basket_times = np.maximum.reduceat(events.times[basket_events], starts)
    age_days = (events.timeline.latest - basket_times) / DAY
    basket_weights = weigh(age_days, np.diff(matrix.indptr))
    return matrix.with_values(basket_weights[matrix.rows])


def _basket_user_hashes(events: EventBlock) -> np.ndarray:
    """Return the hash of the user of each row of `_basket_matrix`."""
    basket_events, starts = _events_by_basket(events)
    return user_hashes(events)[events.user_rows[basket_events[starts]]]


def _events_by_basket(events: EventBlock) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the baskets' events, sorted by user and basket, and where each basket starts.

    A basket is one user's events that have the same basket id and a positive net weight.
    """
    assert events.baskets is not None
    basket_events = np.flatnonzero((events.baskets != NO_BASKET) & (events.net_weights > 0))
    user_rows = events.user_rows[basket_events]
    basket_ids = events.baskets[basket_events]
    order = np.lexsort((basket_ids, user_rows))
    return basket_events[order], run_starts(user_rows[order], basket_ids[order])
