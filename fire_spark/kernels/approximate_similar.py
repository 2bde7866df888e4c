"""Similar items in a large catalogue, in a time per item that hardly grows with the catalogue.

An item's similarities are the scores δ3 n(P3) + δ2 n(P2) of a user who has only that item. They are computed
only for *candidates* that can be expected to win: the item's neighbours in G, the members of the profiles
like its own, and the *head*. The head is the same for all items. It has the items with the longest vectors,
which the low-pass term favours, and those that win ties.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fire_spark.kernels.blend import blend_factor
from fire_spark.kernels.filters import ItemFilters
from fire_spark.kernels.search import query_length
from recs_core.config.fire import FireSettings
from recs_core.numerics import sparse
from recs_core.numerics.compiled import allocating_kernel, kernel
from recs_core.numerics.constraints import Constraints, blank_lists, offer_item, offer_items, permits
from recs_core.numerics.heap import new_heap, sort_heap, threshold_of
from recs_core.numerics.ranges import chunks
from recs_core.numerics.sparse import Csr
from recs_core.numerics.vectors import dot

_LONGEST_ELIGIBLE_ITEMS = 2048  # These three make up the head.
_LONGEST_ITEMS = 128
_TIE_WINNERS = 128
_MEMBER_CANDIDATES = 2048  # No more profiles are opened once their members have given this many candidates.
_MAX_MEMBERS_PER_PROFILE = 256
_ITEMS_AT_ONCE = 512


class _Search(NamedTuple):
    """What the searches for all items share."""

    filters: ItemFilters
    head: np.ndarray  # Item indices.
    members: Csr  # profiles × items: the eligible items of each profile, longest vector first.
    history_weight: np.float32  # δ3
    side_weight: np.float32  # δ2
    is_scaled: bool
    # Scratch space, which describes the item being searched for.
    positions: np.ndarray  # Each item's position among the candidates, or −1.
    side_by_profile: np.ndarray  # P2 of profile p is in cell p + 1. Cell 0 stays zero, for profile −1.


class _Candidates(NamedTuple):
    """Scratch space for one item's candidates, by position. The head comes first."""

    items: np.ndarray
    history: np.ndarray  # P3. After the head, it lacks the low-pass term ⟨q, v⟩.
    scores: np.ndarray


def approximate_similar_items(
    items: np.ndarray, filters: ItemFilters, settings: FireSettings, constraints: Constraints
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield, for some of `items` at a time: their rows in `items`, their lists, and the lists' scores.

    An item's list is that of a user who has only that item, scored by P3 and P2. Only likely candidates are
    scored: the item's neighbours in G, the items of similar profiles, and a *head* that all items share,
    which is mostly the items with the longest low-pass vectors.
    """
    search = _prepare_search(filters, settings, constraints)
    head_vectors = filters.vectors[search.head].T
    length = constraints.length
    for rows in chunks(len(items), _ITEMS_AT_ONCE):
        chunk_items = items[rows].astype(np.int32)
        # The query of a user with one item is α v / D_I of that item.
        query_scales = settings.low_pass * sparse.inverse(filters.degrees[chunk_items])
        queries = filters.vectors[chunk_items] * query_scales.astype(np.float32)[:, None]
        lists = blank_lists(len(chunk_items), length)
        scores = np.zeros(lists.shape, np.float32)
        _fill_lists(
            search, chunk_items, queries, queries @ head_vectors, constraints.view(rows), lists, scores
        )
        yield np.arange(rows.start, rows.stop), lists, scores


def _prepare_search(filters: ItemFilters, settings: FireSettings, constraints: Constraints) -> _Search:
    """Gather what the approximate searches for all items' similar items share, and their scratch space.

    The `head` is the items that are candidates for every list, and `members` has each profile's eligible
    items. `positions` has each item's position among the current candidates, or −1. `side_by_profile` will
    hold the P2 of profile p in cell p + 1, so that cell 0 stays zero for items without a profile.
    """
    head = _head_items(constraints)
    positions = np.full(len(filters.lengths), -1, np.int32)
    positions[head] = np.arange(len(head))
    profile_count = filters.side.profile_links.height
    profiles_of_eligible = np.where(constraints.eligible, filters.profiles, -1)
    return _Search(
        filters=filters,
        head=head,
        members=sparse.one_hot(profiles_of_eligible, profile_count).transposed(),
        history_weight=np.float32(settings.history_weight),
        side_weight=np.float32(settings.item_side.weight),
        is_scaled=settings.blend == "scaled",
        positions=positions,
        side_by_profile=np.zeros(profile_count + 1, np.float32),
    )


def _head_items(constraints: Constraints) -> np.ndarray:
    """Return the sorted items that are candidates for every item's list of similar items.

    They are the items with the longest low-pass vectors, which that term favours and which have the smallest
    indices, and the items with the best tie ranks, which fill a list where scores are equal.
    """
    eligible = np.flatnonzero(constraints.eligible)
    tie_winners = eligible[np.argsort(constraints.tie_rank[eligible])[:_TIE_WINNERS]]
    # An item that is not eligible can still have the largest P3, by which the others are scaled.
    longest = np.arange(_LONGEST_ITEMS)
    head = np.unique(np.concatenate([longest, eligible[:_LONGEST_ELIGIBLE_ITEMS], tie_winners]))
    return head.astype(np.int32)


@allocating_kernel
def _fill_lists(
    search: _Search,
    items: np.ndarray,
    queries: np.ndarray,
    head_low_pass: np.ndarray,
    constraints: Constraints,
    lists: np.ndarray,
    list_scores: np.ndarray,
) -> None:
    """Fill a row of `lists` and of `list_scores` with the items most similar to each of `items`.

    The score is the weighted P3 and P2 of a user who has only that item. The candidates are the *head*, which
    all items share, the item's neighbours in G, and the items of similar profiles.

    `queries` has each such user's query q, whose dot product ⟨q, v⟩ with a candidate's vector is the low-pass
    term. `head_low_pass`, items × head, has that term for the head. `search.positions` has each item's
    position among the candidates, and `side_by_profile` has the P2 of profile p in cell p + 1.
    """
    head_size = len(search.head)
    side_by_profile = search.side_by_profile
    candidates = _new_candidates(search, items)
    head_cells = search.filters.profiles[search.head] + 1  # Where `side_by_profile` has the head's P2.
    for row, item in enumerate(items):
        # Gather the candidates, with their P3 and P2.
        count = _add_graph_neighbours(search, item, head_low_pass[row], candidates)
        similar_profiles, similarities = _similar_profiles(search.filters, item)
        side_by_profile[similar_profiles + 1] = similarities
        count = _add_members(search, similar_profiles[np.argsort(-similarities)], candidates, count)

        # Find the factors that turn P3 and P2 into δ3 n(P3) and δ2 n(P2).
        side_of_itself = side_by_profile[search.filters.profiles[item] + 1] + search.filters.side.self_weight
        max_side = max(side_of_itself, similarities.max() if len(similarities) > 0 else 0)
        side_factor = blend_factor(search.side_weight, np.float32(max_side), search.is_scaled)
        max_history = _max_history_term(search, queries[row], candidates, count)
        history_factor = blend_factor(search.history_weight, max_history, search.is_scaled)

        # Score the whole head, and then those of the other candidates that could still enter the list.
        for position in range(head_size):
            weighted_history = history_factor * candidates.history[position]
            weighted_side = side_factor * side_by_profile[np.uint32(head_cells[position])]
            candidates.scores[position] = weighted_history + weighted_side
        best = lists[row]
        heap = new_heap(len(best))
        offer_items(heap, best, candidates.scores[:head_size], search.head, constraints, row)
        # This offers the other candidates to the same heap, and records their scores in `candidates`.
        _enter_after_head(
            search, queries[row], candidates, count, history_factor, side_factor, constraints, row, heap, best
        )
        listed_count = sort_heap(heap, best)
        for rank in range(listed_count):
            list_scores[row, rank] = candidates.scores[search.positions[best[rank]]]

        # Clear the scratch space for the next item.
        for position in range(head_size, count):
            search.positions[candidates.items[position]] = -1
        side_by_profile[similar_profiles + 1] = 0


@allocating_kernel
def _new_candidates(search: _Search, items: np.ndarray) -> _Candidates:
    """Allocate room for the candidates of any one of `items`, and put the head in.

    The candidates for an item's similar items are the *head*, which all items share, the item itself, its
    neighbours in G, and *members*: the items of similar profiles. `history` will hold each candidate's P3.
    """
    graph = search.filters.graph
    max_neighbours = (graph.indptr[items + 1] - graph.indptr[items]).max()
    # Profiles are added until there are enough members, so the last one may overshoot by its own limit.
    max_members = _MEMBER_CANDIDATES + _MAX_MEMBERS_PER_PROFILE
    capacity = len(search.head) + 1 + max_neighbours + max_members  # The 1 is for the item itself.
    candidates = _Candidates(
        items=np.empty(capacity, np.int32),
        history=np.empty(capacity, np.float32),
        scores=np.empty(capacity, np.float32),
    )
    candidates.items[: len(search.head)] = search.head
    return candidates


@allocating_kernel
def _similar_profiles(filters: ItemFilters, item: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the profiles that Ŝ_items links to the item's profile, and the weights of those links."""
    links = filters.side.profile_links
    profile = filters.profiles[item]
    entries = slice(links.indptr[profile], links.indptr[profile + 1]) if profile >= 0 else slice(0, 0)
    return links.indices[entries], links.values[entries]


@kernel
def _add_graph_neighbours(
    search: _Search, item: int, head_low_pass: np.ndarray, candidates: _Candidates
) -> int:
    """Start the candidates for an item's similar items, with their P3, and return their number.

    The *head*, which all items share, is in place, and gets its low-pass term from `head_low_pass`. The
    item's neighbours in G are appended, and their entries of G are added to `candidates.history`, which is
    P3. The item itself is a candidate since it may have the largest P3, by which the others are scaled.
    """
    graph = search.filters.graph
    head_size = len(search.head)
    for position in range(head_size):
        candidates.history[position] = head_low_pass[position]
    count = _add_candidate(item, np.float32(0), search.positions, candidates, head_size)
    for entry in range(graph.indptr[item], graph.indptr[item + 1]):
        count = _add_candidate(graph.indices[entry], graph.values[entry], search.positions, candidates, count)
    return count


@kernel
def _add_members(search: _Search, profiles: np.ndarray, candidates: _Candidates, count: int) -> int:
    """Add the first items of one profile after another to the `count` candidates. Returns the new count.

    `profiles` are those like the profile of the item whose similar items are sought, the most similar first.
    `search.members` has each profile's eligible items, longest low-pass vector first. They get no P3 from G.
    """
    members = search.members
    enough = count + _MEMBER_CANDIDATES
    for profile in profiles:
        start = members.indptr[profile]
        stop = min(members.indptr[profile + 1], start + _MAX_MEMBERS_PER_PROFILE)
        for entry in range(start, stop):
            count = _add_candidate(members.indices[entry], np.float32(0), search.positions, candidates, count)
        if count >= enough:
            break
    return count


@kernel
def _add_candidate(
    item: int, history: np.float32, positions: np.ndarray, candidates: _Candidates, count: int
) -> int:
    """Append an item to the `count` candidates unless it is among them, and add `history` to its P3.

    Returns the new count.

    The candidates are those for one item's similar items. `positions` has each item's position among them, or
    −1, and is kept up to date.
    """
    if positions[item] < 0:
        positions[item] = count
        candidates.items[count] = item
        candidates.history[count] = 0
        count += 1
    candidates.history[positions[item]] += history
    return count


@kernel
def _max_history_term(search: _Search, query: np.ndarray, candidates: _Candidates, count: int) -> np.float32:
    """Return the largest P3 of the `count` candidates for an item's similar items, by which P3 is scaled.

    The first candidates, the *head*, have their whole P3. The others lack the low-pass term ⟨q, v⟩ of the
    `query` and their vector, which is computed only where its bound |q| |v| could matter.
    """
    filters = search.filters
    history = candidates.history
    length = query_length(query)
    largest = np.float32(0)
    for position in range(len(search.head)):
        largest = max(largest, history[position])
    for position in range(len(search.head), count):
        item = candidates.items[position]
        if history[position] + length * filters.lengths[item] > largest:
            largest = max(largest, history[position] + dot(query, filters.vectors[item]))
    return largest


@kernel
def _enter_after_head(
    search: _Search,
    query: np.ndarray,
    candidates: _Candidates,
    count: int,
    history_factor: np.float32,
    side_factor: np.float32,
    constraints: Constraints,
    row: int,
    heap: np.ndarray,
    best: np.ndarray,
) -> None:
    """Score the remaining candidates for one item's similar items, and offer them to the list `best`.

    The first of the `count` candidates, the *head*, are in already. The list's keys are in `heap`, and `row`
    is its row of the constraints. A score is `history_factor` · P3 + `side_factor` · P2, and is also written
    to `candidates.scores`. The stored P3 lacks the low-pass term ⟨q, v⟩ of the `query` and the candidate's
    vector, which is computed only if its bound |q| |v| would let the candidate enter.
    """
    filters = search.filters
    length = query_length(query)
    min_score = threshold_of(heap)
    for position in range(len(search.head), count):
        item = candidates.items[position]
        weighted_history = history_factor * candidates.history[position]
        # The P2 of profile p is in cell p + 1, and cell 0 is zero for items without a profile.
        weighted_side = side_factor * search.side_by_profile[filters.profiles[item] + 1]
        without_low_pass = weighted_history + weighted_side
        if without_low_pass + history_factor * length * filters.lengths[item] >= min_score:
            score = without_low_pass + history_factor * dot(query, filters.vectors[item])
            candidates.scores[position] = score
            if score >= min_score and permits(constraints, row, item):
                offer_item(heap, best, score, item, constraints)
                min_score = threshold_of(heap)
