"""A *refund* is an event with a negative weight. It cancels earlier events of its user and item.

    one user's weights on one item, by time    [2, 3, −4, 1]
    their net weights                          [1, 0,  0, 1]

Weights cancel before they decay, or a late refund would outweigh its purchase.
"""

import numpy as np

from recs_core.numerics.compiled import allocating_kernel

_ROUNDING_SHARE = 1e-5  # So small a share of a weight is left by float32 rounding, and not by the user.


@allocating_kernel
def cancel_refunds(pair_starts: np.ndarray, times: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each event's net weight: what refunds leave of a positive weight, and else zero.

    A refund takes from its pair's latest events first, including those of its own time. It never takes from
    a later event, since its purchase may be older than the log.

    The events are sorted by pair, time and weight, and `pair_starts` has the position of each pair's first.
    """
    net_weights = np.zeros(len(weights), np.float32)
    stop = len(weights)
    for start in pair_starts[::-1]:
        refunded = 0.0  # What the pair's later refunds have yet to cancel.
        # Each turn takes the events of one time, from the pair's latest time to its first.
        while stop > start:
            first = stop - 1
            while first > start and times[first - 1] == times[first]:
                first -= 1
            for event in range(first, stop):
                refunded += max(-weights[event], 0.0)
            for event in range(stop - 1, first - 1, -1):
                weight = max(weights[event], 0.0)
                cancelled = min(weight, refunded)
                refunded -= cancelled
                if weight - cancelled > _ROUNDING_SHARE * weight:
                    net_weights[event] = weight - cancelled
            stop = first
    return net_weights
