"""Sets of markets as rows of bits. Two rows share a market if they share a bit.

Bit n + 1 stands for the nth name, and bit 0 for any other. A row without a market has every bit.
"""

import numpy as np
import pyarrow as pa

from recs_core.kernels.arrow import flatten, positions

NO_MARKETS = pa.array([], pa.string())


def everywhere(count: int, words: int = 1) -> np.ndarray:
    return np.full((count, words), np.iinfo(np.uint64).max, np.uint64)


def market_bits(lists: pa.ChunkedArray, names: pa.Array) -> np.ndarray:
    rows, values = flatten(lists)
    word, bit = np.divmod(positions(values, names) + 1, 64)
    bits = np.zeros((len(lists), len(names) // 64 + 1), np.uint64)
    np.bitwise_or.at(bits, (rows, word), np.uint64(1) << bit.astype(np.uint64))
    bits[~bits.any(axis=1)] = everywhere(1)
    return bits


def markets_at(rows: np.ndarray, table: pa.Table, column: str, names: pa.Array) -> np.ndarray:
    """Of these rows of a table, where −1 is one that it lacks."""
    if not len(names):
        return everywhere(len(rows))
    bits = market_bits(table[column], names)
    return np.concatenate([bits, everywhere(1, bits.shape[1])])[rows]
