"""What a failed check reports, and the error that stops the run."""

from math import sqrt
from typing import NamedTuple

from recs_core.errors import InputError, SuspectEvents

_STANDARD_DEVIATIONS = 3  # A smaller fall than this may be chance.


class Alarm(NamedTuple):
    """A check that failed."""

    finding: str  # One or more sentences.
    overrides: tuple[str, ...]  # What to give --set, if the input is right after all.
    suspects_events: bool = True  # Whether the night's new events may be the cause.


def has_fallen(count: float, expected: float, min_share: float) -> bool:
    """Say whether `count` is below `min_share` of what was expected, and by more than chance."""
    is_below_share = count < min_share * expected
    # A count of n varies by about √n, so a tiny count can fall below its share by chance.
    is_beyond_chance = expected - count > _STANDARD_DEVIATIONS * sqrt(expected)
    return is_below_share and is_beyond_chance


def refusal(alarms: list[Alarm]) -> InputError:
    """Make the error that reports all the alarms, and ends with the one flag that overrides them all."""
    lines = ["Nothing was published.", *(alarm.finding for alarm in alarms)]
    overrides = dict.fromkeys(override for alarm in alarms for override in alarm.overrides)
    if overrides:
        lines.append(
            f"If the input is right, override this guard by running again with --set {' '.join(overrides)}"
        )
    error_class = SuspectEvents if any(alarm.suspects_events for alarm in alarms) else InputError
    return error_class("\n".join(lines))


def raise_if_any(alarms: list[Alarm]) -> None:
    """Stop the run if a check has failed."""
    if alarms:
        raise refusal(alarms)
