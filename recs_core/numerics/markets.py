"""Sets of tags as rows of bits. Two rows share a tag if they share a bit.

Bit n + 1 stands for the nth name, and bit 0 for any other. A row without a tag has every bit:

    names [FR, UK]     [UK] → 100     [FR, UK] → 110     [JP] → 001     [] → 111
"""

import numpy as np
import pyarrow as pa

from recs_core.numerics.arrow import flatten, indices_of

NO_MARKETS = pa.array([], pa.string())


def all_markets(count: int, words: int = 1) -> np.ndarray:
    return np.full((count, words), np.iinfo(np.uint64).max, np.uint64)


def market_bits(lists: pa.ChunkedArray, names: pa.Array) -> np.ndarray:
    rows, values = flatten(lists)
    word, bit = np.divmod(indices_of(values, names) + 1, 64)
    bits = np.zeros((len(lists), len(names) // 64 + 1), np.uint64)
    np.bitwise_or.at(bits, (rows, word), np.uint64(1) << bit.astype(np.uint64))
    bits[~bits.any(axis=1)] = all_markets(1)
    return bits
