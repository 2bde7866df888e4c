"""The side filters Ŝ, between profiles. With each profile's member count this is exact for its members."""

from typing import NamedTuple

import numpy as np

from fire_spark.kernels.products import cut_product
from recs_core.kernels import sparse
from recs_core.kernels.profiles import Profiles
from recs_core.kernels.sparse import Csr

_THRESHOLD_SLACK = 1e-6
_GRAIN = 2**-18  # Cosines that differ only by float32 rounding must tie.


class Vectors(NamedTuple):
    tokens: Csr
    by_token: Csr
    dense: np.ndarray
    inverse_lengths: np.ndarray


class SideFilter(NamedTuple):
    """Ŝ[i, j] = identity · [i = j] + between[profile of i, profile of j]."""

    identity: float
    between: Csr


def vectors_of(profiles: Profiles) -> Vectors:
    tokens, dense = profiles.joined()
    squares = np.bincount(tokens.rows, tokens.values.astype(float) ** 2, tokens.height)
    squares = squares + np.einsum("ij,ij->i", dense, dense, dtype=float)
    return Vectors(tokens, tokens.transposed(), dense, sparse.inverse_root(squares))


def cosines(vectors: Vectors, rows: slice, threshold: float, neighbours: int) -> Csr:
    """These rows of S: each profile's most similar profiles, itself included."""
    return cut_product(
        vectors.tokens.take(rows),
        vectors.by_token,
        keep=neighbours,
        floor=threshold - _THRESHOLD_SLACK,
        scales=(vectors.inverse_lengths[rows], vectors.inverse_lengths),
        dense=(vectors.dense[rows], vectors.dense) if vectors.dense.shape[1] else None,
        diagonal=rows.start,
        grain=_GRAIN,
    )


def normalised_similarity(similar: Csr, members: np.ndarray) -> Csr:
    """S̃ = D^−½ S D^−½, where a row sum counts every member of the similar profiles."""
    scale = sparse.inverse_root(similar.scipy() @ members)
    return similar.scaled(scale, scale)


def polynomial(normal: Csr, rows: slice, members: np.ndarray, coefficients: list[float]) -> Csr:
    """These rows of Σ coefficients[k] · S̃^k, from k = 1. A step through a profile counts its members."""
    power = normal.take(rows)
    total = coefficients[1] * power.scipy()
    for coefficient in coefficients[2:]:
        power = cut_product(power.with_values(power.values * members[power.columns]), normal, keep=0)
        total = total + coefficient * power.scipy()
    return sparse.from_scipy(total)
