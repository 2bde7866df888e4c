"""FIRE's published similarity of two items: δ3 n(the walk) + δ2 n(Ŝ_items).

The *walk* is the chance to get from one item to the other through a random user. It takes the place of P3,
whose low-pass term links items that share no user, and changes with the random start of V.
"""

import numpy as np

from fire_spark.kernels.blend import blend_factor
from fire_spark.kernels.filters import ItemFilters
from recs_core.config.fire import FireSettings
from recs_core.numerics import sparse
from recs_core.numerics.compiled import allocating_kernel
from recs_core.numerics.constraints import Constraints, blank_lists, offer_item, permits
from recs_core.numerics.heap import key_of, new_heap, sort_heap
from recs_core.numerics.matrix import keep_entries, values_at
from recs_core.numerics.sparse import Csr


def walk_term(items: np.ndarray, pairs: Csr, filters: ItemFilters, settings: FireSettings) -> np.ndarray:
    """Compute δ3 n(D_I^−½ G D_I^½) from `items[r]` to each entry of row r of `pairs`."""
    graph = filters.graph
    indptr, entries = sparse.entries_of(graph.indptr, items)
    rows = sparse.csr(indptr, graph.indices[entries], graph.values[entries], graph.width)
    walks = rows.scaled(sparse.inverse_root(filters.degrees[items]), np.sqrt(filters.degrees))
    own_rows = np.arange(len(items))
    factors = _blend_factors(settings.history_weight, _row_maxima(walks), settings)
    return factors[pairs.rows] * values_at(walks, own_rows, pairs)


def side_term(items: np.ndarray, pairs: Csr, filters: ItemFilters, settings: FireSettings) -> np.ndarray:
    """Compute δ2 n(Ŝ_items) from `items[r]` to each entry of row r of `pairs`."""
    links = _weighted_profile_links(items, filters, settings)
    by_profile = pairs._replace(indices=filters.profiles[pairs.indices])
    return values_at(links, np.arange(len(items)), by_profile)


def best_by_side_term(
    items: np.ndarray, filters: ItemFilters, settings: FireSettings, constraints: Constraints
) -> Csr:
    """Return a row for each of `items`, with the permitted items whose side term is highest, and that term.

    The search is exact in a catalogue of any size, since it visits only the profiles that Ŝ_items links.
    """
    links = _weighted_profile_links(items, filters, settings)
    lists = blank_lists(len(items), constraints.length)
    _fill_lists(links, _members_by_tie_rank(filters.profiles, links.width, constraints), constraints, lists)
    pairs = sparse.prepend_columns(lists, sparse.empty(len(items), len(filters.profiles)))
    pairs = keep_entries(pairs, pairs.indices >= 0)
    return pairs.with_values(side_term(items, pairs, filters, settings))


def _weighted_profile_links(items: np.ndarray, filters: ItemFilters, settings: FireSettings) -> Csr:
    """Return δ2 n(Ŝ_items) as these items × profiles."""
    side = filters.side
    profiles = filters.profiles[items]
    links = side.profile_links.take_or_empty(profiles)
    # An item's link to itself is its profile's, plus the filter's diagonal term.
    to_own_profile = np.bincount(
        links.rows, links.values * (links.indices == profiles[links.rows]), len(items)
    )
    maxima = np.maximum(_row_maxima(links), to_own_profile + side.self_weight)
    factors = _blend_factors(settings.item_side.weight, maxima, settings)
    return links.with_values(links.values * factors[links.rows])


def _row_maxima(matrix: Csr) -> np.ndarray:
    """Return each row's largest value, or zero for a row without entries."""
    maxima = np.zeros(matrix.height, np.float32)
    maxima[matrix.has_entries] = np.maximum.reduceat(matrix.values, matrix.indptr[:-1][matrix.has_entries])
    return maxima


def _blend_factors(weight: float, maxima: np.ndarray, settings: FireSettings) -> np.ndarray:
    """Return what each item's row of a term is multiplied by, given the row's largest value."""
    is_scaled = settings.blend == "scaled"
    factors = [blend_factor(np.float32(weight), maximum, is_scaled) for maximum in maxima.astype(np.float32)]
    return np.array(factors, np.float32)


def _members_by_tie_rank(profiles: np.ndarray, profile_count: int, constraints: Constraints) -> Csr:
    """Return profiles × items, with each profile's eligible items in the order in which they win ties."""
    members = np.flatnonzero(constraints.eligible & (profiles >= 0))
    members = members[np.argsort(constraints.tie_rank[members])]
    by_profile, _ = sparse.group_by_row(profiles[members], members, (profile_count, len(profiles)))
    return by_profile


@allocating_kernel
def _fill_lists(links: Csr, members: Csr, constraints: Constraints, lists: np.ndarray) -> None:
    """Fill each list with the permitted members of the profiles that score highest in its row of `links`."""
    for row, best in enumerate(lists):
        keys = new_heap(len(best))
        for link in range(links.indptr[row], links.indptr[row + 1]):
            profile = links.indices[link]
            score = links.values[link]
            if score <= 0:
                continue
            for entry in range(members.indptr[profile], members.indptr[profile + 1]):
                item = members.indices[entry]
                # A profile's members all have one score, so after one that loses, the later ones lose too.
                if key_of(score, constraints.tie_rank[item]) <= keys[0]:
                    break
                if permits(constraints, row, item):
                    offer_item(keys, best, score, item, constraints)
        sort_heap(keys, best)
