"""Warnings of ids that are probably not what they seem: a placeholder user, or many that their table lacks.

An id is *unlisted* if the events have it and the users or items table does not.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recs_core.console import log
from recs_core.errors import InputError
from recs_core.numerics.events import EventBlock

_EXAMPLE_COUNT = 3
_MAX_UNLISTED_SHARE = 0.2  # Of the ids in the events.

# A user is suspiciously heavy if their events reach all three of these.
_HEAVY_SHARE_OF_EVENTS = 0.05
_HEAVY_MULTIPLE_OF_MEAN = 5  # Of the other users' mean number of events.
_HEAVY_EVENT_COUNT = 20


class HeaviestUser(NamedTuple):
    """The user with the most events in a block. Of two such tuples, the larger has more events."""

    event_count: int
    id_text: str


class UserSample(NamedTuple):
    """The few users of a block whom a warning may name."""

    heaviest: HeaviestUser
    unlisted_ids: list
    ids_without_events: list  # Of users who are in the users table.

    @staticmethod
    def of(events: EventBlock, is_listed: np.ndarray) -> "UserSample":
        """Pick the users of a block whom a warning about suspicious ids may name.

        They are the user with the most events, a few whom only the events have, and a few whom only the users
        table has. `is_listed` says of each user whether the users table has them.
        """
        event_counts = np.diff(events.indptr)
        heaviest_id = events.users[event_counts.argmax()].as_py()
        has_events = events.has_events
        return UserSample(
            heaviest=HeaviestUser(int(event_counts.max()), repr(heaviest_id)),
            unlisted_ids=_examples(events.users, has_events & ~is_listed),
            ids_without_events=_examples(events.users, is_listed & ~has_events),
        )


def no_shared_ids(section: str, id_in_table: object, id_in_events: object) -> InputError:
    """Make the error for a users or items table of which no id is in the events."""
    return InputError(
        f"No id in [{section}] occurs in the events: the table has ids such as {id_in_table!r}, and the "
        f"events such as {id_in_events!r}. Check {section}.id, and that both write the ids alike."
    )


def warn_of_a_heavy_user(samples: list[UserSample], events: int, users: int) -> None:
    """Warn if one user has far more events than the others, in a log with so many `events` and `users`.

    `samples` has each block's heaviest user, the one with the most events.
    """
    if users <= 1:
        return
    heaviest = max(sample.heaviest for sample in samples)
    events_of_others = events - heaviest.event_count
    threshold = max(
        _HEAVY_SHARE_OF_EVENTS * events,
        _HEAVY_MULTIPLE_OF_MEAN * events_of_others / (users - 1),
        _HEAVY_EVENT_COUNT,
    )
    if heaviest.event_count >= threshold:
        log.warning(
            f"The user {heaviest.id_text} has {heaviest.event_count / events:.0%} of all events. If that is "
            "a guest, a bot or a placeholder, leave it out with events.where."
        )


def warn_of_unlisted_users(samples: list[UserSample], unlisted: int, in_events: int) -> None:
    """Warn if the number of `unlisted` users is a large share of the number of users `in_events`.

    A user is unlisted if the events have them and the users table does not. `samples` has, for each block, a
    few such ids and a few that only the table has, which the warning shows side by side.
    """
    if unlisted > _MAX_UNLISTED_SHARE * in_events:
        event_examples = [user_id for sample in samples for user_id in sample.unlisted_ids]
        table_examples = [user_id for sample in samples for user_id in sample.ids_without_events]
        _warn_of_unlisted(
            "users", unlisted, in_events, event_examples[:_EXAMPLE_COUNT], table_examples[:_EXAMPLE_COUNT]
        )


def warn_of_unlisted_items(unlisted: pa.Array, count_in_events: int, without_events: pa.Array) -> None:
    """Warn if the `unlisted` items, which only the events have, are a large share of the events' items.

    The warning shows a few of them beside a few that only the table has, `without_events`.
    """
    if len(unlisted) > _MAX_UNLISTED_SHARE * count_in_events:
        event_examples = unlisted.sort()[:_EXAMPLE_COUNT].to_pylist()
        table_examples = without_events[:_EXAMPLE_COUNT].to_pylist()
        _warn_of_unlisted("items", len(unlisted), count_in_events, event_examples, table_examples)


def _warn_of_unlisted(
    table: str, unlisted_count: int, count_in_events: int, event_examples: list, table_examples: list
) -> None:
    """Warn that the users or items table lacks ids of the events, with examples from both to compare."""
    event_ids = ", ".join(map(repr, event_examples))
    table_ids = ", ".join(map(repr, table_examples))
    what_the_table_has = f" It has {table_ids}." if table_examples else ""
    log.warning(
        f"{unlisted_count:,} of the {count_in_events:,} {table} in the events are not in the {table} table, "
        f"such as {event_ids}.{what_the_table_has} Check that both write the ids alike, "
        "and that no delivery has its columns swapped."
    )


def _examples(ids: pa.Array, is_chosen: np.ndarray) -> list:
    """Return the first few of the marked ids, as Python values."""
    return ids.take(np.flatnonzero(is_chosen)[:_EXAMPLE_COUNT]).to_pylist()
