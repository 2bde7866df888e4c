"""From real-valued factors to codes. Rotating all vectors alike changes no score, but changes their signs."""

import numpy as np

_ROUNDS = 30
_MAX_SAMPLE_ROWS = 20_000


def best_rotation(vectors: np.ndarray, rows: np.ndarray, seed: int) -> np.ndarray:
    """Find the bits × bits rotation after which the vectors lose least by being replaced with their signs.

    This is iterative quantisation (Gong and Lazebnik), on an evenly spaced sample of these `rows`.

    Rotating all vectors alike changes no score, so this gives the best codes to start from.
    """
    bits = vectors.shape[1]
    sample = vectors[rows[:: 1 + len(rows) // _MAX_SAMPLE_ROWS]]
    rotation, _ = np.linalg.qr(np.random.default_rng(seed).normal(size=(bits, bits)))
    for _ in range(_ROUNDS):
        signs = np.copysign(np.float32(1), sample @ rotation.astype(np.float32))
        rotation = rotation_onto(sample, signs)
    return rotation


def rotation_onto(vectors: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Find the rotation R that brings `vectors @ R` nearest to `targets` (orthogonal Procrustes)."""
    left, _, right = np.linalg.svd(vectors.T @ targets)
    return (left @ right).astype(np.float32)


def to_codes(factors: np.ndarray, is_trained: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    """Replace each factor's vector by its signs after the rotation. Untrained features get zeros."""
    vectors = factors[:, :-1]
    weights = factors[:, -1:]
    signs = np.where(vectors @ rotation >= 0, np.float32(1), np.float32(-1))
    return np.hstack([signs, weights]) * is_trained[:, None]
