"""The guard, which refuses to replace a good run with one built on a broken input batch."""

from math import sqrt
from typing import NamedTuple

from recs_core.config.runs import GuardSettings
from recs_core.errors import InputError
from recs_core.storage.entries import Entry

_STANDARD_DEVIATIONS = 3  # A smaller fall than this may be chance.


class _WatchedCount(NamedTuple):
    """A count that must not fall far from one run to the next."""

    key: str  # In the manifest's "guard".
    description: str
    setting: str
    min_share: float  # Of the previous run's count.


def refuse_large_falls(
    counts: dict[str, int], previous: Entry | None, settings: GuardSettings, has_history: bool = False
) -> None:
    """Raise an error if the recent events or the users to serve have fallen far since the `previous` run.

    This is the guard, which keeps a broken input from replacing good lists. `counts` has those two numbers
    for the new dataset, and `settings` the share of its previous value that each must reach. With a history,
    the error also says how to drop the input batch.
    """
    if previous is None:
        return
    watched_counts = [
        _WatchedCount("last_week", "events in the log's last week", "guard.events", settings.events),
        _WatchedCount("served", "users to serve", "guard.users", settings.users),
    ]
    falls = []
    overrides = []
    for watched in watched_counts:
        count = counts[watched.key]
        previous_count = previous.manifest["guard"][watched.key]
        if _is_large_fall(count, previous_count, watched.min_share):
            falls.append(f"{count:,} {watched.description}, against {previous_count:,}")
            overrides.append(f"{watched.setting}=0")
    if not falls:
        return

    advice = "Check the delivery."
    if has_history:
        advice += " If it is wrong, take it out of the history: see --list-deliveries and --drop-delivery."
    raise InputError(
        f"Nothing was published: there are {' and '.join(falls)} in the previous run "
        f"({previous.manifest['period']}). {advice} If it is right, override this "
        f"guard by running again with --set {' '.join(overrides)}"
    )


def _is_large_fall(count: int, previous_count: int, min_share: float) -> bool:
    """Say whether `count` is below `min_share` of the previous count, and has fallen by more than chance."""
    is_below_share = count < min_share * previous_count
    # A count of n varies by about √n, so a tiny count can fall below its share by chance.
    is_beyond_chance = previous_count - count > _STANDARD_DEVIATIONS * sqrt(previous_count)
    return is_below_share and is_beyond_chance
