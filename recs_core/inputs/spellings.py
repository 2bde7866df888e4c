"""Refusing ids whose spellings have two readings: 007 and 7 may be one id, or two."""

from recs_core.config.sources import EventSettings
from recs_core.errors import InputError, Remedy, SuspectEvents
from recs_core.numerics.spellings import Spellings

_DIFFERENCE = "which differ only in leading zeros, case or spaces"


def refuse_two_readings(
    role: str, settings: EventSettings, twice_in_table: Spellings | None, twice_in_events: Spellings | None
) -> None:
    """Raise if the users or items table lists an id in two spellings, or the events write one in two ways.

    `role` is "user" or "item". Two spellings in the events pass if the settings say that they are the same.
    """
    if twice_in_table:
        keep_apart = Remedy(f"events.{role}_spellings", "different")
        raise InputError(
            f"[{role}s] lists both {twice_in_table.first!r} and {twice_in_table.second!r}, {_DIFFERENCE}. "
            f"If they are one {role}, keep one row. If they are two, set {keep_apart}.",
            [keep_apart],
        )
    if twice_in_events and settings.spellings_of(role) is None:
        raise two_readings_error(role, "The events have", twice_in_events, SuspectEvents)


def two_readings_error(
    role: str, opening: str, spellings: Spellings, error_class: type[InputError] = InputError
) -> InputError:
    """Make the error that asks whether two spellings are one user or item. `opening` says where they are."""
    merge = Remedy(f"events.{role}_spellings", "same")
    keep_apart = Remedy(f"events.{role}_spellings", "different")
    # Many systems tell ids apart by case, and hardly any by zeros or spaces.
    differ_only_in_case = spellings.first.lower() == spellings.second.lower()
    return error_class(
        f"{opening} the {role}s {spellings.first!r} and {spellings.second!r}, {_DIFFERENCE}. "
        f"If they are one {role}, set {merge}. If they are two, set {keep_apart}.",
        [keep_apart, merge] if differ_only_in_case else [merge, keep_apart],
    )
