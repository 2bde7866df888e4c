"""The array side of a hold-out split: choosing random pairs, and turning held-out events into labels."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recs_core.numerics.events import EventBlock, pair_weights
from recs_core.numerics.hash_sampling import hash_ids, hash_keys
from recs_core.numerics.item_index import ItemMapping
from recs_core.numerics.sparse import Csr

_HELD_OUT_SHARE_OF_PAIRS = 0.2


class Labels(NamedTuple):
    """The items that a block's sampled users chose in the held-out events. Each field has a row per user."""

    users: pa.Array  # The ids of the users who have a label.
    hashes: np.ndarray  # A random number in [0, 1), which orders the users whatever their blocks.
    weights: Csr  # users × the training split's items. Column −1 is any item that the training split lacks.
    contexts: pa.StructArray | None = None  # The context to score the user in.


def random_pairs(events: EventBlock, share_of_users: float, seed: int) -> np.ndarray:
    """Sample a share of the users, and mark all the events on a random fifth of each sampled user's items.

    The marked events are the ones to hold out from a log that has no times.
    """
    user_hashes = hash_ids(events.users, seed)[events.user_rows]
    # The bits of the user's hash plus the item's index give all events of one user and item the same key.
    pair_keys = user_hashes.view(np.uint64) + events.items.astype(np.uint64)
    is_sampled_user = user_hashes < share_of_users
    is_sampled_pair = hash_keys(pair_keys, seed) < _HELD_OUT_SHARE_OF_PAIRS
    return is_sampled_user & is_sampled_pair


def is_label(events: EventBlock) -> np.ndarray:
    """Mark the events that would count as labels: those of a target kind that have a positive net weight.

    A target kind is one that the lists are to predict, such as a purchase and not a view.
    """
    return events.is_target & (events.net_weights > 0)


def labels_in(
    held_out: EventBlock, seed: int, mapping: ItemMapping, default_context: dict[str, str | None]
) -> Labels:
    """Gather the labels in a block of held-out events. A label's weight is that of the pair's latest event.

    `mapping` leads to the training split's item index. `default_context` is the model's, with a value
    for each context column, and is empty if the model uses no contexts.

    The result has a row for each user with a label: the id, a random number to sample users by, the labels'
    weights by item, and any context to score the user in. An item that the training split lacks has column
    −1.
    """
    events = held_out.after_refunds()
    events = events.filter(is_label(events))
    contexts = None
    if default_context:
        # Another seed keeps this sample independent of the samples of users.
        events, contexts = _choose_contexts(events, default_context, seed + 2)

    labelled_rows = np.flatnonzero(events.has_events)
    shape = (len(events.users), events.catalogue_size)
    weights = pair_weights(events.user_rows, events.items, events.weights, "latest", shape).take(
        labelled_rows
    )
    weights = weights._replace(indices=mapping.translate(weights.indices), width=mapping.target_size)
    user_ids = events.users.take(labelled_rows)
    return Labels(user_ids, hash_ids(user_ids, seed), weights, contexts)


def _choose_contexts(
    events: EventBlock, default_context: dict[str, str | None], seed: int
) -> tuple[EventBlock, pa.StructArray]:
    """Choose a context for each user who has events. Return the events that remain labels, and the contexts.

    Half of the users get the context of a random one of their events, and keep only the events in it.
    The others get the default context, and keep all events. A ranker that had met only the default context
    would misjudge the model's scores in any other.
    """
    event_users = events.user_rows
    has_events = events.has_events
    # A doubled hash gives two random numbers: its whole part picks the half, and its fraction the event.
    doubled_hashes = 2 * hash_ids(events.users, seed)
    gets_event_context = doubled_hashes < 1
    fractions = doubled_hashes % 1
    # For each user, the position of their first event plus a random offset among their events.
    picked_events = events.indptr[:-1] + (fractions * np.diff(events.indptr)).astype(int)

    is_in_picked_context = np.ones(len(event_users), bool)
    context_columns = []
    for values, default_value in zip(events.contexts, default_context.values(), strict=True):
        # Each event's value as a number, with −1 for null, so that two nulls count as equal.
        codes = values.indices.fill_null(-1).to_numpy()
        is_in_picked_context &= codes == codes[picked_events[event_users]]
        picked_values = values.take(picked_events[has_events]).cast(pa.string())
        default = pa.scalar(default_value, pa.string())
        context_columns.append(pc.if_else(gets_event_context[has_events], picked_values, default))

    is_kept = is_in_picked_context | ~gets_event_context[event_users]
    return events.filter(is_kept), pa.StructArray.from_arrays(context_columns, list(default_context))
