"""The best items by XOR and popcount, with the top-N fused into the scan."""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import intrinsic

from recs_core.kernels.compiled import kernel
from recs_core.kernels.sparse import Csr
from recs_core.kernels.top import Candidates, drain, is_full, new_heap, offer, worst_score

_TILE, _STRIDE = 1024, 64  # A tile of items stays in the first-level cache while all queries pass over it.


class CodedItems(NamedTuple):
    words: np.ndarray  # words × items
    scales: np.ndarray  # s, or 0 for an item without a code of its own.
    profiles: np.ndarray
    candidates: Candidates
    bits: int


class CodedQueries(NamedTuple):
    """Query r has the codes `words[starts[r]:starts[r + 1]]`, each with its x."""

    starts: np.ndarray
    words: np.ndarray
    x: np.ndarray
    base: np.ndarray  # Per item, the part of ŷ that the queries of one user profile share.
    base_rows: np.ndarray
    by_item_profile: (
        np.ndarray
    )  # Per query, the part that the items of one profile share. May have no columns.


def pack_bits(factors: np.ndarray) -> np.ndarray:
    """bits / 8 bytes per code. A set bit is +1."""
    return np.packbits(factors[:, :-1] > 0, axis=1)


def pack_words(factors: np.ndarray) -> np.ndarray:
    """Padded with zeros, which agree everywhere."""
    packed = pack_bits(factors)
    return np.pad(packed, ((0, 0), (0, -packed.shape[1] % 8))).view(np.uint64)


@kernel
def best_by_code(queries: CodedQueries, items: CodedItems, seen: Csr, best: np.ndarray) -> None:
    """Fill each row of `best` with the query's best allowed, unseen items. `seen` has sorted rows."""
    count, width = len(best), len(items.scales)
    heaps = new_heap(best.size).reshape(best.shape)
    bars, tile = np.full(count, -np.inf, np.float32), np.empty(_TILE, np.float32)
    for start in range(0, width, _TILE):
        scores = tile[: min(_TILE, width - start)]
        for query in range(count):
            _score_tile(queries, query, items, start, scores)
            if not _contenders(scores, bars[query]):
                continue
            own, bar = seen.columns[seen.starts[query] : seen.starts[query + 1]], bars[query]
            keys, kept = heaps[query], best[query]
            for stretch in range(0, len(scores), _STRIDE):
                if _contenders(scores[stretch : stretch + _STRIDE], bar):
                    for offset in range(stretch, min(stretch + _STRIDE, len(scores))):
                        item = start + offset
                        if scores[offset] >= bar and items.candidates.allowed[item] and not _holds(own, item):
                            offer(keys, kept, scores[offset], items.candidates.tie_rank[item], item)
                            if is_full(keys):
                                bar = worst_score(keys)
            bars[query] = bar
    for query in range(count):
        drain(heaps[query], best[query])


@kernel
def _score_tile(queries: CodedQueries, query: int, items: CodedItems, start: int, scores: np.ndarray) -> None:
    stop = start + len(scores)
    base, scales = queries.base[queries.base_rows[query], start:stop], items.scales[start:stop]
    for item in range(len(scores)):
        scores[item] = base[item]
    for code in range(queries.starts[query], queries.starts[query + 1]):
        for word in range(len(items.words)):
            ours, theirs, x = queries.words[code, word], items.words[word, start:stop], queries.x[code]
            size = np.float32(min(64, items.bits - 64 * word))
            for item in range(len(scores)):
                differing = np.float32(np.int32(_popcount(ours ^ theirs[item])))
                scores[item] += x * scales[item] * (size - np.float32(2) * differing)
    if queries.by_item_profile.shape[1]:
        shared, profiles = queries.by_item_profile[query], items.profiles[start:stop]
        for item in range(len(scores)):
            scores[item] += shared[np.uint32(profiles[item])]


@kernel
def _contenders(scores: np.ndarray, bar: np.float32) -> bool:
    found = False
    for place in range(len(scores)):
        found |= scores[place] >= bar
    return found


@kernel
def _holds(ordered: np.ndarray, value: int) -> bool:
    place = np.searchsorted(ordered, value)
    return bool(place < len(ordered) and ordered[place] == value)


@intrinsic
def _popcount(typing_context: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])
