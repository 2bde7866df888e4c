"""The best items by XOR and popcount, with the top-N fused into the scan.

Items are scanned by falling weight. A list then gets a high bar early, and a tile of items is skipped if not
even a code that agrees in every bit would reach it. If only a near code would, the differing bits are first
counted in bytes, which fit a vector register eight times as often, and few items get a score. The result is
exact.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import intrinsic

from recs_core.numerics.compiled import allocating_kernel, kernel
from recs_core.numerics.constraints import Constraints, enter, enter_all, permits
from recs_core.numerics.heap import bar_of, drain, loses_tie, new_heap

TILE = 2048  # A tile of items stays in the first-level cache while all queries pass over it.
_VECTOR = 64  # Bytes, in the widest register.
_NEAR = 0.38  # Of the bits. Few enough codes differ in less that each can be scored alone.
MARGIN = 1e-4  # For rounding, which a bound and its score do differently.


class CodedItems(NamedTuple):
    """The items' codes, packed into 64-bit words."""

    words: np.ndarray  # words × items
    scales: np.ndarray  # s, or 0 for an item without a code of its own.
    profiles: np.ndarray
    by_weight: np.ndarray  # int32: the items, heaviest first.
    bits: int

    def laid_out(self, order: np.ndarray) -> "CodedItems":
        """Put the arrays in the order of a scan, which `by_weight` then holds."""
        return CodedItems(
            self.words.take(order, 1), self.scales[order], self.profiles[order], order, self.bits
        )

    def tile_edges(self) -> np.ndarray:
        return np.append(np.arange(0, len(self.scales), TILE), len(self.scales))


class CodedQueries(NamedTuple):
    """Query r has the codes `words[indptr[r]:indptr[r + 1]]`, each with its x."""

    indptr: np.ndarray
    words: np.ndarray
    x: np.ndarray
    base: np.ndarray  # Per item, the part of ŷ that the queries of one user profile share.
    base_rows: np.ndarray
    by_item_profile: np.ndarray  # Per query, the part that one profile's items share; or no columns.


class _Sieve(NamedTuple):
    """The arrays in which one tile's near codes are found."""

    planes: np.ndarray  # words × bytes × items
    marks: np.ndarray
    places: np.ndarray


class _Lists(NamedTuple):
    """Each query's list so far."""

    heaps: np.ndarray
    best: np.ndarray
    bars: np.ndarray


def pack_bits(factors: np.ndarray) -> np.ndarray:
    """Pack each code into bits / 8 bytes, in which a set bit is +1."""
    return np.packbits(factors[:, :-1] > 0, axis=1)


def pack_words(factors: np.ndarray) -> np.ndarray:
    """Pack each code into 64-bit words. The padding is zeros, which agree everywhere."""
    packed = pack_bits(factors)
    return np.pad(packed, ((0, 0), (0, -packed.shape[1] % 8))).view(np.uint64)


def best_by_code(
    queries: CodedQueries, items: CodedItems, constraints: Constraints, best: np.ndarray
) -> None:
    """Fill each row of `best` with the query's best permitted items."""
    order, edges = items.by_weight, items.tile_edges()
    queries, items = queries._replace(base=queries.base.take(order, 1)), items.laid_out(order)
    scan(queries, items, edges, _ceilings(queries, items, edges), constraints, best)


def _ceilings(queries: CodedQueries, items: CodedItems, edges: np.ndarray) -> np.ndarray:
    """Bound each query's scores within each tile of items."""
    peaks = np.maximum.reduceat(queries.base, edges[:-1], axis=1)[queries.base_rows]
    x = np.diff(np.append(0, np.cumsum(queries.x, dtype=float))[queries.indptr])
    reach = x * items.bits * items.scales.max() + queries.by_item_profile.max(axis=1, initial=0)
    return (peaks + MARGIN * np.abs(peaks) + (1 + MARGIN) * reach[:, None]).astype(np.float32)


@allocating_kernel
def scan(
    queries: CodedQueries,
    items: CodedItems,
    edges: np.ndarray,
    ceilings: np.ndarray,
    constraints: Constraints,
    best: np.ndarray,
) -> None:
    """Fill the lists from items and a base that are laid out. A query skips a tile whose ceiling is −∞."""
    count = len(best)
    heaps = new_heap(best.size).reshape(best.shape)
    bars, tile = np.full(count, -np.inf, np.float32), np.empty(TILE, np.float32)
    planes = np.zeros((len(items.words), 8, TILE), np.uint8)
    sieve = _Sieve(planes, np.empty(TILE, np.uint8), np.empty(TILE, np.int32))
    lists, left = _Lists(heaps, best, bars), np.empty(count, np.int32)
    for number, start in enumerate(edges[:-1]):
        stop = edges[number + 1]
        scores, scales, profiles = tile[: stop - start], items.scales[start:stop], items.profiles[start:stop]
        these = items.by_weight[start:stop]
        unserved = _sift(queries, items, start, stop, ceilings[:, number], constraints, sieve, lists, left)
        for query in left[:unserved]:
            # Each term is added to the sum so far, which starts as the base and is not copied.
            total, bar, has_contender = queries.base[queries.base_rows[query]][start:stop], bars[query], True
            if queries.by_item_profile.shape[1]:
                _add_by_profile(total, queries.by_item_profile[query], profiles, scores)
                total = scores
            for code in range(queries.indptr[query], queries.indptr[query + 1]):
                for word in range(len(items.words)):
                    ours, theirs = queries.words[code, word], items.words[word][start:stop]
                    size = min(64, items.bits - 64 * word)
                    has_contender = _add_agreement(
                        total, ours, theirs, size, queries.x[code], scales, bar, scores
                    )
                    total = scores
            if has_contender:
                bars[query] = enter_all(heaps[query], best[query], total, these, constraints, query)
    for query in range(count):
        drain(heaps[query], best[query])


@kernel
def _sift(
    queries: CodedQueries,
    items: CodedItems,
    start: int,
    stop: int,
    ceilings: np.ndarray,
    constraints: Constraints,
    sieve: _Sieve,
    lists: _Lists,
    left: np.ndarray,
) -> int:
    """Deal with a tile for the queries that only a near code can serve. Count the others, and list them."""
    count, is_laid_out = 0, False
    marks = sieve.marks[: -(-(stop - start) // _VECTOR) * _VECTOR]  # The compiler leaves a rest unvectorised.
    best_rank, scale = constraints.tie_rank[items.by_weight[start]], items.scales[start]
    for place in range(start, stop):
        best_rank = min(best_rank, constraints.tie_rank[items.by_weight[place]])
        scale = max(scale, items.scales[place])
    for query in range(len(lists.bars)):
        ceiling, first = ceilings[query], queries.indptr[query]
        room = ceiling - lists.bars[query]
        if ceiling == -np.inf or room < 0 or loses_tie(ceiling, best_rank, lists.heaps[query]):
            continue
        bit_cost = 2 * queries.x[first] * scale if first < queries.indptr[query + 1] else 0
        if not room < _NEAR * items.bits * bit_cost:
            left[count], count = query, count + 1
            continue
        if not is_laid_out:
            _fill_planes(items.words, start, stop, sieve.planes)
            is_laid_out = True
        _mark_near(queries.words[first], sieve.planes, np.uint8(room / bit_cost), marks)
        for found in range(_marked(sieve.marks, stop - start, sieve.places)):
            place = start + sieve.places[found]
            score, item = _score(queries, query, items, place), items.by_weight[place]
            if score >= lists.bars[query] and permits(constraints, query, item):
                enter(lists.heaps[query], lists.best[query], score, item, constraints)
                lists.bars[query] = bar_of(lists.heaps[query])
    return count


@kernel
def _fill_planes(words: np.ndarray, start: int, stop: int, planes: np.ndarray) -> None:
    """Lay a tile's codes out as words × bytes × items."""
    for word in range(len(words)):
        for byte in range(8):
            for item in range(stop - start):
                planes[word, byte, item] = words[word, np.uint64(start + item)] >> np.uint64(8 * byte)


@kernel
def _mark_near(ours: np.ndarray, planes: np.ndarray, most: np.uint8, marks: np.ndarray) -> None:
    """Mark a tile's codes that differ in at `most` so many bits. 256 wraps to 0, which only costs a score."""
    marks[:] = 0
    for word in range(len(planes)):
        code = ours[word]
        for item in range(len(marks)):
            count = marks[item]
            for byte in range(8):
                differing = np.uint8(planes[word, byte, item] ^ np.uint8(code >> np.uint64(8 * byte)))
                count = np.uint8(count + _popcount(differing))
            marks[item] = count
    for item in range(len(marks)):
        marks[item] = marks[item] <= most


@kernel
def _marked(marks: np.ndarray, size: int, places: np.ndarray) -> int:
    """List the places of the first `size` marks that are set, and count them. Most runs of 32 have none."""
    words, count = marks.view(np.uint64), 0
    for run in range((size + 31) // 32):
        if words[4 * run] | words[4 * run + 1] | words[4 * run + 2] | words[4 * run + 3]:
            for place in range(32 * run, min(32 * run + 32, size)):
                places[np.uint64(count)] = place
                count += marks[np.uint64(place)]
    return count


@kernel
def _score(queries: CodedQueries, query: int, items: CodedItems, item: int) -> np.float32:
    score = queries.base[queries.base_rows[query], item]
    if queries.by_item_profile.shape[1]:
        score += queries.by_item_profile[query, items.profiles[item]]
    for code in range(queries.indptr[query], queries.indptr[query + 1]):
        for word in range(len(items.words)):
            ours, size = queries.words[code, word], min(64, items.bits - 64 * word)
            score += queries.x[code] * items.scales[item] * _agreement(ours, items.words[word, item], size)
    return score


@kernel
def _add_agreement(
    total: np.ndarray,
    ours: np.uint64,
    theirs: np.ndarray,
    bits: int,
    x: np.float32,
    scales: np.ndarray,
    bar: np.float32,
    scores: np.ndarray,
) -> bool:
    """Set scores = total + x s ⟨ours, theirs⟩, and say whether any reaches the bar."""
    found = np.int32(0)
    if total.ctypes.data == scores.ctypes.data:  # The compiler vectorises only what it knows not to overlap.
        for item in range(len(scores)):
            scores[item] += x * scales[item] * _agreement(ours, theirs[item], bits)
            found = np.int32(found | np.int32(scores[item] >= bar))
    else:
        for item in range(len(scores)):
            scores[item] = total[item] + x * scales[item] * _agreement(ours, theirs[item], bits)
            found = np.int32(found | np.int32(scores[item] >= bar))
    return bool(found)


@kernel
def _agreement(ours: np.uint64, theirs: np.uint64, bits: int) -> np.float32:
    return np.float32(np.int32(bits - 2 * np.int32(_popcount(ours ^ theirs))))


@kernel
def _add_by_profile(total: np.ndarray, shared: np.ndarray, profiles: np.ndarray, scores: np.ndarray) -> None:
    for item in range(len(scores)):
        scores[item] = total[item] + shared[np.uint32(profiles[item])]


@intrinsic
def _popcount(typing_context: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])
