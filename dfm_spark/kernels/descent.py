"""The problem of one user's or one item's factor, from its entries. `quadratic` solves it."""

from typing import NamedTuple

import numpy as np

from dfm_spark.kernels.objective import Objective, curvature, predict, slope
from dfm_spark.kernels.quadratic import descend
from recs_core.numerics.compiled import allocating_kernel, kernel
from recs_core.numerics.sparse import Csr
from recs_core.numerics.vectors import add_times

_MOST_ROWS = 32_768  # Of Z. Any more are summed into the square.


class Terms(NamedTuple):
    """The A and the g of each of some factors."""

    a: np.ndarray
    g: np.ndarray


@allocating_kernel
def update_ids(
    factors: np.ndarray,
    indptr: np.ndarray,
    entries: Csr,
    own: np.ndarray,
    other: np.ndarray,
    other_gram: np.ndarray,
    delegates: np.ndarray,
    weighted: bool,
    objective: Objective,
) -> None:
    """Update each user's (or item's) factor in place. They share no row, so each has its own problem.

    Owner i has the rows `indptr[i]:indptr[i + 1]` of `entries` and of `own`: a user's queries, or an item.
    """
    size, all_pairs = factors.shape[1], other_gram.astype(np.float32)
    a, g = np.empty((size, size), np.float32), np.empty(size, np.float32)
    room = np.empty((_MOST_ROWS, size), np.float32)
    for owner, factor in enumerate(factors):
        first, stop = indptr[owner], indptr[owner + 1]
        if entries.indptr[stop] > entries.indptr[first]:
            _all_pairs(first, stop, entries, own, all_pairs, a, g)
            z = _add_entries(first, stop, entries, factor, own, other, objective, a, g, room)
            _settle(factor, a, z, g, delegates[owner], weighted, objective)


@allocating_kernel
def add_terms(
    factors: np.ndarray, entries: Csr, own: np.ndarray, other: np.ndarray, objective: Objective, terms: Terms
) -> None:
    """Add these entries to the A and g of each item, for items whose entries arrive in parts."""
    room = np.empty((_MOST_ROWS, factors.shape[1]), np.float32)
    for item, factor in enumerate(factors):
        a, g = terms.a[item], terms.g[item]
        _add_square(a, _add_entries(item, item + 1, entries, factor, own, other, objective, a, g, room))


@allocating_kernel
def update_from_terms(
    factors: np.ndarray, terms: Terms, trained: np.ndarray, delegates: np.ndarray, objective: Objective
) -> None:
    for item in range(len(factors)):
        if trained[item]:
            _settle(
                factors[item], terms.a[item], factors[:0], terms.g[item], delegates[item], True, objective
            )


@allocating_kernel
def _add_entries(
    first: int,
    stop: int,
    entries: Csr,
    factor: np.ndarray,
    own: np.ndarray,
    other: np.ndarray,
    objective: Objective,
    a: np.ndarray,
    g: np.ndarray,
    room: np.ndarray,
) -> np.ndarray:
    """Add these queries' entries to g. Returns their rows of Z, less those that `a` took for lack of room."""
    held = 0
    for query in range(first, stop):
        for start in range(entries.indptr[query], entries.indptr[query + 1], len(room)):
            end = min(start + len(room), entries.indptr[query + 1])
            if held + end - start > len(room):
                _add_square(a, room[:held])
                held = 0
            z = room[held : held + end - start]
            _fetch(other, entries.indices[start:end], z)
            _differentiate(z, entries.values[start:end], factor, own[query], objective, g)
            held += len(z)
    return room[:held]


@kernel
def _fetch(towers: np.ndarray, wanted: np.ndarray, found: np.ndarray) -> None:
    """Copy the towers and do nothing else, so that the processor can wait for several at once."""
    for row in range(len(wanted)):
        source, target = towers[wanted[row]], found[row]
        for place in range(len(target)):
            target[place] = source[place]


@kernel
def _differentiate(
    facing: np.ndarray,
    values: np.ndarray,
    factor: np.ndarray,
    own: np.ndarray,
    objective: Objective,
    g: np.ndarray,
) -> None:
    """Add to g, and turn each facing tower into the derivative of ŷ, times the root of its curvature."""
    bits, scale = len(factor) - 1, np.float32(objective.scale)
    for entry in range(len(values)):
        z, value = facing[entry], values[entry]
        pull = np.float32(slope(value, predict(own, z, objective.scale), objective))
        root = np.float32(np.sqrt(curvature(value, objective)))
        if not objective.ranking:  # The factor also pairs with the rest of its own tower.
            for bit in range(bits):
                z[bit] += own[bit] - factor[bit]
        for bit in range(bits):
            g[bit] += pull * scale * z[bit]
            z[bit] *= root * scale
        g[bits] += pull
        z[bits] = root


@allocating_kernel
def _add_square(a: np.ndarray, z: np.ndarray) -> None:
    if len(z):
        add_times(a.ravel(), np.float32(1), np.dot(z.T, z).ravel())


@allocating_kernel
def _settle(
    factor: np.ndarray,
    a: np.ndarray,
    z: np.ndarray,
    g: np.ndarray,
    delegate: np.ndarray,
    weighted: bool,
    objective: Objective,
) -> None:
    """Add the penalties to the loss's A and g, and descend."""
    for place in range(len(factor)):
        strength = objective.ridge if place < len(factor) - 1 else objective.penalty
        a[place, place] += strength
        g[place] += strength * factor[place]
    for bit in range(len(delegate)):
        g[bit] -= objective.balance * delegate[bit]
    descend(factor, a, z, g, objective.binary, weighted)


@allocating_kernel
def _all_pairs(
    first: int, stop: int, entries: Csr, own: np.ndarray, other_gram: np.ndarray, a: np.ndarray, g: np.ndarray
) -> None:
    """Start A and g from the ŷ² of every pair that these rows are in."""
    summed, count = np.zeros(len(g), np.float32), np.float32(0)
    for row in range(first, stop):
        if entries.indptr[row + 1] > entries.indptr[row]:
            add_times(summed, np.float32(1), own[row])
            count += np.float32(1)
    for place in range(len(g)):
        total = count * other_gram[place, -1]
        for other in range(len(g)):
            a[place, other] = count * other_gram[place, other]
            total += other_gram[place, other] * summed[other]
        g[place] = total
