"""Random numbers that follow from the data, so that a retried task draws the same."""

import numpy as np
import pyarrow as pa
from pandas.util import hash_array


def hash_ids(ids: pa.Array, seed: int) -> np.ndarray:
    """Draw a number in [0, 1) for each id, from its text alone."""
    texts = ids.cast(pa.string()).to_numpy(zero_copy_only=False)
    return hash_keys(hash_array(texts, categorize=False), seed)


def hash_keys(keys: np.ndarray, seed: int) -> np.ndarray:
    salt = np.random.default_rng(seed).integers(2**63, dtype=np.uint64)
    return (hash_array(keys ^ salt) >> np.uint64(11)) / 2.0**53
