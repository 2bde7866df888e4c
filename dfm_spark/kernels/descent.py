"""Coordinate descent on one feature's factor.

With all else fixed, a change Δ of the factor changes the objective by 2 gᵀΔ + Δᵀ A Δ.
"""

from typing import NamedTuple

import numpy as np

from dfm_spark.kernels.objective import Objective, curvature, predict, slope
from recs_core.kernels import Csr, allocating_kernel, kernel

TIE = 1e-5  # A flip that gains less than this share of its curvature gains only rounding.
_MOST_SWEEPS, _REAL_SWEEPS = 50, 4
_ENTRIES_AT_ONCE = 256


class Terms(NamedTuple):
    """The A and the g of each of some factors."""

    a: np.ndarray
    g: np.ndarray


class _Scratch(NamedTuple):
    """The arrays that one factor's update works in, and the next one's reuses."""

    z: np.ndarray  # The derivative of ŷ by the factor.
    within: np.ndarray  # The rest of the factor's own tower, which counts for ratings.
    batch: np.ndarray
    product: np.ndarray


@kernel
def descend(factor: np.ndarray, a: np.ndarray, g: np.ndarray, binary: bool, weighted: bool) -> None:
    """Sweep the bits, and then the weight, until no bit flips. Keeps g up to date."""
    bits = len(factor) - 1
    for sweep in range(_MOST_SWEEPS if binary else _REAL_SWEEPS):
        flips = 0
        for place in range(bits + weighted):
            if binary and place < bits:
                if factor[place] * g[place] <= a[place, place] * (1 + TIE):
                    continue
                change, flips = np.float32(-2 * factor[place]), flips + 1
            elif a[place, place] > 0:
                change = np.float32(-g[place] / a[place, place])
            else:
                continue
            factor[place] += change
            for other in range(len(g)):
                g[other] += change * a[place, other]
        if binary and sweep and not flips:
            break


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
    a, g, scratch = np.empty((size, size), np.float32), np.empty(size, np.float32), _scratch(size)
    for owner, factor in enumerate(factors):
        first, stop = indptr[owner], indptr[owner + 1]
        if entries.indptr[stop] > entries.indptr[first]:
            _all_pairs(first, stop, entries, own, all_pairs, a, g)
            _add_entries(first, stop, entries, factor, own, other, objective, a, g, scratch)
            _settle(factor, a, g, delegates[owner], weighted, objective)


@allocating_kernel
def add_terms(
    factors: np.ndarray, entries: Csr, own: np.ndarray, other: np.ndarray, objective: Objective, terms: Terms
) -> None:
    """Add these entries to the A and g of each item, for items whose entries arrive in parts."""
    scratch = _scratch(factors.shape[1])
    for item, factor in enumerate(factors):
        _add_entries(
            item, item + 1, entries, factor, own, other, objective, terms.a[item], terms.g[item], scratch
        )


@kernel
def update_from_terms(
    factors: np.ndarray, terms: Terms, trained: np.ndarray, delegates: np.ndarray, objective: Objective
) -> None:
    for item in range(len(factors)):
        if trained[item]:
            _settle(factors[item], terms.a[item], terms.g[item], delegates[item], True, objective)


@allocating_kernel
def _scratch(size: int) -> _Scratch:
    batch, product = np.empty((_ENTRIES_AT_ONCE, size), np.float32), np.empty((size, size), np.float32)
    return _Scratch(np.ones(size, np.float32), np.zeros(size - 1, np.float32), batch, product)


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
    scratch: _Scratch,
) -> None:
    z, within, batch, product = scratch
    bits, scale, held = len(within), np.float32(objective.scale), 0
    for row in range(first, stop):
        if not objective.ranking:
            for bit in range(bits):
                within[bit] = own[row, bit] - factor[bit]
        for entry in range(entries.indptr[row], entries.indptr[row + 1]):
            facing, value = other[entries.indices[entry]], entries.values[entry]
            pull = np.float32(slope(value, predict(own[row], facing, objective.scale), objective))
            root = np.float32(np.sqrt(curvature(value, objective)))
            for bit in range(bits):
                z[bit] = scale * (facing[bit] + within[bit])
            for place in range(len(z)):
                g[place] += pull * z[place]
                batch[held, place] = root * z[place]
            held += 1
            if held == len(batch) or entry == entries.indptr[stop] - 1:
                np.dot(batch[:held].T, batch[:held], product)
                _add(a.ravel(), product.ravel())
                held = 0


@kernel
def _settle(
    factor: np.ndarray,
    a: np.ndarray,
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
    descend(factor, a, g, objective.binary, weighted)


@allocating_kernel
def _all_pairs(
    first: int, stop: int, entries: Csr, own: np.ndarray, other_gram: np.ndarray, a: np.ndarray, g: np.ndarray
) -> None:
    """Start A and g from the ŷ² of every pair that these rows are in."""
    summed, count = np.zeros(len(g), np.float32), np.float32(0)
    for row in range(first, stop):
        if entries.indptr[row + 1] > entries.indptr[row]:
            _add(summed, own[row])
            count += np.float32(1)
    for place in range(len(g)):
        total = count * other_gram[place, -1]
        for other in range(len(g)):
            a[place, other] = count * other_gram[place, other]
            total += other_gram[place, other] * summed[other]
        g[place] = total


@kernel
def _add(total: np.ndarray, addend: np.ndarray) -> None:
    for place in range(len(total)):
        total[place] += addend[place]
