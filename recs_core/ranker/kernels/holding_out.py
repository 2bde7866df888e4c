"""Dividing a block's events into those that a model may see, and the choices that it is to foresee."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recs_core.kernels import Csr, EventBlock
from recs_core.kernels.draws import draws_of, uniform
from recs_core.kernels.events import Timeline, pair_weights

_HELD_SHARE = 0.2


class Choices(NamedTuple):
    """What the sampled users of a block went on to choose."""

    users: pa.Array
    draws: np.ndarray  # Each user's random number, which orders the users whatever their blocks.
    weights: Csr  # users × the past's items, where −1 is an item that the past lacks.


def random_pairs(events: EventBlock, share_of_users: float, seed: int) -> np.ndarray:
    """Mark the events of a fifth of the pairs of a share of the users."""
    draws = draws_of(events.users, seed)[events.owners]
    of_pairs = uniform(draws.view(np.uint64) + events.items.astype(np.uint64), seed)
    return (draws < share_of_users) & (of_pairs < _HELD_SHARE)


def is_choice(events: EventBlock) -> np.ndarray:
    return events.aimed & (events.weights > 0)


def choices_in(held: EventBlock, share_of_users: float, seed: int, places: np.ndarray) -> Choices:
    """Gather the choices of a share of the users. Item i stands at `places[i]` in the past, or else −1."""
    held = held.only(is_choice(held))
    active = np.flatnonzero(held.has_events)
    draws = draws_of(held.users.take(active), seed)
    rows, shape = active[draws < share_of_users], (len(held.users), held.catalogue_size)
    chosen = pair_weights(held.owners, held.items, held.weights, "latest", shape).take(rows)
    chosen = chosen._replace(indices=places[chosen.indices], width=int(np.sum(places >= 0)))
    return Choices(held.users.take(rows), draws[draws < share_of_users], chosen)


def as_past(events: EventBlock, rows: np.ndarray, places: np.ndarray, timeline: Timeline) -> EventBlock:
    """Keep these users, among whom are all with events, and number the items as the past does."""
    return replace(
        events,
        users=events.users.take(rows),
        indptr=np.append(events.indptr[rows], events.indptr[-1]),
        items=places[events.items],
        catalogue_size=int(np.sum(places >= 0)),
        timeline=timeline,
    )
