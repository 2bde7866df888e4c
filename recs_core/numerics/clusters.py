"""Clusters of similar vectors, so that a search for neighbours can skip most of a large catalogue."""

from typing import NamedTuple

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.ranges import chunks

_SAMPLED_VECTORS_PER_CLUSTER = 48
_K_MEANS_ROUNDS = 6
_SIMILARITIES_AT_ONCE = 1 << 23


class Clusters(NamedTuple):
    """A partition of some vectors. Cluster c holds the vectors `members[edges[c]:edges[c + 1]]`."""

    centres: np.ndarray  # clusters × dimensions, with rows of unit length.
    members: np.ndarray  # int32
    edges: np.ndarray

    def nearest(self, vectors: np.ndarray, sizes: np.ndarray, enough: int) -> np.ndarray:
        """Return a mask of vectors × clusters, which marks the clusters that are nearest to each vector.

        `sizes` counts the members of each cluster that the search may return. A vector gets as many clusters
        as hold `enough` such members on average, and a cluster with none counts as the farthest.

        An approximate search for a vector's neighbours reads only the marked clusters.
        """
        clusters_needed = np.ceil(enough * len(sizes) / max(sizes.sum(), 1))
        count = int(np.clip(clusters_needed, 1, len(sizes)))
        similarities = np.where(sizes > 0, vectors @ self.centres.T, np.float32(-np.inf))
        # Each vector's `count`-th highest similarity, as a column.
        thresholds = np.partition(similarities, -count, axis=1)[:, -count, None]
        return similarities >= thresholds


def cluster_vectors(vectors: np.ndarray, size: int, largest: int) -> Clusters:
    """Group the rows of `vectors` by their direction, into clusters of about `size` members.

    A cluster with more than `largest` members is split into pieces, which all keep its centre.

    An approximate search for neighbours can then skip the clusters whose centres are far away. In the result,
    piece p holds the rows `members[edges[p]:edges[p + 1]]`.
    """
    cluster_count = max(len(vectors) // size, 1)
    centres = _k_means_centres(vectors, cluster_count)
    assignments = _nearest_centres(vectors, centres)
    edges = sparse.offsets(np.bincount(assignments, minlength=cluster_count))
    piece_starts = [
        np.arange(edges[cluster], edges[cluster + 1], largest) for cluster in range(cluster_count)
    ]
    piece_counts = [len(starts) for starts in piece_starts]
    return Clusters(
        centres=np.repeat(centres, piece_counts, axis=0),
        members=np.argsort(assignments, kind="stable").astype(np.int32),
        edges=np.concatenate([*piece_starts, [len(vectors)]]),
    )


def _k_means_centres(vectors: np.ndarray, cluster_count: int) -> np.ndarray:
    """Return centres of unit length, from spherical k-means on a sample of the vectors."""
    shuffled_rows = np.random.default_rng(0).permutation(len(vectors))
    sampled_rows = shuffled_rows[: cluster_count * _SAMPLED_VECTORS_PER_CLUSTER]
    sample = _unit_rows(vectors[sampled_rows].astype(np.float32))
    centres = sample[:cluster_count]
    for _ in range(_K_MEANS_ROUNDS):
        membership = sparse.one_hot(_nearest_centres(sample, centres), cluster_count)
        # A cluster's next centre is the direction of the sum of its members.
        centres = _unit_rows(membership.scipy().T @ sample)
    return centres


def _nearest_centres(vectors: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return, for each vector, the index of the centre with which its dot product is largest."""
    row_ranges = chunks(len(vectors), _SIMILARITIES_AT_ONCE // len(centres))
    return np.concatenate([(vectors[rows] @ centres.T).argmax(axis=1) for rows in row_ranges])


def _unit_rows(vectors: np.ndarray) -> np.ndarray:
    """Scale each row to length 1. A row of zeros stays zero."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.maximum(lengths, np.float32(1e-30))
