"""The fitted filters, in the form that scoring reads."""

from typing import NamedTuple

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.compiled import kernel
from recs_core.numerics.sparse import Csr


class SideFilter(NamedTuple):
    """Ŝ between users, or between items, stored by profile.

    Ŝ[i, j] = profile_links[profile of i, profile of j], plus `self_weight` if i = j.
    """

    self_weight: float
    profile_links: Csr  # profiles × profiles


class ItemFilters(NamedTuple):
    """All that scoring needs of the items. Items are numbered in the order of falling `lengths`."""

    graph: Csr  # G, items × items
    vectors: np.ndarray  # D_I^½ V, items × rank. An item's row is its low-pass vector v.
    lengths: np.ndarray  # |v| of each item.
    degrees: np.ndarray  # D_I
    side: SideFilter  # Ŝ_items
    profiles: np.ndarray  # Each item's profile, or −1.
    # The rest is for reasons. An entry of G or of Ŝ, times the scales of its row and its column, is a cosine.
    graph_scales: np.ndarray  # By item.
    side_scales: np.ndarray  # By profile, with a last scale of zero for profile −1.
    strongest_links: np.ndarray  # Each item's largest cosine in G with another item.

    @staticmethod
    def of(
        graph: Csr, vectors: np.ndarray, degrees: np.ndarray, side: SideFilter, profiles: np.ndarray
    ) -> "ItemFilters":
        """Build the item filters from what a saved model stores, and derive what the search and reasons need.

        `graph` is G, `vectors` has the items' low-pass vectors, and `side` is Ŝ_items. The vectors' lengths
        bound the low-pass term. The *scales* turn an entry of G or Ŝ into a cosine, which is the strength of
        a reason, and `strongest_links` has each item's largest such cosine in G.
        """
        graph_scales = _cosine_scales(graph)
        strongest_links = np.zeros(graph.height)
        _fill_strongest_links(graph, graph_scales, strongest_links)
        return ItemFilters(
            graph=graph,
            vectors=vectors,
            lengths=row_lengths(vectors),
            degrees=degrees,
            side=side,
            profiles=profiles,
            graph_scales=graph_scales,
            # An item without features has profile −1, and so reads the appended zero.
            side_scales=np.append(_cosine_scales(side.profile_links), 0),
            strongest_links=strongest_links,
        )


class Neighbourhood(NamedTuple):
    """What a block of users needs to compute P1 = Ŝ_users W, without the other blocks' rows of W.

    A user's P1 is their profile's row of `profile_links · profile_sums`, plus `self_weight` times their own
    W.
    """

    self_weight: float
    profile_links: Csr  # profiles × profiles. Only the rows of the block's own profiles are filled.
    profile_sums: Csr  # profiles × items: W summed over all users of each profile that those rows link to.

    @staticmethod
    def without_links(self_weight: float, item_count: int) -> "Neighbourhood":
        """Return the inputs of P1 when no profiles are similar, so that P1 is `self_weight` times W."""
        return Neighbourhood(float(self_weight), sparse.empty(0, 0), sparse.empty(0, item_count))


def sum_by_profile(matrix: Csr, row_profiles: np.ndarray, profile_count: int) -> Csr:
    """Add up the rows that have the same profile, into a row per profile. Rows of profile −1 are left out."""
    membership = sparse.one_hot(row_profiles, profile_count)
    return sparse.from_scipy(membership.scipy().T @ matrix.scipy())


def row_lengths(vectors: np.ndarray) -> np.ndarray:
    """Return the Euclidean length of each row."""
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))


def _cosine_scales(graph: Csr) -> np.ndarray:
    """Return a scale for each row, such that graph[i, j] · scale[i] · scale[j] is the cosine of i and j.

    The exact scale is 1 / √graph[i, i], but a row that was cut may lack its diagonal entry. The row's largest
    entry, which is usually the diagonal's, is used instead.

    `graph` is G or the links of Ŝ_items. The cosine is the strength that a list shows with a reason.
    """
    row_maxima = np.zeros(graph.height)
    row_starts = graph.indptr[:-1]
    row_maxima[graph.has_entries] = np.maximum.reduceat(graph.values, row_starts[graph.has_entries])
    return sparse.inverse_root(row_maxima.clip(0))


@kernel
def _fill_strongest_links(graph: Csr, scales: np.ndarray, strongest_links: np.ndarray) -> None:
    """Set each item's cell of `strongest_links`, which starts at zero, to its largest cosine with another.

    An entry of `graph`, which is G, times both items' `scales` is a cosine. The search for a list's reasons
    skips the row of G of an item whose strongest link is too weak to be shown.
    """
    for item in range(len(strongest_links)):
        for entry in range(graph.indptr[item], graph.indptr[item + 1]):
            neighbour = graph.indices[entry]
            cosine = graph.values[entry] * scales[item] * scales[neighbour]
            if neighbour != item:
                strongest_links[item] = max(strongest_links[item], abs(cosine))
