"""Dividing a block's events into those that a model may see, and the choices that it is to foresee."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recs_core.numerics.events import EventBlock, pair_weights
from recs_core.numerics.hash_sampling import hash_ids, hash_keys
from recs_core.numerics.item_index import ItemMapping
from recs_core.numerics.sparse import Csr

_HELD_SHARE = 0.2


class Labels(NamedTuple):
    """What the sampled users of a block went on to choose."""

    users: pa.Array
    hashes: np.ndarray  # Each user's random number, which orders the users whatever their blocks.
    weights: Csr  # users × the past's items, where −1 is an item that the past lacks.
    contexts: pa.StructArray | None = None  # What each was made in.


def random_pairs(events: EventBlock, share_of_users: float, seed: int) -> np.ndarray:
    """Mark the events of a fifth of the pairs of a share of the users."""
    hashes = hash_ids(events.users, seed)[events.owners]
    of_pairs = hash_keys(hashes.view(np.uint64) + events.items.astype(np.uint64), seed)
    return (hashes < share_of_users) & (of_pairs < _HELD_SHARE)


def is_label(events: EventBlock) -> np.ndarray:
    return events.is_target & (events.weights > 0)


def labels_in(held: EventBlock, seed: int, mapping: ItemMapping, usual: dict[str, str | None]) -> Labels:
    """Gather the users' choices. `mapping` leads to the training split's item index."""
    held = held.filter(is_label(held))
    held, contexts = _in_one_context(held, usual, seed + 2) if usual else (held, None)
    rows, shape = np.flatnonzero(held.has_events), (len(held.users), held.catalogue_size)
    chosen = pair_weights(held.owners, held.items, held.weights, "latest", shape).take(rows)
    chosen = chosen._replace(indices=mapping.translate(chosen.indices), width=mapping.target_size)
    return Labels(users := held.users.take(rows), hash_ids(users, seed), chosen, contexts)


def _in_one_context(held: EventBlock, usual: dict[str, str | None], seed: int) -> tuple[EventBlock, pa.Array]:
    """Ask half of the users in the context of one of their choices, and keep only the choices made in it.

    The others get the usual one. Having met only that, a ranker would misjudge the model's scores elsewhere.
    """
    hashes, owners, active = 2 * hash_ids(held.users, seed), held.owners, held.has_events
    is_asked, picked = hashes < 1, held.indptr[:-1] + (hashes % 1 * np.diff(held.indptr)).astype(int)
    is_same, contexts = np.ones(len(owners), bool), []
    for values, otherwise in zip(held.contexts, usual.values(), strict=True):
        codes = values.indices.fill_null(-1).to_numpy()
        is_same &= codes == codes[picked[owners]]
        own = values.take(picked[active]).cast(pa.string())
        contexts.append(pc.if_else(is_asked[active], own, pa.scalar(otherwise, pa.string())))
    return held.filter(is_same | ~is_asked[owners]), pa.StructArray.from_arrays(contexts, list(usual))
