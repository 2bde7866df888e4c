"""Refusing to replace a good run with one from a broken delivery."""

from math import sqrt

from recs_core.config.runs import GuardSettings
from recs_core.errors import InputError
from recs_core.storage.entries import Entry

_WATCHED = {"events": ("last_week", "events in the log's last week"), "users": ("served", "users to serve")}


def guard(
    sizes: dict[str, int], previous: Entry | None, shares: GuardSettings, is_stored: bool = False
) -> None:
    if previous is None:
        return
    falls = {}
    for key, (size, title) in _WATCHED.items():
        now, before = sizes[size], previous.manifest["guard"][size]
        # The second test spares tiny counts, which swing that much by chance.
        if now < getattr(shares, key) * before and before - now > 3 * sqrt(before):
            falls[f"guard.{key}=0"] = f"{now:,} {title}, against {before:,}"
    undo = (
        "If it is wrong, take it out of the history: see --list-deliveries and --drop-delivery. " * is_stored
    )
    if falls:
        raise InputError(
            f"Nothing was published: there are {' and '.join(falls.values())} in the previous run "
            f"({previous.manifest['period']}). Check the delivery. {undo}If it is right, override this "
            f"guard by running again with --set {' '.join(falls)}"
        )
