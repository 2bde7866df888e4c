"""The side filters Ŝ, between profiles. With each profile's member count this is exact for its members."""

from typing import NamedTuple

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.clusters import Clusters, clustered
from recs_core.numerics.products import cut_product
from recs_core.numerics.profiles import Profiles
from recs_core.numerics.sparse import Csr

_THRESHOLD_SLACK = 1e-6
_GRAIN = 2**-18  # Cosines that differ only by float32 rounding must tie.
_EXACT_PROFILES, _SHORTEST_EMBEDDING, _LEAST_DENSE_SHARE = 50_000, 16, 0.4
_CLUSTER, _NEAR_ONE, _NEAR_A_CLUSTER = 256, 4000, 12_000  # Profiles.


class Vectors(NamedTuple):
    """The profiles' feature vectors, as a sparse part and a dense part."""

    tokens: Csr
    by_token: Csr
    dense: np.ndarray
    inverse_lengths: np.ndarray

    def take(self, rows: np.ndarray) -> "Vectors":
        tokens = self.tokens.take(rows)
        return Vectors(tokens, tokens.transposed(), self.dense[rows], self.inverse_lengths[rows])


class Known(NamedTuple):
    """The cosines that an earlier run found between profiles that still exist."""

    edges: Csr
    is_fresh: np.ndarray  # The profiles that it did not have.


class SideFilter(NamedTuple):
    """Ŝ[i, j] = identity · [i = j] + between[profile of i, profile of j]."""

    identity: float
    between: Csr


def vectors_of(profiles: Profiles) -> Vectors:
    tokens, dense = profiles.joined()
    squares = np.bincount(tokens.rows, tokens.values.astype(float) ** 2, tokens.height)
    squares = squares + np.einsum("ij,ij->i", dense, dense, dtype=float)
    return Vectors(tokens, tokens.transposed(), dense, sparse.inverse_root(squares))


def cosines(
    vectors: Vectors, rows: slice, threshold: float, neighbours: int, known: Known | None = None
) -> Csr:
    """Compute these rows of S: each profile's most similar profiles, itself included."""
    own = np.arange(rows.start, rows.stop)
    if known is None:
        return _nearest(vectors.take(own), vectors, own, threshold, neighbours)
    is_fresh, fresh = known.is_fresh[own], np.flatnonzero(known.is_fresh)
    new, old = own[is_fresh], own[~is_fresh]
    of_old = known.edges.take(old)
    if len(fresh):
        added = _nearest(vectors.take(old), vectors.take(fresh), None, threshold, neighbours)
        added = sparse.csr(added.indptr, fresh[added.indices], added.values, of_old.width)
        both, each = sparse.from_scipy(of_old.scipy() + added.scipy()), np.arange(len(old))
        of_old = cut_product(sparse.one_hot(each, len(old)), both, neighbours, favoured=old)
    of_new = _nearest(vectors.take(new), vectors, new, threshold, neighbours)
    return sparse.stack([of_old, of_new]).take(np.argsort(np.concatenate([old, new])))


def clusters_of(vectors: Vectors, neighbours: int) -> Clusters | None:
    """Cluster many profiles by their embeddings, if those make up enough of the cosines."""
    count, width = vectors.dense.shape
    if count <= _EXACT_PROFILES or width < _SHORTEST_EMBEDDING or not 0 < 4 * neighbours <= _NEAR_ONE:
        return None
    shares = np.einsum("ij,ij->i", vectors.dense, vectors.dense) * vectors.inverse_lengths**2
    is_dense = np.mean(shares >= _LEAST_DENSE_SHARE) > 0.95
    return clustered(vectors.dense, _CLUSTER, 4 * _CLUSTER) if is_dense else None


def cosines_nearby(
    vectors: Vectors, clusters: Clusters, some: slice, threshold: float, neighbours: int
) -> Csr:
    """Compute the rows of S of some clusters' members, among the clusters that most of them are near to."""
    sizes, parts = np.diff(clusters.edges), []
    for cluster in range(some.start, some.stop):
        own = clusters.members[clusters.edges[cluster] : clusters.edges[cluster + 1]]
        votes = clusters.nearest(vectors.dense[own], sizes, _NEAR_ONE).sum(axis=0)
        votes[cluster] = len(own) + 1
        liked = np.argsort(-votes, kind="stable")
        chosen = liked[: np.searchsorted(np.cumsum(sizes[liked]), _NEAR_A_CLUSTER) + 1]
        among = np.sort(clusters.members[sparse.entries_of(clusters.edges, chosen)[1]])
        selves = np.searchsorted(among, own)
        found = _nearest(vectors.take(own), vectors.take(among), selves, threshold, neighbours)
        parts.append(sparse.csr(found.indptr, among[found.indices], found.values, len(vectors.dense)))
    return sparse.stack(parts)


def _nearest(
    some: Vectors, among: Vectors, selves: np.ndarray | None, threshold: float, neighbours: int
) -> Csr:
    return cut_product(
        some.tokens,
        among.by_token,
        keep=neighbours,
        floor=threshold - _THRESHOLD_SLACK,
        scales=(some.inverse_lengths, among.inverse_lengths),
        dense=(lambda rows: some.dense[rows] @ among.dense.T) if among.dense.shape[1] else None,
        favoured=selves,
        grain=_GRAIN,
    )


def normalised_similarity(similar: Csr, members: np.ndarray) -> Csr:
    """Compute S̃ = D^−½ S D^−½, where a row sum counts every member of the similar profiles."""
    scale = sparse.inverse_root(similar.scipy() @ members)
    return similar.scaled(scale, scale)


def polynomial(normal: Csr, rows: slice, members: np.ndarray, coefficients: list[float]) -> Csr:
    """Compute these rows of Σ coefficients[k] · S̃^k from k = 1.

    A step through a profile counts its members.
    """
    power = normal.take(rows)
    total = coefficients[1] * power.scipy()
    for coefficient in coefficients[2:]:
        power = cut_product(power.with_values(power.values * members[power.indices]), normal, keep=0)
        total = total + coefficient * power.scipy()
    return sparse.from_scipy(total)
