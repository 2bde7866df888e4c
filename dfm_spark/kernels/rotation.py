"""From real-valued factors to codes."""

import numpy as np

_ROUNDS, _MOST_ROWS = 30, 20_000


def best_rotation(vectors: np.ndarray, seed: int) -> np.ndarray:
    """Find the rotation that loses least by taking signs (iterative quantisation, Gong and Lazebnik)."""
    vectors = vectors[:: 1 + len(vectors) // _MOST_ROWS]
    rotation = np.linalg.qr(np.random.default_rng(seed).normal(size=(vectors.shape[1],) * 2))[0]
    for _ in range(_ROUNDS):
        rotation = rotation_onto(vectors, np.sign(vectors @ rotation.astype(np.float32)))
    return rotation


def rotation_onto(vectors: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Find the rotation that brings the vectors nearest to their targets (orthogonal Procrustes)."""
    left, _, right = np.linalg.svd(vectors.T @ targets)
    return (left @ right).astype(np.float32)


def to_codes(factors: np.ndarray, trained: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    """Take the rotated factors' signs, and keep their weights. Untrained features stay zero."""
    signs = np.where(factors[:, :-1] @ rotation >= 0, np.float32(1), np.float32(-1))
    return np.hstack([signs, factors[:, -1:]]) * trained[:, None]
