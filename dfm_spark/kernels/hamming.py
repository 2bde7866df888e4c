"""The best items for each query, by XOR and popcount on packed codes. The result is exact.

Two codes that differ in d bits have the product ⟨b, b′⟩ = bits − 2 d. Items are scanned in *tiles*, by
falling weight, so that a list soon has a high *threshold*: the score that an item needs to enter it. A
query's *ceiling* in a tile is the score of a code that agrees in every bit. For each query and tile:

- If the ceiling is below the threshold, the tile is skipped.
- If the ceiling is a little above, only near codes can enter. They are found by counting the differing bits
  byte by byte, since a vector register holds eight times as many bytes as words. Few items get a score.
- Otherwise every item of the tile gets a score.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import intrinsic

from recs_core.numerics.compiled import allocating_kernel, kernel
from recs_core.numerics.constraints import Constraints, offer_item, offer_items, permits
from recs_core.numerics.heap import loses_tie, new_heap, sort_heap, threshold_of

TILE_SIZE = 2048  # So many items stay in the first-level cache while all queries pass over them.
ROUNDING_MARGIN = 1e-4  # Ceilings are raised by this share, since a ceiling and a score round differently.
_REGISTER_BYTES = 64  # Of the widest vector register.
_NEAR_SHARE = 0.38  # Few enough codes differ in a smaller share of the bits that each can be scored alone.

# A query's *plan* for a tile is one of these two, or else the most bits in which a near code may differ.
_SKIP_TILE = -2
_SCORE_WHOLE_TILE = -1


class PackedItems(NamedTuple):
    """The items' codes, packed into 64-bit words."""

    words: np.ndarray  # words × items
    scales: np.ndarray  # For each item, the scale s, or 0 if the item's id has no code.
    profiles: np.ndarray  # For each item, its column of `PackedQueries.item_profile_scores`.
    scan_order: np.ndarray  # int32: the item indices in the order in which they are scanned.
    bits: int

    def arranged(self, scan_order: np.ndarray) -> "PackedItems":
        """Reorder the items so that a search reads them in sequence: `scan_order[n]` at position n."""
        return PackedItems(
            words=self.words.take(scan_order, axis=1),
            scales=self.scales[scan_order],
            profiles=self.profiles[scan_order],
            scan_order=scan_order,
            bits=self.bits,
        )

    def tile_edges(self) -> np.ndarray:
        """Return the position where each tile starts, and last the number of items.

        A tile is a run of consecutive items that is small enough to stay in the CPU's cache during a search.
        """
        item_count = len(self.scales)
        return np.append(np.arange(0, item_count, TILE_SIZE), item_count)


class PackedQueries(NamedTuple):
    """Queries, each with the codes of its user's id, contexts and session. A query scores an item as

    base score + item profile's score + Σ x s ⟨code, the item's code⟩ over the query's codes.
    """

    indptr: np.ndarray  # Query n has the codes `indptr[n]` to `indptr[n + 1]`.
    words: np.ndarray  # codes × words
    feature_values: np.ndarray  # For each code, the value x of its feature.
    base_scores: np.ndarray  # user profiles × items: the part of ŷ that the queries of one profile share.
    base_score_rows: np.ndarray  # For each query, its row of `base_scores`.
    item_profile_scores: np.ndarray  # queries × item profiles. It has no columns if items have no features.


class _NearBuffers(NamedTuple):
    """The working arrays in which one tile's near codes are found."""

    code_bytes: np.ndarray  # words × 8 × tile: the tile's codes, cut into bytes.
    is_near: np.ndarray  # uint8: 1 or 0 for each item of the tile.
    near_offsets: np.ndarray  # The near items, counted from the start of the tile.


class _Lists(NamedTuple):
    """Each query's list so far, as a heap."""

    keys: np.ndarray  # queries × list length
    items: np.ndarray  # The item of each key.
    thresholds: np.ndarray  # For each query, the score that an item needs to enter.


def pack_bytes(factors: np.ndarray) -> np.ndarray:
    """Pack each factor's code, without the weight in its last column, into bytes. A set bit stands for +1."""
    return np.packbits(factors[:, :-1] > 0, axis=1)


def pack_words(factors: np.ndarray) -> np.ndarray:
    """Pack each factor's code into 64-bit words. The padding is zeros, so two codes never differ there."""
    packed = pack_bytes(factors)
    padding = -packed.shape[1] % 8
    return np.pad(packed, ((0, 0), (0, padding))).view(np.uint64)


def pack_items(factors: np.ndarray, scale: float, profiles: np.ndarray) -> PackedItems:
    """Pack the codes of the items' factors into words × items, for the search by XOR and popcount.

    `scale` multiplies the product of two codes in a score, and `profiles` has each item's profile. The search
    visits items by falling weight, so that a list's threshold rises early and more items are skipped.
    """
    one_if_coded = np.abs(factors[:, 0])  # A bit is ±1, and an item without a code has zeros.
    weights = factors[:, -1]
    return PackedItems(
        words=np.ascontiguousarray(pack_words(factors).T),
        scales=np.float32(scale) * one_if_coded,
        profiles=profiles.astype(np.int32),
        scan_order=np.argsort(-weights, kind="stable").astype(np.int32),
        bits=factors.shape[1] - 1,
    )


def best_by_code(
    queries: PackedQueries, items: PackedItems, constraints: Constraints, best: np.ndarray
) -> None:
    """Fill each query's row of `best` with its best permitted items, best first.

    The scores are those of the codes, and the result is exact. The search goes through the items in *tiles*,
    runs of consecutive items, and skips a tile whose upper bound, or *ceiling*, is too low for the query's
    list.

    `items` must be `arranged` in their scan order, and so must the columns of `queries.base_scores`.
    """
    tile_edges = items.tile_edges()
    scan(queries, items, tile_edges, _ceilings(queries, items, tile_edges), constraints, best)


def _ceilings(queries: PackedQueries, items: PackedItems, tile_edges: np.ndarray) -> np.ndarray:
    """Return queries × tiles, with an upper bound on the query's score of any item in the tile.

    A tile is the items between two `tile_edges`, and the search skips it if its bound is too low. The bound
    adds the largest of each of a score's three terms: the base score, which the queries of one user profile
    share; the score of the item's profile; and the products of the query's codes with the item's.
    """
    max_base_scores = np.maximum.reduceat(queries.base_scores, tile_edges[:-1], axis=1)[
        queries.base_score_rows
    ]
    cumulative_x = np.append(0, np.cumsum(queries.feature_values, dtype=float))
    x_sums = np.diff(cumulative_x[queries.indptr])  # Each query's Σ x over its codes.
    max_code_scores = x_sums * items.bits * items.scales.max()  # Equal codes have the product `bits`.
    max_above_base = max_code_scores + queries.item_profile_scores.max(axis=1, initial=0)
    # The margin keeps a bound above the scores, which round differently.
    base_ceilings = max_base_scores + ROUNDING_MARGIN * np.abs(max_base_scores)
    return (base_ceilings + (1 + ROUNDING_MARGIN) * max_above_base[:, None]).astype(np.float32)


@allocating_kernel
def scan(
    queries: PackedQueries,
    items: PackedItems,
    tile_edges: np.ndarray,
    ceilings: np.ndarray,
    constraints: Constraints,
    best: np.ndarray,
) -> None:
    """Fill each query's row of `best` with its best permitted items by code, best first.

    All queries go through one *tile* at a time: the items between two `tile_edges`, which stay in the CPU's
    cache. `ceilings` is queries × tiles of upper bounds on the scores, and −∞ makes a query skip the tile.

    `items` must be `arranged` in the order of the search, and so must the columns of `queries.base_scores`.
    """
    query_count = len(best)
    # Each query's heap: its keys, its items, and its threshold.
    lists = _Lists(new_heap(best.size).reshape(best.shape), best, np.full(query_count, -np.inf, np.float32))
    # Working arrays for one tile: its codes as bytes, a mark for each near code, and the marked offsets.
    near_buffers = _NearBuffers(
        np.zeros((len(items.words), 8, TILE_SIZE), np.uint8),
        np.empty(TILE_SIZE, np.uint8),
        np.empty(TILE_SIZE, np.int32),
    )
    score_buffer = np.empty(TILE_SIZE, np.float32)
    plans = np.empty(query_count, np.int32)
    for tile in range(len(tile_edges) - 1):
        start = tile_edges[tile]
        stop = tile_edges[tile + 1]
        # Each query plans to skip the tile, to score only the codes near its own, or to score every item. The
        # next two calls each serve the queries with one kind of plan.
        _plan_tile(queries, items, start, stop, ceilings[:, tile], constraints, lists, plans)
        _offer_near_items(queries, items, start, stop, plans, constraints, near_buffers, lists)
        _offer_whole_tile(queries, items, start, stop, plans, constraints, score_buffer, lists)
    for query in range(query_count):
        sort_heap(lists.keys[query], best[query])


@kernel
def _plan_tile(
    queries: PackedQueries,
    items: PackedItems,
    start: int,
    stop: int,
    ceilings: np.ndarray,
    constraints: Constraints,
    lists: _Lists,
    plans: np.ndarray,
) -> None:
    """Decide how each query searches the items at the positions `start` to `stop`, and write that to `plans`.

    A plan is `_SKIP_TILE`, `_SCORE_WHOLE_TILE`, or the most bits in which an item may differ from the
    query's first code and still reach the query's list.

    `ceilings` has each query's upper bound on its scores of these items, which assumes that no bit differs.
    """
    best_tie_rank = constraints.tie_rank[items.scan_order[start]]
    scale = items.scales[start]
    for position in range(start, stop):
        best_tie_rank = min(best_tie_rank, constraints.tie_rank[items.scan_order[position]])
        scale = max(scale, items.scales[position])

    for query in range(len(plans)):
        ceiling = ceilings[query]
        slack = ceiling - lists.thresholds[query]
        # `loses_tie`: the bound is 0, and no item here has the tie rank to enter the list with that score.
        if ceiling == -np.inf or slack < 0 or loses_tie(ceiling, best_tie_rank, lists.keys[query]):
            plans[query] = _SKIP_TILE
            continue
        first_code = queries.indptr[query]
        has_code = first_code < queries.indptr[query + 1]
        # A differing bit lowers the product of two codes by 2, and so the score by this much.
        cost_per_bit = 2 * queries.feature_values[first_code] * scale if has_code else 0
        # Finding the near codes first pays off only if few are near, so only a small share of the bits may
        # differ.
        if slack < _NEAR_SHARE * items.bits * cost_per_bit:
            plans[query] = int(slack / cost_per_bit)
        else:
            plans[query] = _SCORE_WHOLE_TILE


@kernel
def _offer_near_items(
    queries: PackedQueries,
    items: PackedItems,
    start: int,
    stop: int,
    plans: np.ndarray,
    constraints: Constraints,
    buffers: _NearBuffers,
    lists: _Lists,
) -> None:
    """Score only the items whose codes are near a query's, and offer them to the query's heap in `lists`.

    The items are the *tile* at the positions `start` to `stop`. A query's plan is the most bits in which an
    item may differ from the query's first code and still reach its list. Queries with another kind of plan
    are left out.
    """
    tile_size = stop - start
    # The compiler would not vectorise the remainder of a loop, so the marks fill whole registers.
    padded_size = (tile_size + _REGISTER_BYTES - 1) // _REGISTER_BYTES * _REGISTER_BYTES
    is_near = buffers.is_near[:padded_size]
    has_code_bytes = False
    for query in range(len(plans)):
        if plans[query] in (_SKIP_TILE, _SCORE_WHOLE_TILE):
            continue
        # Once for the tile: differing bits are counted faster in bytes than in words.
        if not has_code_bytes:
            _cut_into_bytes(items.words, start, stop, buffers.code_bytes)
            has_code_bytes = True
        first_code = queries.words[queries.indptr[query]]
        _mark_near_codes(first_code, buffers.code_bytes, np.uint8(plans[query]), is_near)
        near_count = _list_marked(buffers.is_near, tile_size, buffers.near_offsets)
        for near in range(near_count):
            position = start + buffers.near_offsets[near]
            score = _score_item(queries, query, items, position)
            item = items.scan_order[position]
            if score >= lists.thresholds[query] and permits(constraints, query, item):
                offer_item(lists.keys[query], lists.items[query], score, item, constraints)
                lists.thresholds[query] = threshold_of(lists.keys[query])


@allocating_kernel
def _offer_whole_tile(
    queries: PackedQueries,
    items: PackedItems,
    start: int,
    stop: int,
    plans: np.ndarray,
    constraints: Constraints,
    score_buffer: np.ndarray,
    lists: _Lists,
) -> None:
    """Score all items at the positions `start` to `stop` for each query whose plan is `_SCORE_WHOLE_TILE`.

    The items are then offered to the query's heap in `lists`. A score is the base score, which the queries of
    one user profile share, plus the score of the item's profile, plus x · scale · ⟨code, the item's code⟩ for
    each of the query's codes: those of its user's id, contexts and session.
    """
    sums = score_buffer[: stop - start]
    scales = items.scales[start:stop]
    profiles = items.profiles[start:stop]
    tile_items = items.scan_order[start:stop]
    for query in range(len(plans)):
        if plans[query] != _SCORE_WHOLE_TILE:
            continue
        # To save a copy, `scores` is a view of the base scores until a first term is added into `sums`.
        scores = queries.base_scores[queries.base_score_rows[query]][start:stop]
        threshold = lists.thresholds[query]
        may_enter = True
        if queries.item_profile_scores.shape[1] > 0:
            _add_profile_scores(scores, queries.item_profile_scores[query], profiles, sums)
            scores = sums
        for code in range(queries.indptr[query], queries.indptr[query + 1]):
            x_value = queries.feature_values[code]
            for word in range(len(items.words)):
                query_word = queries.words[code, word]
                item_words = items.words[word][start:stop]
                word_bits = min(64, items.bits - 64 * word)
                # Whether any sum reaches the threshold. Only the last call's answer counts, when the sums are
                # complete.
                may_enter = _add_word_products(
                    scores, query_word, item_words, word_bits, x_value, scales, threshold, sums
                )
                scores = sums
        if may_enter:
            lists.thresholds[query] = offer_items(
                lists.keys[query], lists.items[query], scores, tile_items, constraints, query
            )


@kernel
def _cut_into_bytes(words: np.ndarray, start: int, stop: int, code_bytes: np.ndarray) -> None:
    """Copy the codes at the positions `start` to `stop` into `code_bytes`, as words × 8 bytes × items.

    Differing bits are counted faster in that layout, since a vector register holds more bytes than words.
    """
    for word in range(len(words)):
        for byte in range(8):
            for offset in range(stop - start):
                # An unsigned index spares numba's test for a negative index.
                position = np.uint64(start + offset)
                code_bytes[word, byte, offset] = words[word, position] >> np.uint64(8 * byte)


@kernel
def _mark_near_codes(
    query_code: np.ndarray, code_bytes: np.ndarray, max_distance: np.uint8, is_near: np.ndarray
) -> None:
    """Set `is_near` to 1 for each item whose code is within `max_distance` bits of the query's, or else to 0.

    `query_code` is 64-bit words, and `code_bytes` has the items' codes as words × 8 bytes × items. Only the
    marked items are then scored. The distances are summed in `is_near` itself, which holds bytes. A distance
    of 256 wraps to 0, which only means that one item is scored needlessly.
    """
    is_near[:] = 0
    for word in range(len(code_bytes)):
        query_word = query_code[word]
        for offset in range(len(is_near)):
            distance = is_near[offset]
            for byte in range(8):
                query_byte = np.uint8(query_word >> np.uint64(8 * byte))
                differing_bits = np.uint8(code_bytes[word, byte, offset] ^ query_byte)
                distance = np.uint8(distance + _popcount(differing_bits))
            is_near[offset] = distance
    for offset in range(len(is_near)):
        is_near[offset] = is_near[offset] <= max_distance


@kernel
def _list_marked(marks: np.ndarray, size: int, offsets: np.ndarray) -> int:
    """Write the indices of the ones in `marks[:size]` to `offsets`, and return how many there are.

    `marks` has a byte of 0 or 1 for each item, and is read eight bytes at a time.
    """
    words = marks.view(np.uint64)
    count = 0
    for run in range((size + 31) // 32):
        # Most runs of 32 marks are all zeros, which four words show at once.
        if words[4 * run] | words[4 * run + 1] | words[4 * run + 2] | words[4 * run + 3]:
            for offset in range(32 * run, min(32 * run + 32, size)):
                # To avoid a branch, every index is written, and the next overwrites an unmarked one.
                offsets[np.uint64(count)] = offset
                count += marks[np.uint64(offset)]
    return count


@kernel
def _score_item(queries: PackedQueries, query: int, items: PackedItems, position: int) -> np.float32:
    """Return a query's score by the codes of the item at one position of the search order.

    It is the base score, which the queries of one user profile share, plus the score of the item's profile if
    items have features, plus x · scale · ⟨code, the item's code⟩ for each of the query's codes: those of its
    user's id, contexts and session. Codes are packed into 64-bit words, of which the last may be partly
    filled.
    """
    score = queries.base_scores[queries.base_score_rows[query], position]
    if queries.item_profile_scores.shape[1] > 0:
        score += queries.item_profile_scores[query, items.profiles[position]]
    for code in range(queries.indptr[query], queries.indptr[query + 1]):
        for word in range(len(items.words)):
            word_bits = min(64, items.bits - 64 * word)
            product = code_product(queries.words[code, word], items.words[word, position], word_bits)
            score += queries.feature_values[code] * items.scales[position] * product
    return score


@kernel
def _add_word_products(
    scores: np.ndarray,
    query_word: np.uint64,
    item_words: np.ndarray,
    bits: int,
    x_value: np.float32,
    scales: np.ndarray,
    threshold: np.float32,
    sums: np.ndarray,
) -> bool:
    """Add one 64-bit word of a query's code to each item's score, and say if any sum reaches the threshold.

    `sums` becomes `scores` + x · the item's scale · ⟨query's word, item's word⟩, where x is the value of the
    query's feature, and the words hold `bits` bits. An item without a code has the scale 0.

    `sums` may be `scores` itself. That case has a loop of its own, since the compiler vectorises a loop over
    two arrays only if they do not overlap.
    """
    any_reaches = np.int32(0)
    if scores.ctypes.data == sums.ctypes.data:
        for item in range(len(sums)):
            sums[item] += x_value * scales[item] * code_product(query_word, item_words[item], bits)
            any_reaches = np.int32(any_reaches | np.int32(sums[item] >= threshold))
    else:
        for item in range(len(sums)):
            product = code_product(query_word, item_words[item], bits)
            sums[item] = scores[item] + x_value * scales[item] * product
            any_reaches = np.int32(any_reaches | np.int32(sums[item] >= threshold))
    return bool(any_reaches)


@kernel
def code_product(word: np.uint64, other_word: np.uint64, bits: int) -> np.float32:
    """Return ⟨b, b′⟩ = bits − 2 · (the bits that differ), for two packed words that hold so many bits."""
    distance = np.int32(_popcount(word ^ other_word))
    return np.float32(np.int32(bits - 2 * distance))


@kernel
def _add_profile_scores(
    scores: np.ndarray, profile_scores: np.ndarray, item_profiles: np.ndarray, sums: np.ndarray
) -> None:
    """Set `sums` to each item's score plus `profile_scores` of its profile: what its features add."""
    for item in range(len(sums)):
        # An unsigned index spares numba's test for a negative index.
        sums[item] = scores[item] + profile_scores[np.uint32(item_profiles[item])]


@intrinsic
def _popcount(typing_context: Any, integer_type: Any) -> Any:
    """In a kernel, count an integer's set bits with LLVM's `ctpop`. The count has the integer's type."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        [integer] = arguments
        return builder.ctpop(integer)

    return integer_type(integer_type), generate
