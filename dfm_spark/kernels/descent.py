"""Coordinate descent on one feature's factor.

With all else fixed, a change Δ of the factor changes the objective by 2 gᵀΔ + Δᵀ A Δ.
"""

import numpy as np

from dfm_spark.kernels.objective import Objective, curvature, predict, slope
from recs_core.kernels.compiled import allocating_kernel, kernel
from recs_core.kernels.sparse import Csr

TIE = 1e-5  # A flip that gains less than this share of its curvature gains only rounding.
_MOST_SWEEPS, _REAL_SWEEPS = 50, 4
_ENTRIES_AT_ONCE = 256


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
    starts: np.ndarray,
    entries: Csr,
    own: np.ndarray,
    other: np.ndarray,
    other_gram: np.ndarray,
    delegates: np.ndarray,
    weighted: bool,
    objective: Objective,
) -> None:
    """Update each user's (or item's) factor in place. They share no row, so each has its own problem.

    Owner i has the rows `starts[i]:starts[i + 1]` of `entries` and of `own`: a user's queries, or an item.
    """
    size = factors.shape[1]
    bits, scale = size - 1, np.float32(objective.scale)
    all_pairs = other_gram.astype(np.float32)
    a, part = np.empty((size, size), np.float32), np.empty((size, size), np.float32)
    g, within, z = np.empty(size, np.float32), np.zeros(bits, np.float32), np.ones(size, np.float32)
    batch = np.empty((_ENTRIES_AT_ONCE, size), np.float32)
    for owner, factor in enumerate(factors):
        last = entries.starts[starts[owner + 1]]
        if entries.starts[starts[owner]] == last:
            continue
        _all_pairs(starts[owner], starts[owner + 1], entries, own, all_pairs, a, g)
        held = 0
        for row in range(starts[owner], starts[owner + 1]):
            if not objective.ranking:
                for bit in range(bits):
                    within[bit] = own[row, bit] - factor[bit]
            for entry in range(entries.starts[row], entries.starts[row + 1]):
                facing, value = other[entries.columns[entry]], entries.values[entry]
                pull = np.float32(slope(value, predict(own[row], facing, objective.scale), objective))
                root = np.float32(np.sqrt(curvature(value, objective)))
                for bit in range(bits):  # z is the derivative of ŷ by the factor.
                    z[bit] = scale * (facing[bit] + within[bit])
                for place in range(size):
                    g[place] += pull * z[place]
                    batch[held, place] = root * z[place]
                held += 1
                if held == len(batch) or entry == last - 1:
                    np.dot(batch[:held].T, batch[:held], part)
                    _add(a.ravel(), part.ravel())
                    held = 0
        for place in range(size):
            strength = objective.ridge if place < bits else objective.penalty
            a[place, place] += strength
            g[place] += strength * factor[place]
        for bit in range(delegates.shape[1]):
            g[bit] -= objective.balance * delegates[owner, bit]
        descend(factor, a, g, objective.binary, weighted)


@allocating_kernel
def _all_pairs(
    first: int, stop: int, entries: Csr, own: np.ndarray, other_gram: np.ndarray, a: np.ndarray, g: np.ndarray
) -> None:
    """Start A and g from the ŷ² of every pair that these rows are in."""
    summed, count = np.zeros(len(g), np.float32), np.float32(0)
    for row in range(first, stop):
        if entries.starts[row + 1] > entries.starts[row]:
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
