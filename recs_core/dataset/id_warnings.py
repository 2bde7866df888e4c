"""Warnings of ids that are probably not what they seem: a stand-in for nobody, or one id written two ways."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recs_core.console import log
from recs_core.errors import InputError
from recs_core.numerics.arrow import indices_of
from recs_core.numerics.events import EventBlock

_EXAMPLES = 3
_HEAVY_SHARE, _HEAVY_FACTOR, _HEAVY_EVENTS = 0.05, 5, 20  # Of all events; times the others' mean; at least.
_MANY_UNLISTED = 0.2


class UserSample(NamedTuple):
    """A few telling users of a block."""

    heaviest: tuple[int, str]  # The most events that one has, and who that is.
    unlisted: list  # With events, and not in the table.
    idle: list  # The reverse.

    @staticmethod
    def of(events: EventBlock, is_listed: np.ndarray) -> "UserSample":
        counts, has_events = np.diff(events.indptr), events.has_events
        heaviest = int(counts.max()), repr(events.users[counts.argmax()].as_py())
        return UserSample(
            heaviest, *(_first(events.users, x) for x in (has_events & ~is_listed, is_listed & ~has_events))
        )


def no_shared_ids(section: str, id_in_table: object, id_in_events: object) -> InputError:
    """Make the error for a users or items table of which no id is in the events."""
    return InputError(
        f"No id in [{section}] occurs in the events: the table has ids such as {id_in_table!r}, and the events "
        f"such as {id_in_events!r}. Check {section}.id, and that both write the ids alike."
    )


def warn_of_a_heavy_user(samples: list[UserSample], events: int, users: int) -> None:
    count, user = max(sample.heaviest for sample in samples)
    if users > 1 and count >= max(
        _HEAVY_SHARE * events, _HEAVY_FACTOR * (events - count) / (users - 1), _HEAVY_EVENTS
    ):
        log.warning(
            f"The user {user} has {count / events:.0%} of all events. If that is a guest, a bot or a "
            "placeholder, leave it out with events.where."
        )


def warn_of_unlisted_users(samples: list[UserSample], unlisted: int, in_events: int) -> None:
    if unlisted > _MANY_UNLISTED * in_events:
        examples = ([x for sample in samples for x in sample[side]][:_EXAMPLES] for side in (1, 2))
        _warn("users", unlisted, in_events, *examples)  # type: ignore[call-arg]


def warn_of_unlisted_items(in_events: pa.Array, in_table: pa.Array) -> None:
    """Warn if many are missing, or if any differs from a listed one only in its zeros, case or spaces."""
    unlisted = in_events.filter(indices_of(in_events, in_table) < 0).sort()
    idle = in_table.filter(indices_of(in_table, in_events) < 0).sort()
    twins = indices_of(_bare(unlisted), _bare(in_table))
    if (twins >= 0).any():
        examples = _first(unlisted, twins >= 0), in_table.take(twins[twins >= 0][:_EXAMPLES]).to_pylist()
        _warn("items", len(unlisted), len(in_events), *examples)
    elif len(unlisted) > _MANY_UNLISTED * len(in_events):
        _warn(
            "items",
            len(unlisted),
            len(in_events),
            unlisted[:_EXAMPLES].to_pylist(),
            idle[:_EXAMPLES].to_pylist(),
        )


def _warn(table: str, unlisted: int, in_events: int, of_events: list, of_table: list) -> None:
    others = f" It has {', '.join(map(repr, of_table))}." if of_table else ""
    log.warning(
        f"{unlisted:,} of the {in_events:,} {table} in the events are not in the {table} table, such as "
        f"{', '.join(map(repr, of_events))}.{others} Check that both write the ids alike, with any "
        "leading zeros, and that no delivery has its columns swapped."
    )


def _first(ids: pa.Array, is_chosen: np.ndarray) -> list:
    return ids.take(np.flatnonzero(is_chosen)[:_EXAMPLES]).to_pylist()


def _bare(ids: pa.Array) -> pa.Array:
    is_text = pa.types.is_string(ids.type) or pa.types.is_large_string(ids.type)
    return pc.utf8_ltrim(pc.utf8_lower(pc.utf8_trim_whitespace(ids)), "0") if is_text else ids
