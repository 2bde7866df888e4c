"""From the filters to lists and scores, for a block of users.

Users go in *chunks* of a few hundred. One matrix product gives a chunk's low-pass term for the *head*, the
items with the longest vectors. A kernel then takes a user at a time: it computes the terms (terms.py), and
searches (search.py) for the items whose blend (blend.py) is highest.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fire_spark.kernels.blend import (
    TrendTerms,
    UserScores,
    blend_factor,
    blended_score,
    largest_source,
    term_weights,
    unweighted_parts,
)
from fire_spark.kernels.filters import ItemFilters, Neighbourhood
from fire_spark.kernels.reasons import empty_positions, find_reasons
from fire_spark.kernels.search import (
    best_tie_rank_by_segment,
    find_best,
    max_history_term,
    update_segment_maxima,
)
from fire_spark.kernels.terms import (
    HISTORY,
    ITEM_FEATURES,
    PERSONAL_TERMS,
    REPEAT,
    SEGMENT_SIZE,
    USER_FEATURES,
    history_term,
    low_pass_queries,
    repeat_term,
    similar_items_term,
    similar_users_term,
)
from recs_core.config.fire import FireSettings
from recs_core.numerics.compiled import allocating_kernel, kernel
from recs_core.numerics.constraints import Constraints, blank_lists, select_cold
from recs_core.numerics.prefetching import ROWS_AHEAD, prefetch_dense_row
from recs_core.numerics.reasons import Reasons
from recs_core.numerics.sparse import Csr

_MIN_CHUNK_USERS = 16
_MAX_CHUNK_USERS = 256
_MAX_CHUNK_CELLS = 1 << 23  # Of the users × head matrix of low-pass terms.
_MIN_HEAD_SIZE = 8 * SEGMENT_SIZE
_SINGLE_DOT_COST = 12  # One ⟨q, v⟩ on its own takes as long as this many in a matrix product.
_RANKER_PARTS = 4  # How many numbers `unweighted_parts` returns.


class ScoreInputs(NamedTuple):
    """All that some users' scores are computed from. Scoring is fastest if users are sorted by profile."""

    weights: Csr  # W, users × items
    profiles: np.ndarray  # Each user's profile, or −1.
    neighbourhood: Neighbourhood
    filters: ItemFilters
    trend: TrendTerms
    settings: FireSettings


class Lists(NamedTuple):
    """Some users' lists. Every array is users × `Constraints.width`."""

    items: np.ndarray  # −1 at a position that was not filled.
    scores: np.ndarray
    sources: np.ndarray  # Indices into `SOURCES`.
    reasons: Reasons


class _Chunk(NamedTuple):
    """`ScoreInputs` for a few hundred users, in the form that a kernel takes."""

    weights: Csr
    profiles: np.ndarray
    queries: np.ndarray  # users × rank: each user's q.
    head_low_pass: np.ndarray  # users × head: ⟨q, v⟩ of the first items.
    neighbourhood: Neighbourhood
    filters: ItemFilters
    term_weights: np.ndarray  # δ of each personal term.
    is_scaled: bool
    needs_similar_items: bool  # Whether P2 has to be computed.
    trend: TrendTerms
    dot_counts: np.ndarray  # An output: for each user, how many ⟨q, v⟩ were computed after the head.


class _Buffers(NamedTuple):
    """Arrays that are allocated once for a chunk, and hold one user's terms after another's."""

    terms: np.ndarray  # These three become the fields of `UserScores`.
    segment_maxima: np.ndarray
    factors: np.ndarray
    profile_row: np.ndarray  # For `similar_users_term`.
    by_item_profile: np.ndarray  # For `similar_items_term`.


def best_items(
    inputs: ScoreInputs, constraints: Constraints, with_reasons: bool
) -> Iterator[tuple[slice, Lists]]:
    """Yield the rows of a few hundred users at a time, and their lists.

    A list has `constraints.length` places for the best items by the fixed blend, and then places up to
    `constraints.width` for cold items. Each item has its score and its *source*, the term that adds most to
    it. With `with_reasons`, it also has its *reason*, the user's own item that leads to it most.
    """
    length = constraints.length
    width = constraints.width
    segment_tie_ranks = best_tie_rank_by_segment(constraints)
    for rows, chunk in _chunks(inputs, wants_cold_items=width > length):
        items = blank_lists(rows.stop - rows.start, width)
        lists = Lists(
            items=items,
            scores=np.zeros(items.shape, np.float32),
            sources=np.full_like(items, -1),
            reasons=Reasons.none(items.shape),
        )
        _fill_lists(chunk, constraints.view(rows), segment_tie_ranks, length, with_reasons, lists)
        yield rows, lists


def fill_scores(inputs: ScoreInputs, pairs: Csr) -> None:
    """Overwrite the value of each entry of `pairs`, users × items, with its score."""
    for rows, chunk in _chunks(inputs, wants_cold_items=False):
        # A view shares its arrays with `pairs`, so the kernel writes into `pairs`.
        _fill_scores(chunk, pairs.view(rows))


def fill_shortlists(inputs: ScoreInputs, constraints: Constraints, pairs: Csr) -> np.ndarray:
    """Write each user's list into the first `constraints.width` entries of their row, and score all entries.

    `pairs` is users × items. Returns a 4 × entries array of each entry's P3, low-pass term, P1 and P2.

    The list is the best items by the fixed blend, followed by any cold items. A row's later entries are the
    ranker's own candidates. The returned parts are unweighted, and become the ranker's signals.
    """
    length = constraints.length
    width = constraints.width
    segment_tie_ranks = best_tie_rank_by_segment(constraints)
    parts = np.zeros((_RANKER_PARTS, len(pairs.values)), np.float32)
    for rows, chunk in _chunks(inputs, wants_cold_items=width > length):
        # A view shares its arrays and its entry numbers with `pairs`, so the kernel gets all of `parts`.
        _fill_shortlists(
            chunk, constraints.view(rows), segment_tie_ranks, length, width, pairs.view(rows), parts
        )
    return parts


def _chunks(inputs: ScoreInputs, wants_cold_items: bool) -> Iterator[tuple[slice, _Chunk]]:
    """Yield the rows of a few hundred users at a time, and their *chunk*: all that a kernel scores them from.

    One matrix product gives a chunk's low-pass term for the head. The kernel counts in `dot_counts` the
    single dot products that each user needed after the head, and that count sizes the next chunk's head. So
    the caller must score each chunk before it asks for the next.
    """
    settings = inputs.settings
    filters = inputs.filters
    weights_of_terms = term_weights(settings)
    queries = low_pass_queries(inputs.weights, filters, settings.low_pass)
    # Ŝ_items is all zeros if it links no profiles, and no item to itself.
    has_item_side = len(filters.side.profile_links.values) > 0 or filters.side.self_weight != 0
    # Cold items are found by P2, whatever its weight.
    needs_similar_items = has_item_side and (weights_of_terms[ITEM_FEATURES] != 0 or wants_cold_items)

    user_count = inputs.weights.height
    # The first chunk is small, and shows how large a head these users need.
    head_size = _MIN_HEAD_SIZE
    chunk_size = _MIN_CHUNK_USERS
    start = 0
    while start < user_count:
        rows = slice(start, min(start + chunk_size, user_count))
        chunk = _Chunk(
            weights=inputs.weights.view(rows),
            profiles=inputs.profiles[rows],
            queries=queries[rows],
            head_low_pass=queries[rows] @ filters.vectors[:head_size].T,
            neighbourhood=inputs.neighbourhood,
            filters=filters,
            term_weights=weights_of_terms,
            is_scaled=settings.blend == "scaled",
            needs_similar_items=bool(needs_similar_items),
            trend=inputs.trend,
            dot_counts=np.zeros(rows.stop - rows.start, np.int64),
        )
        yield rows, chunk
        head_size = _next_head_size(head_size, chunk.dot_counts.mean())
        chunk_size = int(np.clip(_MAX_CHUNK_CELLS // head_size, _MIN_CHUNK_USERS, _MAX_CHUNK_USERS))
        start = rows.stop


def _next_head_size(head_size: int, dots_per_user: float) -> int:
    """Size the head for the next users, from the single dot products that the last users needed after it.

    The head at least doubles if those cost more than its matrix product did, and is halved if they cost far
    less. A cost is counted in items of the head, and a single dot product costs as much as several.
    """
    cost_after_head = _SINGLE_DOT_COST * dots_per_user
    if cost_after_head > head_size:
        return _valid_head_size(max(2 * head_size, int(cost_after_head) // 2))
    if 8 * cost_after_head < head_size:
        return _valid_head_size(head_size // 2)
    return head_size


def _valid_head_size(item_count: int) -> int:
    """Round a number of items down to whole segments, but not below the smallest head."""
    return max(item_count // SEGMENT_SIZE * SEGMENT_SIZE, _MIN_HEAD_SIZE)


@allocating_kernel
def _fill_lists(
    chunk: _Chunk,
    constraints: Constraints,
    segment_tie_ranks: np.ndarray,
    length: int,
    with_reasons: bool,
    lists: Lists,
) -> None:
    """Fill each user's row of `lists`: the best `length` items, and cold items in any further positions.

    `chunk` has all that a few hundred users are scored from. Each item gets its score and its *source*, the
    term that adds most to it. With `with_reasons`, it also gets its *reason*, the user's own item that leads
    to it most. `segment_tie_ranks` has each segment's best tie rank.
    """
    buffers = _new_buffers(chunk)
    # Scratch space for `find_reasons`.
    positions = empty_positions(chunk.filters)
    for user, best in enumerate(lists.items):
        scores = _score_user(chunk, user, buffers)
        chunk.dot_counts[user] += find_best(scores, constraints, segment_tie_ranks, user, best[:length])
        if len(best) > length:
            select_cold(scores.terms[ITEM_FEATURES], constraints, user, best[length:])
        for position, item in enumerate(best):
            if item >= 0:
                is_cold = position >= length
                lists.scores[user, position] = blended_score(scores, item)
                lists.sources[user, position] = ITEM_FEATURES if is_cold else largest_source(scores, item)
        if with_reasons:
            find_reasons(
                chunk.weights,
                user,
                best,
                chunk.filters,
                scores.factors,
                constraints,
                positions,
                lists.reasons,
            )


@allocating_kernel
def _fill_scores(chunk: _Chunk, pairs: Csr) -> None:
    """Overwrite the value of each entry of `pairs`, the chunk's users × items, with its score.

    `chunk` has all that a few hundred users are scored from. The score is the fixed blend's.
    """
    buffers = _new_buffers(chunk)
    for user in range(len(chunk.profiles)):
        scores = _score_user(chunk, user, buffers)
        for entry in range(pairs.indptr[user], pairs.indptr[user + 1]):
            pairs.values[entry] = blended_score(scores, pairs.indices[entry])


@allocating_kernel
def _fill_shortlists(
    chunk: _Chunk,
    constraints: Constraints,
    segment_tie_ranks: np.ndarray,
    length: int,
    width: int,
    pairs: Csr,
    parts: np.ndarray,
) -> None:
    """Complete each user's row of `pairs`, and write each entry's `unweighted_parts` to `parts[:, entry]`.

    A row's first `length` entries get the best items, and those up to `width` the best cold items. The later
    entries have their items already. Every entry with an item then gets its score.

    `chunk` has all that a few hundred users are scored from, and `segment_tie_ranks` has each segment's best
    tie rank. Cold items are chosen by P2 alone. The parts become the ranker's signals.
    """
    buffers = _new_buffers(chunk)
    for user in range(len(chunk.profiles)):
        scores = _score_user(chunk, user, buffers)
        row_start = pairs.indptr[user]
        best = pairs.indices[row_start : row_start + width]
        chunk.dot_counts[user] += find_best(scores, constraints, segment_tie_ranks, user, best[:length])
        if width > length:
            select_cold(scores.terms[ITEM_FEATURES], constraints, user, best[length:])
        for entry in range(row_start, pairs.indptr[user + 1]):
            coming_item = pairs.indices[min(entry + ROWS_AHEAD, len(pairs.indices) - 1)]
            prefetch_dense_row(scores.vectors, coming_item)
            item = pairs.indices[entry]
            if item >= 0:
                pairs.values[entry] = blended_score(scores, item)
                history, low_pass, similar_users, similar_items = unweighted_parts(scores, item)
                parts[0, entry] = history
                parts[1, entry] = low_pass
                parts[2, entry] = similar_users
                parts[3, entry] = similar_items


@allocating_kernel
def _new_buffers(chunk: _Chunk) -> _Buffers:
    """Allocate the zeroed arrays that hold the score terms of one user of the chunk after another.

    `terms` has a row for each of P3, P1, P2 and the user's own items, padded to a whole number of segments.
    `factors` has each term's multiplier in the blend. `profile_row` is scratch space for P1, and
    `by_item_profile` for P2, with one more cell for the items without a profile.
    """
    segment_count = len(chunk.trend.max_multipliers)
    return _Buffers(
        terms=np.zeros((PERSONAL_TERMS, segment_count * SEGMENT_SIZE), np.float32),
        segment_maxima=np.zeros((PERSONAL_TERMS, segment_count), np.float32),
        factors=np.zeros(PERSONAL_TERMS, np.float32),
        profile_row=np.zeros(chunk.weights.width, np.float32),
        by_item_profile=np.zeros(chunk.filters.side.profile_links.width + 1, np.float32),
    )


@allocating_kernel
def _score_user(chunk: _Chunk, user: int, buffers: _Buffers) -> UserScores:
    """Compute one user's P3, P1, P2 and W, each with its blend factor.

    Users must come in order, since the buffers keep what the previous user has in common with this user.
    The result points into the buffers, and is valid until the next call.

    `user` is a row of `chunk`, which has all that a few hundred users are scored from. A term's *blend
    factor* is its weight, divided by the user's largest value of it if `chunk.is_scaled`. Each term also gets
    its maximum in each segment, by which the search bounds the scores.
    """
    filters = chunk.filters
    terms = buffers.terms
    entries = slice(chunk.weights.indptr[user], chunk.weights.indptr[user + 1])
    items = chunk.weights.indices[entries]
    weights = chunk.weights.values[entries]
    scores = UserScores(
        terms=terms,
        segment_maxima=buffers.segment_maxima,
        factors=buffers.factors,
        query=chunk.queries[user],
        vectors=filters.vectors,
        lengths=filters.lengths,
        head_size=chunk.head_low_pass.shape[1],
        trend=chunk.trend,
    )

    history_maxima = scores.segment_maxima[HISTORY]  # A maximum above zero also marks its segment as in use.
    history_term(items, weights, filters.graph, chunk.head_low_pass[user], terms[HISTORY], history_maxima)
    update_segment_maxima(terms[HISTORY], history_maxima)
    max_history, dot_count = max_history_term(scores)
    scores.factors[HISTORY] = blend_factor(chunk.term_weights[HISTORY], max_history, chunk.is_scaled)
    # The count of dot products after the head sizes the next chunk's head.
    chunk.dot_counts[user] += dot_count

    profile = chunk.profiles[user]
    is_new_profile = user == 0 or profile != chunk.profiles[user - 1]
    if is_new_profile or chunk.neighbourhood.self_weight != 0:  # Otherwise P1 is the previous user's.
        row = terms[USER_FEATURES]
        similar_users_term(
            items, weights, chunk.neighbourhood, profile, is_new_profile, buffers.profile_row, row
        )
        _update_maxima_and_factor(scores, USER_FEATURES, chunk.term_weights, chunk.is_scaled)

    if chunk.needs_similar_items:
        row = terms[ITEM_FEATURES, : chunk.weights.width]
        similar_items_term(items, weights, filters.side, filters.profiles, buffers.by_item_profile, row)
        _update_maxima_and_factor(scores, ITEM_FEATURES, chunk.term_weights, chunk.is_scaled)

    if chunk.term_weights[REPEAT] != 0:
        repeat_term(items, weights, terms[REPEAT])
        _update_maxima_and_factor(scores, REPEAT, chunk.term_weights, chunk.is_scaled)
    return scores


@kernel
def _update_maxima_and_factor(scores: UserScores, term: int, weights: np.ndarray, is_scaled: bool) -> None:
    """Derive the segment maxima and the blend factor of a term whose row has just been filled.

    `term` is the row of P1, P2 or the user's own items. Its *blend factor* is its cell of `weights`, divided
    by the user's largest value of the term if `is_scaled`. The search bounds scores by the maxima.
    """
    scores.segment_maxima[term] = 1  # Any segment may have entries, so none is to be skipped as empty.
    maximum = update_segment_maxima(scores.terms[term], scores.segment_maxima[term])
    scores.factors[term] = blend_factor(weights[term], maximum, is_scaled)
