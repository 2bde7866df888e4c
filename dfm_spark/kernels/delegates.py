"""The delegate D of a group's codes: the nearest real matrix with zero-mean, uncorrelated bits.

A group may be spread over many blocks, so D is found as a linear map of each feature's own row (code, noise,
1). The map depends only on those rows' Gram matrix, and the noise completes the basis if that is singular.
"""

from typing import NamedTuple

import numpy as np

from recs_core.numerics.ranges import chunks

_SINGULAR = 1e-9


class Delegate(NamedTuple):
    """The map that gives a group's D, and how well the codes agree with it."""

    mapping: np.ndarray  # From (code, noise, 1) to a row of D. Zero for a group that has no delegate.
    agreement: float  # tr(BᵀD)
    imbalance: float  # The mean over the bits of |the bit's mean|: 0 is even and 1 is constant.


def moments(factors: np.ndarray, seed: int) -> np.ndarray:
    """Compute the Gram matrix of (code, noise, 1). Those of a group's blocks add up."""
    rows = _extended(factors, seed)
    total = np.zeros((rows.shape[1],) * 2)
    for some in chunks(len(rows), 4096):
        exact = rows[some].astype(float)
        total += exact.T @ exact
    return total


def delegate(gram: np.ndarray) -> Delegate:
    bits, count = len(gram) // 2, gram[-1, -1]
    means = gram[-1] / max(count, 1)
    imbalance = float(np.abs(means[:bits]).mean())
    if count <= bits:
        return Delegate(np.zeros((len(gram), bits), np.float32), 0.0, imbalance)
    # Each matrix below stands for the columns that it makes of the extended rows.
    centring = np.eye(len(gram))
    centring[-1] -= means
    codes, noise = centring[:, :bits], centring[:, bits:-1]
    squares, axes = np.linalg.eigh(codes.T @ gram @ codes)
    spanned = squares > _SINGULAR * count
    basis = codes @ axes[:, spanned] / np.sqrt(squares[spanned])
    noise = noise - basis @ (basis.T @ gram @ noise)
    noise_squares, noise_axes = np.linalg.eigh(noise.T @ gram @ noise)
    strongest = np.arange(spanned.sum(), bits)
    completion = noise @ noise_axes[:, strongest] / np.sqrt(noise_squares[strongest])
    mapping = np.sqrt(count) * (basis @ axes[:, spanned].T + completion @ axes[:, ~spanned].T)
    return Delegate(mapping.astype(np.float32), float(np.sqrt(count * squares[spanned]).sum()), imbalance)


def delegate_rows(factors: np.ndarray, seed: int, of_group: Delegate) -> np.ndarray:
    """Compute these features' rows of D."""
    return _extended(factors, seed) @ of_group.mapping


def _extended(factors: np.ndarray, seed: int) -> np.ndarray:
    codes = factors[:, :-1]
    noise = np.random.default_rng(seed).random(codes.shape, np.float32) - np.float32(0.5)
    has_code = np.abs(codes[:, :1])
    return np.hstack([codes, noise * has_code, has_code])
