"""A user's exact top N, with the low-pass term computed for few of the items.

That term is the dot product ⟨q, v⟩ of the user's query and the item's vector, and is at most |q| |v|. Items
are numbered by falling |v|. A matrix product has given the term for the first of them, the *head*. A later
item gets its dot product only if the bound lets its score reach the list.
"""

import numpy as np

from fire_spark.kernels.blend import UserScores, blended_score, whole_history_term
from fire_spark.kernels.terms import HISTORY, ITEM_FEATURES, REPEAT, SEGMENT_SIZE, USER_FEATURES
from recs_core.numerics.compiled import allocating_kernel, kernel
from recs_core.numerics.constraints import Constraints, offer_item, permits
from recs_core.numerics.heap import loses_tie, new_heap, sort_heap, threshold_of
from recs_core.numerics.vectors import dot

_ROUNDING_MARGIN = np.float32(1e-5)  # A bound and its score are rounded differently.


@allocating_kernel
def find_best(
    scores: UserScores, constraints: Constraints, segment_tie_ranks: np.ndarray, row: int, best: np.ndarray
) -> int:
    """Fill `best` with the top items that `row` of the constraints permits, best first.

    An upper bound on the score rules out whole segments of items, and then single items. Only the rest are
    scored. `segment_tie_ranks` has each segment's best tie rank. Returns how many ⟨q, v⟩ were computed.

    ⟨q, v⟩ is the low-pass term: the dot product of the user's query and the item's vector. It is at most |q|
    |v|, and `scores.lengths` has each |v|, in falling order. `scores.factors` weigh the rows of
    `scores.terms`, and the trend then multiplies and adds to their sum.
    """
    terms = scores.terms
    maxima = scores.segment_maxima
    factors = scores.factors
    trend = scores.trend
    heap = new_heap(len(best))
    min_score = np.float32(-np.inf)  # What an item needs to enter the heap.
    dot_count = 0
    bounds = np.empty(SEGMENT_SIZE, np.float32)
    weighted_query_length = factors[HISTORY] * query_length(scores.query)

    for segment in range(maxima.shape[1]):
        start = segment * SEGMENT_SIZE
        # The low-pass term that `terms` lacks is at most `slack` · |v|. The head lacks nothing.
        slack = weighted_query_length if start >= scores.head_size else np.float32(0)
        personal_bound = _weighted_sum(maxima, factors, np.uint64(segment)) + slack * scores.lengths[start]
        segment_bound = personal_bound * trend.max_multipliers[segment] + trend.max_addends[segment]
        # Many items can tie at a score of zero. `loses_tie` skips those whose tie rank cannot enter the heap.
        if segment_bound < min_score or loses_tie(segment_bound, segment_tie_ranks[segment], heap):
            continue

        # With no branch, an unsigned index and an int32 count, this loop compiles to vector instructions.
        size = min(SEGMENT_SIZE, len(scores.lengths) - start)
        contender_count = np.int32(0)
        for offset in range(size):
            index = np.uint64(start + offset)
            personal_bound = _weighted_sum(terms, factors, index) + slack * scores.lengths[index]
            bounds[offset] = personal_bound * trend.multipliers[index] + trend.addends[index]
            is_contender = (bounds[offset] >= min_score) & constraints.eligible[index]
            contender_count = np.int32(contender_count + np.int32(is_contender))
        if contender_count == 0:
            continue

        for offset in range(size):
            item = start + offset
            if not (constraints.eligible[np.uint64(item)] & (bounds[offset] >= min_score)):
                continue
            if loses_tie(bounds[offset], constraints.tie_rank[item], heap):
                continue
            score = blended_score(scores, item)
            dot_count += int(slack > 0)
            if score >= min_score and permits(constraints, row, item):
                offer_item(heap, best, score, item, constraints)
                # The margin allows for a bound that is rounded to just below its score.
                min_score = threshold_of(heap) - _ROUNDING_MARGIN * abs(threshold_of(heap))
    sort_heap(heap, best)
    return dot_count


def best_tie_rank_by_segment(constraints: Constraints) -> np.ndarray:
    """Return the smallest tie rank in each segment of items, so that a search can skip tied segments."""
    segment_starts = np.arange(0, len(constraints.tie_rank), SEGMENT_SIZE)
    return np.minimum.reduceat(constraints.tie_rank, segment_starts)


@kernel
def update_segment_maxima(row: np.ndarray, maxima: np.ndarray) -> np.float32:
    """Set `maxima` to the largest entry of each segment of `row`, and return the largest of all.

    A maximum is at least 0. A segment whose cell of `maxima` is zero on entry is taken to be empty, and
    skipped.

    `row` is one term of a user's scores, such as P3. The search bounds a segment's scores by these maxima.
    """
    # Positive floats order as their bits do, and a maximum of integers compiles to vector instructions.
    row_bits = row.view(np.int32)
    maxima_bits = maxima.view(np.int32)
    overall_max = np.int32(0)
    for segment in range(len(maxima)):
        segment_max = np.int32(0)
        if maxima_bits[segment]:
            for offset in range(SEGMENT_SIZE):
                segment_max = max(segment_max, row_bits[np.uint64(segment * SEGMENT_SIZE + offset)])
        maxima_bits[segment] = segment_max
        overall_max = max(overall_max, segment_max)
    return np.int32(overall_max).view(np.float32)


@kernel
def max_history_term(scores: UserScores) -> tuple[np.float32, int]:
    """Return the user's largest P3, by which the blend scales P3, and how many dot products it took.

    After the head, the stored P3 lacks the low-pass term ⟨q, v⟩ of the user's query q and the item's vector
    v. That is computed only if its bound |q| |v| could make the item the largest. `scores.lengths` has each
    |v|, in falling order, so a segment's first item bounds the rest.
    """
    history = scores.terms[HISTORY]
    maxima = scores.segment_maxima[HISTORY]
    length = query_length(scores.query)
    largest = np.float32(0)
    dot_count = 0
    for segment in range(len(maxima)):
        start = segment * SEGMENT_SIZE
        if start < scores.head_size:
            largest = max(largest, maxima[segment])
        elif maxima[segment] + length * scores.lengths[start] > largest:
            for item in range(start, min(start + SEGMENT_SIZE, len(scores.lengths))):
                if history[item] + length * scores.lengths[item] > largest:
                    largest = max(largest, whole_history_term(scores, item))
                    dot_count += 1
    return largest, dot_count


@kernel
def query_length(query: np.ndarray) -> np.float32:
    """Return |q|, made a little larger so that |q| |v| bounds ⟨q, v⟩ in spite of rounding.

    ⟨q, v⟩ is the low-pass term: the dot product of a user's `query` q and an item's vector v.
    """
    return np.sqrt(dot(query, query)) * (np.float32(1) + _ROUNDING_MARGIN)


@kernel
def _weighted_sum(terms: np.ndarray, factors: np.ndarray, column: np.uint64) -> np.float32:
    """Sum one column of an array with a row for each personal term, weighting each row by its factor.

    The rows are P3, P1, P2 and the user's own items. A column is an item, or a segment if `terms` holds the
    segments' maxima. The search builds its upper bounds on scores from this sum.
    """
    return (
        factors[HISTORY] * terms[HISTORY, column]
        + factors[USER_FEATURES] * terms[USER_FEATURES, column]
        + factors[ITEM_FEATURES] * terms[ITEM_FEATURES, column]
        + factors[REPEAT] * terms[REPEAT, column]
    )
