"""Similar items: those with the nearest codes, among all items or among the nearest clusters of items."""

from collections.abc import Iterator

import numpy as np

from dfm_spark.kernels.hamming import ROUNDING_MARGIN, TILE_SIZE, PackedItems, PackedQueries, scan
from recs_core.numerics.clusters import Clusters, cluster_vectors
from recs_core.numerics.constraints import Constraints, blank_lists
from recs_core.numerics.ranges import chunks

_MEAN_CLUSTER_SIZE = 512
_SEARCHED_ITEMS = 50_000  # A search covers the nearest clusters that hold about so many eligible items.
_MAX_CHUNK_NUMBERS = 1 << 23  # In any array that is made for a chunk of the queried items.


def cluster_codes(items: PackedItems) -> Clusters:
    """Group the items by their codes, so that a search for similar items can visit only the nearest groups.

    No cluster has more than `TILE_SIZE` items, which is the most that the search takes at a time.
    """
    return cluster_vectors(_unpack_codes(items, slice(None)), _MEAN_CLUSTER_SIZE, TILE_SIZE)


def nearest_in_code(
    items: PackedItems, queried: np.ndarray, constraints: Constraints, clusters: Clusters | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Find the permitted items whose codes are nearest to that of each `queried` item.

    Yields chunks of (indices into `queried`, lists of items, their similarities). `scan` goes through the
    items in *tiles*, runs of consecutive items, and skips a tile whose *ceiling*, an upper bound on its
    scores, is too low. Without `clusters` the search is exact. With them, each cluster is a tile, and only
    the nearest are searched.
    """
    if clusters is None:
        scan_order = items.scan_order
        tile_edges = items.tile_edges()
    else:
        scan_order = clusters.members
        tile_edges = clusters.edges
    arranged_items = items.arranged(scan_order)
    eligible_counts = np.add.reduceat(constraints.eligible[scan_order], tile_edges[:-1], dtype=int)
    # `scan` adds a base score of each item to the product of the codes. Here the product alone counts.
    no_base_scores = np.zeros((1, len(scan_order)), np.float32)
    list_length = constraints.length

    # A query has a ceiling for each tile, and `code_similarities` takes a byte for each bit of its list.
    numbers_per_query = max(len(tile_edges), list_length * items.bits // 4)
    for chunk in chunks(len(queried), _MAX_CHUNK_NUMBERS // numbers_per_query):
        chunk_items = queried[chunk]
        if clusters is None:
            is_searched = eligible_counts > 0
        else:
            is_searched = clusters.nearest(
                _unpack_codes(items, chunk_items), eligible_counts, _SEARCHED_ITEMS
            )
        # No item scores above an equal code. A ceiling of −∞ makes the search skip the tile.
        same_code_scores = items.scales[chunk_items, None] * np.float32(items.bits * (1 + ROUNDING_MARGIN))
        ceilings = np.where(is_searched, same_code_scores, -np.inf)

        queries = _as_queries(items, chunk_items, no_base_scores)
        lists = blank_lists(len(chunk_items), list_length)
        scan(queries, arranged_items, tile_edges, ceilings, constraints.view(chunk), lists)
        yield np.arange(chunk.start, chunk.stop), lists, code_similarities(items, chunk_items, lists)


def _as_queries(items: PackedItems, queried: np.ndarray, no_base_scores: np.ndarray) -> PackedQueries:
    """Make a query of each queried item's code, whose score of an item is the product of the two codes.

    The search for a user's items can then find similar items too. The other terms of a user's score are zero:
    all queries read the one row of `no_base_scores`, and there are no scores of item profiles.
    """
    query_count = len(queried)
    return PackedQueries(
        indptr=np.arange(query_count + 1),  # One code for each query.
        words=np.ascontiguousarray(items.words[:, queried].T),
        feature_values=items.scales[queried],  # 0 for an item without a code.
        base_scores=no_base_scores,
        base_score_rows=np.zeros(query_count, np.int64),
        item_profile_scores=np.zeros((query_count, 0), np.float32),
    )


def code_similarities(items: PackedItems, queried: np.ndarray, lists: np.ndarray) -> np.ndarray:
    """Return ⟨b, b′⟩ / bits of each queried item with each item of its list, or 0 if either has no code."""
    words = items.words.T
    differing_bytes = np.ascontiguousarray(words[lists] ^ words[queried, None]).view(np.uint8)
    distances = np.unpackbits(differing_bytes, axis=2).sum(axis=2, dtype=np.uint16)
    similarities = np.float32(1) - 2 * distances.astype(np.float32) / items.bits
    # An item without a code has the scale 0.
    both_have_codes = items.scales[queried, None] * items.scales[lists] != 0
    return np.where(both_have_codes, similarities, np.float32(0))


def _unpack_codes(items: PackedItems, indices: np.ndarray | slice) -> np.ndarray:
    """Return these items' codes as ±1. An item without a code has zeros, equally near every cluster."""
    packed = np.ascontiguousarray(items.words[:, indices].T).view(np.uint8)
    zeros_and_ones = np.unpackbits(packed, axis=1, count=items.bits).view(np.int8)
    has_code = items.scales[indices, None] > 0  # An item without a code has the scale 0.
    return (2 * zeros_and_ones - 1) * has_code
