"""Random numbers that are hashes of the data, so that a retried task takes the same sample."""

import numpy as np
import pyarrow as pa
from pandas.util import hash_array

from recs_core.numerics.arrow import ids_as_text


def hash_ids(ids: pa.Array, seed: int) -> np.ndarray:
    """Return a uniform number in [0, 1) for each id. It depends only on the id's text and on the seed.

    A sample that is chosen by these numbers is the same in every block, and in a task that is retried.
    """
    texts = ids_as_text(ids).to_numpy(zero_copy_only=False)
    return hash_keys(hash_array(texts, categorize=False), seed)


def hash_keys(keys: np.ndarray, seed: int) -> np.ndarray:
    """Return a uniform number in [0, 1) for each uint64 key. It depends only on the key and on the seed.

    A sample that is chosen by these numbers is the same in a task that is retried.
    """
    salt = np.random.default_rng(seed).integers(2**63, dtype=np.uint64)
    hashes = hash_array(keys ^ salt)
    leading_53_bits = hashes >> np.uint64(11)  # As many as a float64 holds exactly.
    return leading_53_bits / 2.0**53
