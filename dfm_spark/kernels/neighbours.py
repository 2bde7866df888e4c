"""The items that are nearest in code: among all, or among the clusters that lie nearest."""

from collections.abc import Iterator

import numpy as np

from dfm_spark.kernels.hamming import MARGIN, TILE, CodedItems, CodedQueries, scan
from recs_core.numerics.clusters import Clusters, clustered
from recs_core.numerics.constraints import Constraints, blank_lists
from recs_core.numerics.ranges import chunks

_CLUSTER, _SEARCHED_ITEMS, _CHUNK_CELLS = 512, 50_000, 1 << 23


def clusters_of(items: CodedItems) -> Clusters:
    return clustered(_signs(items, slice(None)), _CLUSTER, TILE)


def nearest_in_code(
    items: CodedItems, asked: np.ndarray, constraints: Constraints, clusters: Clusters | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield some rows of `asked` at a time, their nearest items, and ⟨b, b′⟩ / bits: 0 without a code."""
    width, length = len(items.scales), constraints.length
    order, edges = clusters[1:] if clusters else (items.by_weight, items.tile_edges())
    laid_out, no_base = items.laid_out(order), np.zeros((1, width), np.float32)
    sizes = np.add.reduceat(constraints.eligible[order], edges[:-1], dtype=int)
    for chunk in chunks(len(asked), _CHUNK_CELLS // max(len(edges), length * items.bits // 4)):
        own, count = asked[chunk], chunk.stop - chunk.start
        words = np.ascontiguousarray(items.words[:, own].T)
        nothing = no_base, np.zeros(count, np.int64), np.zeros((count, 0), np.float32)
        queries = CodedQueries(np.arange(count + 1), words, items.scales[own], *nothing)
        is_searched = clusters.nearest(_signs(items, own), sizes, _SEARCHED_ITEMS) if clusters else sizes > 0
        ceilings = np.where(
            is_searched, items.scales[own, None] * np.float32(items.bits * (1 + MARGIN)), -np.inf
        )
        best = blank_lists(count, length)
        scan(queries, laid_out, edges, ceilings, constraints.view(chunk), best)
        differing = np.ascontiguousarray(items.words.T[best] ^ words[:, None]).view(np.uint8)
        scores = (
            np.float32(1) - 2 * np.float32(np.unpackbits(differing, axis=2).sum(2, np.uint16)) / items.bits
        )
        have_codes = items.scales[own, None] * items.scales[best]
        yield np.arange(chunk.start, chunk.stop), best, np.where(have_codes, scores, np.float32(0))


def _signs(items: CodedItems, some: np.ndarray | slice) -> np.ndarray:
    """Unpack the codes into ±1. An item without one has zeros, and so is equally near to every cluster."""
    packed = np.ascontiguousarray(items.words[:, some].T).view(np.uint8)
    bits = np.unpackbits(packed, axis=1, count=items.bits).view(np.int8)
    return (2 * bits - 1) * (items.scales[some, None] > 0)
