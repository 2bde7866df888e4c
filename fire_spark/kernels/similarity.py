"""The cosines S between profiles, and the powers of S that make a side filter Ŝ.

The formulas are between users, or between items. Computing by profile, with each profile's number of members,
gives exactly the same result.
"""

from typing import NamedTuple

import numpy as np

from recs_core.numerics import sparse
from recs_core.numerics.clusters import Clusters, cluster_vectors
from recs_core.numerics.products import cut_product
from recs_core.numerics.profiles import Profiles
from recs_core.numerics.sparse import Csr

_THRESHOLD_SLACK = 1e-6  # A cosine that equals the threshold must pass in spite of rounding.
_COSINE_PRECISION = 2**-18  # Cosines that differ only by float32 rounding must tie.

# When the neighbours are searched in clusters, and not among all profiles.
_MAX_EXACT_PROFILES = 50_000
_MIN_EMBEDDING_WIDTH = 16
_MIN_DENSE_SHARE = 0.4  # Of a feature vector's squared length.
_MIN_SHARE_OF_DENSE_PROFILES = 0.95
# The sizes of that search, in profiles.
_CLUSTER_SIZE = 256
_SEARCHED_PER_PROFILE = 4000
_SEARCHED_PER_CLUSTER = 12_000


class FeatureVectors(NamedTuple):
    """The profiles' feature vectors, as a sparse part and a dense part."""

    tokens: Csr  # profiles × tokens: categories and words.
    tokens_transposed: Csr
    dense: np.ndarray  # profiles × the columns of the embeddings.
    inverse_lengths: np.ndarray  # 1 / the length of both parts together.

    @staticmethod
    def of(profiles: Profiles) -> "FeatureVectors":
        """Lay out the profiles' features for computing cosines, with 1 / the length of each whole vector.

        `tokens` is the sparse part, of categories and words, and `dense` has the embeddings.
        """
        tokens, dense = profiles.joined()
        token_squares = np.bincount(tokens.rows, tokens.values.astype(float) ** 2, tokens.height)
        dense_squares = np.einsum("ij,ij->i", dense, dense, dtype=float)
        inverse_lengths = sparse.inverse_root(token_squares + dense_squares)
        return FeatureVectors(tokens, tokens.transposed(), dense, inverse_lengths)

    def take(self, rows: np.ndarray) -> "FeatureVectors":
        """Return the feature vectors of the profiles in these rows."""
        tokens = self.tokens.take(rows)
        return FeatureVectors(tokens, tokens.transposed(), self.dense[rows], self.inverse_lengths[rows])


class EarlierCosines(NamedTuple):
    """The part of S that an earlier run computed, renumbered to the current profiles."""

    cosines: Csr  # profiles × profiles, without entries for new profiles.
    is_new: np.ndarray  # For each profile, whether the earlier run lacked it.


def cosine_similarity(
    vectors: FeatureVectors,
    rows: slice,
    threshold: float,
    neighbours: int,
    earlier: EarlierCosines | None = None,
) -> Csr:
    """Compute these rows of S: each profile's `neighbours` largest cosines that reach `threshold`.

    A profile is among its own neighbours. With `earlier`, only cosines that involve a new profile are
    computed.

    S is profiles × profiles, and a side filter is made from it. `earlier` has an earlier run's S, and marks
    the profiles that it lacked.
    """
    profiles = np.arange(rows.start, rows.stop)
    if earlier is None:
        return _largest_cosines(vectors.take(profiles), vectors, profiles, threshold, neighbours)
    is_new = earlier.is_new[profiles]
    old_profiles = profiles[~is_new]
    new_profiles = profiles[is_new]
    old_rows = _updated_rows(vectors, old_profiles, earlier, threshold, neighbours)
    new_rows = _largest_cosines(vectors.take(new_profiles), vectors, new_profiles, threshold, neighbours)
    profile_order = np.argsort(np.concatenate([old_profiles, new_profiles]))
    return sparse.stack([old_rows, new_rows]).take(profile_order)


def _updated_rows(
    vectors: FeatureVectors,
    old_profiles: np.ndarray,
    earlier: EarlierCosines,
    threshold: float,
    neighbours: int,
) -> Csr:
    """Bring an earlier run's cosines of `old_profiles` up to date, for a warm start.

    Their cosines with the profiles that the earlier run lacked are added if they reach `threshold`, and each
    row is cut again to its `neighbours` largest. A profile always stays in its own row.
    """
    earlier_rows = earlier.cosines.take(old_profiles)
    new_profiles = np.flatnonzero(earlier.is_new)
    if len(new_profiles) == 0:
        return earlier_rows
    # None, since no row's own profile is among the new profiles.
    added = _largest_cosines(
        vectors.take(old_profiles), vectors.take(new_profiles), None, threshold, neighbours
    )
    # The columns count only the new profiles so far. They get the numbers of all profiles.
    added = sparse.csr(added.indptr, new_profiles[added.indices], added.values, earlier_rows.width)
    merged = sparse.from_scipy(earlier_rows.scipy() + added.scipy())
    # A product with the identity matrix changes nothing, so this only cuts the rows.
    identity = sparse.one_hot(np.arange(len(old_profiles)), len(old_profiles))
    return cut_product(identity, merged, neighbours, favoured=old_profiles)


def clusters_for_search(vectors: FeatureVectors, neighbours: int) -> Clusters | None:
    """Cluster the profiles by their embeddings, or return None if all pairs of profiles are to be compared.

    Clusters are used only for many profiles, and only if the embeddings largely decide the cosines.

    The search is for each profile's `neighbours` largest cosines, from which a side filter is made.
    """
    profile_count, embedding_width = vectors.dense.shape
    wants_few_neighbours = 0 < 4 * neighbours <= _SEARCHED_PER_PROFILE  # 0 asks for all neighbours.
    if (
        profile_count <= _MAX_EXACT_PROFILES
        or embedding_width < _MIN_EMBEDDING_WIDTH
        or not wants_few_neighbours
    ):
        return None
    # The share of each feature vector's squared length that lies in its embeddings.
    dense_shares = np.einsum("ij,ij->i", vectors.dense, vectors.dense) * vectors.inverse_lengths**2
    if np.mean(dense_shares >= _MIN_DENSE_SHARE) <= _MIN_SHARE_OF_DENSE_PROFILES:
        return None
    max_cluster_size = 4 * _CLUSTER_SIZE
    return cluster_vectors(vectors.dense, _CLUSTER_SIZE, max_cluster_size)


def clustered_cosine_similarity(
    vectors: FeatureVectors, clusters: Clusters, cluster_range: slice, threshold: float, neighbours: int
) -> Csr:
    """Approximate the rows of S of a range of clusters, by comparing their members only with nearby clusters.

    The rows come in the order of `clusters.members`.

    A profile's row of S has its `neighbours` largest cosines with other profiles that reach `threshold`.
    Cluster c holds the profiles `members[edges[c]:edges[c + 1]]`.
    """
    profile_count = len(vectors.dense)
    parts = []
    for cluster in range(cluster_range.start, cluster_range.stop):
        members = clusters.members[clusters.edges[cluster] : clusters.edges[cluster + 1]]
        searched = _profiles_near_cluster(clusters, cluster, vectors.dense[members])
        own_columns = np.searchsorted(searched, members)
        rows = _largest_cosines(
            vectors.take(members), vectors.take(searched), own_columns, threshold, neighbours
        )
        parts.append(sparse.csr(rows.indptr, searched[rows.indices], rows.values, profile_count))
    return sparse.stack(parts)


def _profiles_near_cluster(clusters: Clusters, cluster: int, member_embeddings: np.ndarray) -> np.ndarray:
    """Return the sorted profiles among which a cluster's members look for neighbours.

    Each member votes for its nearest clusters. Clusters are taken by their votes until there are enough
    profiles.
    """
    # Cluster c holds the profiles `members[edges[c]:edges[c + 1]]`.
    sizes = np.diff(clusters.edges)
    # `nearest` marks, for each member, enough of its nearest clusters to hold about so many profiles.
    votes = clusters.nearest(member_embeddings, sizes, _SEARCHED_PER_PROFILE).sum(axis=0)
    votes[cluster] = len(member_embeddings) + 1  # The cluster itself always comes first.
    by_votes = np.argsort(-votes, kind="stable")
    cluster_count = np.searchsorted(np.cumsum(sizes[by_votes]), _SEARCHED_PER_CLUSTER) + 1
    _, entries = sparse.entries_of(clusters.edges, by_votes[:cluster_count])
    return np.sort(clusters.members[entries])


def _largest_cosines(
    row_vectors: FeatureVectors,
    column_vectors: FeatureVectors,
    own_columns: np.ndarray | None,
    threshold: float,
    neighbours: int,
) -> Csr:
    """Compute the cosines between two sets of profiles, and keep each row's largest that reach `threshold`.

    `own_columns` has the column of each row's own profile, which no tie can then push out of the row.

    A row keeps at most `neighbours` cosines, or all for 0. A vector is sparse `tokens` and `dense`
    embeddings.
    """

    def dense_products(rows: slice) -> np.ndarray:
        return row_vectors.dense[rows] @ column_vectors.dense.T

    has_embeddings = column_vectors.dense.shape[1] > 0
    return cut_product(
        row_vectors.tokens,
        column_vectors.tokens_transposed,
        keep=neighbours,
        floor=threshold - _THRESHOLD_SLACK,
        scales=(row_vectors.inverse_lengths, column_vectors.inverse_lengths),
        dense=dense_products if has_embeddings else None,
        favoured=own_columns,
        # Cosines are rounded to this, so that those which differ only by float32 rounding tie.
        grain=_COSINE_PRECISION,
    )


def normalised_similarity(similarity: Csr, member_counts: np.ndarray) -> Csr:
    """Compute S̃ = D^−½ S D^−½, where a row sum in D counts every member of the similar profiles.

    S = `similarity` has the cosines between profiles, and `member_counts` has the number of users or items
    with each profile. The side filter Ŝ is a polynomial in S̃.
    """
    scales = sparse.inverse_root(similarity.scipy() @ member_counts)
    return similarity.scaled(scales, scales)


def similarity_polynomial(
    normalised: Csr, rows: slice, member_counts: np.ndarray, coefficients: list[float]
) -> Csr:
    """Compute these rows of Σ coefficients[k] · S̃^k from k = 1, where S̃ is `normalised`.

    A path through a profile stands for a path through each of its members, and is weighted by their number.

    That is the side filter Ŝ without its diagonal term. S̃ has the normalised cosines between profiles, and a
    profile's *members* are the users or items that have it.
    """
    power = normalised.take(rows)
    total = coefficients[1] * power.scipy()
    for coefficient in coefficients[2:]:
        through_members = power.with_values(power.values * member_counts[power.indices])
        power = cut_product(through_members, normalised, keep=0)  # 0 keeps every entry.
        total = total + coefficient * power.scipy()
    return sparse.from_scipy(total)
