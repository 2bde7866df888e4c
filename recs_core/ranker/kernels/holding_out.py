"""Dividing a block's events into those that a model may see, and the choices that it is to foresee."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recs_core.kernels import Csr, EventBlock
from recs_core.kernels.draws import draws_of, uniform
from recs_core.kernels.events import Timeline, pair_weights

_HELD_SHARE = 0.2


class Choices(NamedTuple):
    """What the sampled users of a block went on to choose."""

    users: pa.Array
    draws: np.ndarray  # Each user's random number, which orders the users whatever their blocks.
    weights: Csr  # users × the past's items, where −1 is an item that the past lacks.
    contexts: pa.StructArray | None = None  # What each was made in.


def random_pairs(events: EventBlock, share_of_users: float, seed: int) -> np.ndarray:
    """Mark the events of a fifth of the pairs of a share of the users."""
    draws = draws_of(events.users, seed)[events.owners]
    of_pairs = uniform(draws.view(np.uint64) + events.items.astype(np.uint64), seed)
    return (draws < share_of_users) & (of_pairs < _HELD_SHARE)


def is_choice(events: EventBlock) -> np.ndarray:
    return events.aimed & (events.weights > 0)


def choices_in(
    held: EventBlock, seed: int, places: np.ndarray, usual: dict[str, str | None] | None
) -> Choices:
    """Gather the users' choices. Item i stands at `places[i]` in the past, or else −1."""
    held = held.only(is_choice(held))
    held, contexts = _in_one_context(held, usual, seed + 2) if usual else (held, None)
    rows, shape = np.flatnonzero(held.has_events), (len(held.users), held.catalogue_size)
    chosen = pair_weights(held.owners, held.items, held.weights, "latest", shape).take(rows)
    chosen = chosen._replace(indices=places[chosen.indices], width=int(np.sum(places >= 0)))
    return Choices(users := held.users.take(rows), draws_of(users, seed), chosen, contexts)


def _in_one_context(held: EventBlock, usual: dict[str, str | None], seed: int) -> tuple[EventBlock, pa.Array]:
    """Ask half of the users in the context of one of their choices, and keep only the choices made in it.

    The others get the usual one. Having met only that, a ranker would misjudge the model's scores elsewhere.
    """
    draws, owners, active = 2 * draws_of(held.users, seed), held.owners, held.has_events
    is_asked, picked = draws < 1, held.indptr[:-1] + (draws % 1 * np.diff(held.indptr)).astype(int)
    is_same, contexts = np.ones(len(owners), bool), []
    for values, otherwise in zip(held.contexts, usual.values(), strict=True):
        codes = values.indices.fill_null(-1).to_numpy()
        is_same &= codes == codes[picked[owners]]
        own = values.take(picked[active]).cast(pa.string())
        contexts.append(pc.if_else(is_asked[active], own, pa.scalar(otherwise, pa.string())))
    return held.only(is_same | ~is_asked[owners]), pa.StructArray.from_arrays(contexts, list(usual))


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
