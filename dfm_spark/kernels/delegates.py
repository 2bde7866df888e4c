"""The delegate D of a group's codes B: the nearest real matrix with zero-mean, uncorrelated bits.

The groups are the users, the items and the shared features. A group may be spread over many blocks, so D is
never held whole. Each feature's code is *extended* to the row (code, noise, 1), and its row of D is a linear
map of that row. The map depends only on the *moments*, the Gram matrix of all the extended rows. The noise is
a fixed random vector, and supplies the directions that the codes do not span.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from recs_core.numerics.ranges import chunks
from recs_core.numerics.stacking import Stack, stack_in_memory

_MIN_VARIANCE = 1e-9  # The codes do not span a direction in which they vary less.
_CHUNK_ROWS = 4096  # So many products of bits add up exactly in float32.


class Delegate(NamedTuple):
    """A group's delegate D, as the map that gives its rows, with two measures of the group's codes B."""

    mapping: np.ndarray  # (2 bits + 1) × bits, from (code, noise, 1) to a row of D. Zero if there is no D.
    agreement: float  # tr(BᵀD)
    imbalance: float  # The mean over the bits of |the bit's mean|: 0 is even and 1 is constant.


def code_moments(factors: np.ndarray, seed: int) -> np.ndarray:
    """Return the Gram matrix of the factors' rows (code, noise, 1), from which their delegate is found.

    The noise is random by `seed`, and supplies any direction that the codes lack. The matrices of several
    blocks add up, so the driver finds the users' delegate without holding their codes.
    """
    bits = factors.shape[1] - 1
    moments = np.zeros((2 * bits + 1, 2 * bits + 1))
    for extended in _extended_codes(factors, seed):
        moments += extended.T @ extended
    return moments


def best_delegate(moments: np.ndarray) -> Delegate:
    """Find the delegate D of n codes B: the matrix with zero-mean, uncorrelated bits that maximises tr(BᵀD).

    `moments` is the Gram matrix of the codes' *extended* rows (code, random noise, 1). D is returned as the
    linear map from such a row to its row of D, with tr(BᵀD) and the mean of |each bit's mean|.

    If the centred codes, one to a row, have the singular value decomposition U Σ Vᵀ, the rows of D are √n U
    Vᵀ. Where a singular value is zero, the column of U is made from the noise. A group of n ≤ bits codes
    cannot meet the constraints, and gets a map of zeros.
    """
    bits = len(moments) // 2
    # The last row of `moments` is the products with the column of ones, and so holds the columns' sums.
    code_count = moments[-1, -1]
    means = moments[-1] / max(code_count, 1)
    imbalance = float(np.abs(means[:bits]).mean())
    if code_count <= bits:
        return Delegate(np.zeros((len(moments), bits), np.float32), 0.0, imbalance)

    # With E the extended rows, a matrix M below stands for E M. So Mᵀ moments M′ is the product (E M)ᵀ E M′.
    centring = np.eye(len(moments))
    centring[-1] -= means
    centred_codes = centring[:, :bits]
    centred_noise = centring[:, bits:-1]

    squared_singular_values, right_vectors = np.linalg.eigh(centred_codes.T @ moments @ centred_codes)
    is_spanned = squared_singular_values > _MIN_VARIANCE * code_count
    spanned_squares = squared_singular_values[is_spanned]
    left_vectors = centred_codes @ right_vectors[:, is_spanned] / np.sqrt(spanned_squares)
    completion = _complete_basis(left_vectors, centred_noise, moments)

    from_codes = left_vectors @ right_vectors[:, is_spanned].T
    from_noise = completion @ right_vectors[:, ~is_spanned].T
    mapping = np.sqrt(code_count) * (from_codes + from_noise)
    agreement = float(np.sqrt(code_count * spanned_squares).sum())
    return Delegate(mapping.astype(np.float32), agreement, imbalance)


def delegate_rows(
    factors: np.ndarray, seed: int, delegate: Delegate, stack: Stack = stack_in_memory
) -> np.ndarray:
    """Return these factors' rows of the delegate, as features × bits: what each code is pulled toward.

    A row is a linear map of (code, random noise, 1). For the same noise, pass the same `seed` as to
    `code_moments`.
    """
    return stack(extended @ delegate.mapping for extended in _extended_codes(factors, seed))


def no_delegate_rows(factors: np.ndarray) -> np.ndarray:
    """Return a delegate row of length zero for each factor, for an update that pulls toward no delegate."""
    return np.zeros((len(factors), 0), np.float32)


def _complete_basis(basis: np.ndarray, noise: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """Make orthonormal columns from the noise, as many as the orthonormal `basis` lacks to have one per bit.

    A delegate needs a direction for each bit, even if the codes span fewer. With E the matrix of the rows
    (code, random noise, 1), each of `basis`, `noise` and the result is a matrix M that stands for the columns
    E M. `moments` is EᵀE, so E itself is not needed.
    """
    bits = noise.shape[1]
    outside_basis = noise - basis @ (basis.T @ moments @ noise)
    eigenvalues, eigenvectors = np.linalg.eigh(outside_basis.T @ moments @ outside_basis)
    strongest = np.arange(basis.shape[1], bits)  # The eigenvalues ascend.
    return outside_basis @ eigenvectors[:, strongest] / np.sqrt(eigenvalues[strongest])


def _extended_codes(factors: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """Yield some rows of the factors at a time, each as (code, noise, 1), or as zeros if it has no code.

    The delegate is a linear map of these rows. The noise supplies directions that the codes do not span, and
    the 1 lets the map subtract the means.
    """
    random = np.random.default_rng(seed)
    for rows in chunks(len(factors), _CHUNK_ROWS) or [slice(0, 0)]:
        codes = factors[rows, :-1]  # Without the weights.
        noise = random.random(codes.shape, np.float32) - np.float32(0.5)
        one_if_coded = np.abs(codes[:, :1])  # A bit is ±1, and a factor without a code has zeros.
        yield np.hstack([codes, noise * one_if_coded, one_if_coded])
