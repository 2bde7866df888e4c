"""Clusters of like vectors, so that a search for neighbours can pass most of a large catalogue by."""

from typing import NamedTuple

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.ranges import chunks

_SAMPLE_A_CLUSTER, _ROUNDS, _CELLS = 48, 6, 1 << 23


class Clusters(NamedTuple):
    """Cluster c holds `members[edges[c]:edges[c + 1]]`."""

    centres: np.ndarray
    members: np.ndarray  # int32
    edges: np.ndarray

    def nearest(self, vectors: np.ndarray, sizes: np.ndarray, enough: int) -> np.ndarray:
        """Mark each vector's nearest clusters: on average as many as have `enough` by their `sizes`."""
        count = int(np.clip(np.ceil(enough * len(sizes) / max(sizes.sum(), 1)), 1, len(sizes)))
        likeness = np.where(sizes > 0, vectors @ self.centres.T, np.float32(-np.inf))
        return likeness >= np.partition(likeness, -count, axis=1)[:, -count, None]


def clustered(vectors: np.ndarray, size: int, largest: int) -> Clusters:
    """Group the vectors by their direction, by k-means on a sample. A cluster past `largest` is cut up."""
    count = max(len(vectors) // size, 1)
    chosen = np.random.default_rng(0).permutation(len(vectors))[: count * _SAMPLE_A_CLUSTER]
    sample = _unit(vectors[chosen].astype(np.float32))
    centres = sample[:count]
    for _ in range(_ROUNDS):
        centres = _unit(sparse.one_hot(_homes(sample, centres), count).scipy().T @ sample)
    homes = _homes(vectors, centres)
    starts = sparse.offsets(np.bincount(homes, minlength=count))
    pieces = [np.arange(starts[home], starts[home + 1], largest) for home in range(count)]
    return Clusters(
        np.repeat(centres, list(map(len, pieces)), axis=0),
        np.argsort(homes, kind="stable").astype(np.int32),
        np.concatenate([*pieces, [len(vectors)]]),
    )


def _homes(vectors: np.ndarray, centres: np.ndarray) -> np.ndarray:
    pieces = chunks(len(vectors), _CELLS // len(centres))
    return np.concatenate([(vectors[rows] @ centres.T).argmax(axis=1) for rows in pieces])


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.float32(1e-30))
