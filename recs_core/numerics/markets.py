"""Sets of markets as rows of bits. A user and an item share a market if their rows share a bit.

Bit n + 1 stands for the market `names[n]`, and bit 0 for any other. A row without a market has every bit:

    names [FR, UK]     [UK] → 100     [FR, UK] → 110     [JP] → 001     [] → 111

A row is as many uint64 *words* as its bits need.
"""

import numpy as np
import pyarrow as pa

from recs_core.numerics.arrow import flatten
from recs_core.numerics.spellings import match_ids

NO_MARKETS = pa.array([], pa.string())
ALL_BITS = np.iinfo(np.uint64).max
_BITS_PER_WORD = 64


def all_markets(count: int, words: int = 1) -> np.ndarray:
    """Return the bits of `count` rows that are in every market.

    A row has a bit for each market, in `words` 64-bit integers. Such a user or item is not restricted.
    """
    return np.full((count, words), ALL_BITS, np.uint64)


def market_bits(lists: pa.ChunkedArray, names: pa.Array) -> np.ndarray:
    """Return a row of bits for each list of markets. `names` has the markets that get a bit of their own.

    Bit n + 1 stands for `names[n]`, and bit 0 for any other market. An empty list gets every bit, so that it
    restricts nothing. A row is as many 64-bit words as its bits need.
    """
    rows, markets = flatten(lists)
    # A market that is in `names` in no spelling has index −1, and so bit 0.
    bit_numbers = match_ids(markets, names) + 1
    words, bits_in_word = np.divmod(bit_numbers, _BITS_PER_WORD)
    bits = np.zeros((len(lists), len(names) // _BITS_PER_WORD + 1), np.uint64)
    np.bitwise_or.at(bits, (rows, words), np.uint64(1) << bits_in_word.astype(np.uint64))
    has_no_market = ~bits.any(axis=1)
    bits[has_no_market] = ALL_BITS
    return bits
