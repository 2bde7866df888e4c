"""The items that are most alike in their features alone.

The features' trained codes will not do here, since the code of a rare feature is learned from its few users.
Each item gets a *hashed code* instead: the signs of random projections of its features. Near codes have a
high cosine, so the search by code finds the candidates, and their exact cosines order them.
"""

from typing import NamedTuple

import numpy as np

from dfm_spark.kernels.hamming import PackedItems, pack_items
from dfm_spark.kernels.neighbours import cluster_codes, nearest_in_code
from recs_core.numerics import sparse
from recs_core.numerics.clusters import Clusters
from recs_core.numerics.compiled import allocating_kernel
from recs_core.numerics.constraints import Constraints, blank_lists
from recs_core.numerics.matrix import keep_entries
from recs_core.numerics.sparse import Csr

_HASH_BITS = 128
_CANDIDATES_PER_PLACE = 3  # A hashed code only estimates a cosine.


class ItemFeatures(NamedTuple):
    """The items' features, laid out for the search."""

    vectors: Csr  # profiles × the items' features, in rows of length 1. The last row is empty.
    codes: PackedItems  # Each item's hashed code, and its row of `vectors` as its profile.
    clusters: Clusters | None  # Of the codes, in a large catalogue.

    @staticmethod
    def of(profiles: Csr, profile_rows: np.ndarray, is_large_catalogue: bool) -> "ItemFeatures | None":
        """Hash the features, or return None if no item has any.

        `profiles` is x as profiles × shared features, and `profile_rows` has each item's row of it.
        """
        if not profiles.values.any():
            return None
        # Without the users' and the sessions' features, the projections are fewer and do not depend on them.
        features, columns = np.unique(profiles.indices, return_inverse=True)
        vectors = sparse.csr(profiles.indptr, columns, profiles.values, len(features))
        inverse_lengths = sparse.inverse_root(vectors.with_values(vectors.values**2).row_sums())
        vectors = vectors.with_values(vectors.values * inverse_lengths[vectors.rows])
        # `pack_items` takes the last column as a weight, by which it orders the scan. Any order will do.
        directions = np.random.default_rng(0).standard_normal((vectors.width, _HASH_BITS + 1), np.float32)
        signs = np.sign(vectors.scipy() @ directions).astype(np.int8)
        codes = pack_items(signs[profile_rows], scale=1, profiles=profile_rows)
        return ItemFeatures(vectors, codes, cluster_codes(codes) if is_large_catalogue else None)


def nearest_in_features(features: ItemFeatures, queried: np.ndarray, constraints: Constraints) -> Csr:
    """Return a row for each queried item, with the cosines of the permitted items nearest in features."""
    codes = features.codes
    rows = np.flatnonzero(codes.scales[queried] > 0)  # An item without features has the scale 0.
    widened = constraints.take(rows).widened(_CANDIDATES_PER_PLACE * constraints.top_n)
    lists = blank_lists(len(queried), widened.length)
    for found_rows, found, _ in nearest_in_code(codes, queried[rows], widened, features.clusters):
        lists[rows[found_rows]] = found
    pairs = sparse.prepend_columns(lists, sparse.empty(len(queried), len(codes.scales)))
    pairs = keep_entries(pairs, pairs.indices >= 0)
    by_profile = pairs._replace(indices=codes.profiles[pairs.indices])
    return pairs.with_values(_cosines(features.vectors, codes.profiles[queried], by_profile))


@allocating_kernel
def _cosines(vectors: Csr, profiles: np.ndarray, pairs: Csr) -> np.ndarray:
    """Multiply the rows `profiles[r]` and c of `vectors`, for each entry (r, c) of `pairs`."""
    cosines = np.zeros(len(pairs.indices), np.float32)
    dense_vector = np.zeros(vectors.width, np.float32)
    for row, profile in enumerate(profiles):
        for cell in range(vectors.indptr[profile], vectors.indptr[profile + 1]):
            dense_vector[vectors.indices[cell]] = vectors.values[cell]
        for entry in range(pairs.indptr[row], pairs.indptr[row + 1]):
            other = pairs.indices[entry]
            for cell in range(vectors.indptr[other], vectors.indptr[other + 1]):
                cosines[entry] += dense_vector[vectors.indices[cell]] * vectors.values[cell]
        for cell in range(vectors.indptr[profile], vectors.indptr[profile + 1]):
            dense_vector[vectors.indices[cell]] = 0
    return cosines
