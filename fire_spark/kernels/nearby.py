"""An item's similar items, from those that can be expected to win, in time that the catalogue hardly affects.

The candidates are its neighbours in G, the members of its profile's neighbours, and the *head*: the items
with the longest vectors, which the low-pass term favours, and those that win ties.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fire_spark.kernels.search import reach_of, share_of
from fire_spark.kernels.signals import ItemFilters
from recs_core.config.fire import FireSettings
from recs_core.numerics import sparse
from recs_core.numerics.compiled import allocating_kernel, kernel
from recs_core.numerics.constraints import Constraints, blank_lists, enter, enter_all, permits
from recs_core.numerics.heap import bar_of, drain, new_heap
from recs_core.numerics.ranges import chunks
from recs_core.numerics.sparse import Csr
from recs_core.numerics.vectors import dot

_HEAD, _LONGEST, _TIE_WINNERS, _ITEMS_AT_ONCE = 2048, 128, 128, 512
_MEMBERS, _MEMBERS_A_PROFILE = 2048, 256  # Candidates by their features.


class _Search(NamedTuple):
    """What all items' searches share."""

    filters: ItemFilters
    head: np.ndarray
    places: np.ndarray  # Where each item stands among the candidates of the moment, or −1.
    members: Csr  # The eligible items of each profile, longest first.
    by_profile: np.ndarray  # The row of Ŝ of the moment, with a first cell for no profile.
    history_weight: np.float32
    side_weight: np.float32
    is_scaled: bool


def similar_items(
    items: np.ndarray, filters: ItemFilters, fire: FireSettings, constraints: Constraints
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield some rows at a time, with their lists and scores."""
    eligible, profiles = np.flatnonzero(constraints.eligible), filters.side.between.height
    tie_winners = eligible[np.argsort(constraints.tie_rank[eligible])[:_TIE_WINNERS]]
    # An item that is not eligible can still be a row's peak.
    head = np.unique(np.concatenate([np.arange(_LONGEST), eligible[:_HEAD], tie_winners]))
    head, places = head.astype(np.int32), np.full(len(filters.lengths), -1, np.int32)
    places[head] = np.arange(len(head))
    members = sparse.one_hot(np.where(constraints.eligible, filters.profiles, -1), profiles).transposed()
    weights = np.float32(fire.history_weight), np.float32(fire.item_side.weight), fire.blend == "scaled"
    search = _Search(filters, head, places, members, np.zeros(profiles + 1, np.float32), *weights)
    head_vectors, length = filters.vectors[head].T, constraints.length
    for rows in chunks(len(items), _ITEMS_AT_ONCE):
        own = items[rows].astype(np.int32)
        lowering = (fire.low_pass * sparse.inverse_root(filters.degrees[own]) ** 2).astype(np.float32)
        queries, best = filters.vectors[own] * lowering[:, None], blank_lists(len(own), length)
        scores = np.zeros(best.shape, np.float32)
        _fill_lists(search, own, queries, queries @ head_vectors, constraints.view(rows), best, scores)
        yield np.arange(rows.start, rows.stop), best, scores


@allocating_kernel
def _fill_lists(
    search: _Search,
    items: np.ndarray,
    queries: np.ndarray,
    low_pass: np.ndarray,
    constraints: Constraints,
    best: np.ndarray,
    best_scores: np.ndarray,
) -> None:
    filters, head, places, by_profile = search.filters, search.head, search.places, search.by_profile
    graph, between = filters.graph, filters.side.between
    most = len(head) + (graph.indptr[items + 1] - graph.indptr[items]).max() + 2 * _MEMBERS + 1
    candidates, history, scores = (
        np.empty(most, np.int32),
        np.empty(most, np.float32),
        np.empty(most, np.float32),
    )
    candidates[: len(head)] = head
    head_profiles = filters.profiles[head] + 1
    for row, item in enumerate(items):
        for place in range(len(head)):
            history[place] = low_pass[row, place]
        count = _add(item, np.float32(0), len(head), places, candidates, history)
        for entry in range(graph.indptr[item], graph.indptr[item + 1]):
            count = _add(graph.indices[entry], graph.values[entry], count, places, candidates, history)

        profile = filters.profiles[item]
        near = slice(between.indptr[profile], between.indptr[profile + 1]) if profile >= 0 else slice(0, 0)
        neighbours, likeness = between.indices[near], between.values[near]
        by_profile[neighbours + 1] = likeness
        count = _add_members(search, neighbours[np.argsort(-likeness)], count, candidates, history)
        side_peak = max(
            by_profile[profile + 1] + filters.side.identity, likeness.max() if len(likeness) else 0
        )
        side_share = share_of(search.side_weight, np.float32(side_peak), search.is_scaled)
        peak = _history_peak(search, queries[row], candidates[:count], history)
        share = share_of(search.history_weight, peak, search.is_scaled)

        for place in range(len(head)):
            scores[place] = share * history[place] + side_share * by_profile[np.uint32(head_profiles[place])]
        keys = new_heap(best.shape[1])
        enter_all(keys, best[row], scores[: len(head)], head, constraints, row)
        shares, others = (share, side_share), candidates[:count]
        _enter_others(
            search, queries[row], others, history, shares, constraints, row, keys, best[row], scores
        )
        for place in range(drain(keys, best[row])):
            best_scores[row, place] = scores[places[best[row, place]]]
        for place in range(len(head), count):
            places[candidates[place]] = -1
        by_profile[neighbours + 1] = 0


@kernel
def _add(
    item: int, value: np.float32, count: int, places: np.ndarray, candidates: np.ndarray, history: np.ndarray
) -> int:
    """Add to an item's P3, and make it a candidate if it is none. Returns their number."""
    if places[item] < 0:
        places[item], candidates[count], history[count] = count, item, 0
        count += 1
    history[places[item]] += value
    return count


@kernel
def _add_members(
    search: _Search, profiles: np.ndarray, count: int, candidates: np.ndarray, history: np.ndarray
) -> int:
    members, enough = search.members, count + _MEMBERS
    for profile in profiles:
        start = members.indptr[profile]
        for entry in range(start, min(members.indptr[profile + 1], start + _MEMBERS_A_PROFILE)):
            count = _add(members.indices[entry], np.float32(0), count, search.places, candidates, history)
        if count >= enough:
            break
    return count


@kernel
def _history_peak(
    search: _Search, query: np.ndarray, candidates: np.ndarray, history: np.ndarray
) -> np.float32:
    """Find the largest entry of P3. Past the head, `history` lacks the low-pass term."""
    filters, peak, reach = search.filters, np.float32(0), reach_of(query)
    for place in range(len(search.head)):
        peak = max(peak, history[place])
    for place in range(len(search.head), len(candidates)):
        if history[place] + reach * filters.lengths[candidates[place]] > peak:
            peak = max(peak, history[place] + dot(query, filters.vectors[candidates[place]]))
    return peak


@kernel
def _enter_others(
    search: _Search,
    query: np.ndarray,
    candidates: np.ndarray,
    history: np.ndarray,
    shares: tuple[np.float32, np.float32],
    constraints: Constraints,
    row: int,
    keys: np.ndarray,
    best: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Offer the list the candidates past the head. Each gets its ⟨q, v⟩ only if it might enter."""
    filters, reach, bar = search.filters, reach_of(query), bar_of(keys)
    for place in range(len(search.head), len(candidates)):
        item = candidates[place]
        score = shares[0] * history[place] + shares[1] * search.by_profile[filters.profiles[item] + 1]
        if score + shares[0] * reach * filters.lengths[item] >= bar:
            scores[place] = score + shares[0] * dot(query, filters.vectors[item])
            if scores[place] >= bar and permits(constraints, row, item):
                enter(keys, best, scores[place], item, constraints)
                bar = bar_of(keys)
