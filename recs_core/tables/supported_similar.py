"""The similar items that are published, which show nothing of what one or two users did.

An item's list is the best of three kinds of candidates:

    its partners, which share enough users with it     scored by the model
    the items most like it in features                 scored by the model, from the features alone
    the trending items                                 scored 0, so that they only fill the list
"""

from collections.abc import Iterator

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.constraints import Constraints, blank_lists, first_permitted, select_per_row
from recs_core.numerics.matrix import keep_entries, values_at
from recs_core.numerics.ranges import chunks
from recs_core.numerics.sparse import Csr
from recs_core.scorer import Candidates, Scorer

_PLACES_AT_ONCE = 400_000  # Bounds the memory of a chunk's candidates.


def supported_similar_items(
    scorer: Scorer, supported_pairs: Csr, items: np.ndarray, constraints: Constraints
) -> Iterator[Candidates]:
    """Yield the lists of some of `items` at a time. The constraints have a row for each of `items`."""
    length = constraints.length
    by_tie_rank = np.argsort(constraints.tie_rank).astype(np.int32)
    trending = by_tie_rank[constraints.eligible[by_tie_rank]]
    for chunk in chunks(len(items), max(_PLACES_AT_ONCE // length, 1)):
        rows = np.arange(chunk.start, chunk.stop)
        chunk_constraints = constraints.take(rows)
        scores = _positive_scores(scorer, supported_pairs, items[rows], chunk_constraints)
        lists = blank_lists(len(rows), length)
        select_per_row(scores, chunk_constraints, lists)
        _fill_with_trending(lists, trending, chunk_constraints)
        listed_scores = values_at(scores, np.arange(len(rows)), _as_entries(lists, scores.width))
        yield Candidates(rows, lists, listed_scores.reshape(lists.shape))


def _positive_scores(
    scorer: Scorer, supported_pairs: Csr, items: np.ndarray, constraints: Constraints
) -> Csr:
    """Score each item's partners and its likes in features. An item that is both gets the higher score."""
    indptr, entries = sparse.entries_of(supported_pairs.indptr, items)
    partners = sparse.csr(
        indptr, supported_pairs.indices[entries], np.zeros(len(entries)), supported_pairs.width
    )
    by_behaviour = partners.with_values(scorer.similarities(items, partners))
    by_features = scorer.similar_by_features(items, constraints)
    scores = sparse.from_scipy(by_behaviour.scipy().maximum(by_features.scipy()))
    return keep_entries(scores, scores.values > 0)


def _fill_with_trending(lists: np.ndarray, trending: np.ndarray, constraints: Constraints) -> None:
    """Put in each list's unfilled places the first of the `trending` items that it permits and lacks."""
    length = lists.shape[1]
    listed = _as_entries(lists, len(constraints.eligible))
    listed = keep_entries(listed, listed.indices >= 0)
    left_out = constraints.excluded.scipy() + listed.with_values(np.ones(len(listed.values))).scipy()
    without_listed = constraints._replace(excluded=sparse.from_scipy(left_out.sorted_indices()))
    fillers = blank_lists(len(lists), length)
    first_permitted(trending, without_listed, fillers)

    rows, places = np.nonzero(lists < 0)
    listed_counts = np.diff(listed.indptr)
    lists[rows, places] = fillers[rows, places - listed_counts[rows]]


def _as_entries(lists: np.ndarray, item_count: int) -> Csr:
    """Return lists × items, with an entry for each place of the lists, in their order."""
    return sparse.prepend_columns(lists, sparse.empty(len(lists), item_count))
