"""The retention record: what is to be deleted from the event store, and from when.

Runs leave out expired events and dropped input batches at once. The rows stay on disk for a grace period,
`history.grace_days`, so that a mistake can be undone.
"""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from recs_core.config.periods import to_microseconds
from recs_core.storage.location import Location
from recs_core.storage.records import read_record

BEFORE_ALL_EVENTS = -(2**63)  # As a cutoff time, this expires or deletes nothing.
_FILE = "_retention.json"
_FORMAT = 1


@dataclass
class Retention:
    """The pending deletions, each with the time at which its grace period ends."""

    # Cutoff time -> end of grace. The events before a cutoff have counted as expired in every run since the
    # one that recorded the cutoff. The file calls cutoffs "horizons".
    expiries: dict[int, int] = field(default_factory=dict)
    # Id of a dropped input batch -> end of grace.
    drops: dict[int, int] = field(default_factory=dict)
    # Of those, the ids that the guard has set aside -> whether the input batch's own rows failed a check.
    set_aside: dict[int, bool] = field(default_factory=dict)

    @staticmethod
    def read(home: Location) -> "Retention":
        """Read the record of pending deletions of the history in `home`. Without the file, there are none.

        "horizons" are cutoff times before which events have expired, and "dropped" are ids of input batches.
        Each is paired with the time at which its grace period ends.
        """
        remedy = "Restore it. Without it nothing is lost, but dropped deliveries may count again."
        record = read_record(home / _FILE, ["horizons", "dropped"], remedy, _FORMAT)
        if not record:
            return Retention()
        return Retention(
            expiries=dict(record["horizons"]),
            drops=dict(record["dropped"]),
            set_aside=dict(record.get("set_aside", [])),
        )

    def write(self, home: Location) -> None:
        """Replace the record of pending deletions of the history in `home`.

        "horizons" are cutoff times before which events have expired, and "dropped" are ids of input batches.
        Each is stored as a pair with the end of its grace period, since JSON's keys would be text.
        """
        record = {
            "format_version": _FORMAT,
            "horizons": sorted(self.expiries.items()),
            "dropped": sorted(self.drops.items()),
            "set_aside": sorted(self.set_aside.items()),
        }
        (home / _FILE).replace_json(record)

    def deletable_before(self, expired_before: int) -> int:
        """Return the time before which a run may delete events, given that run's own expiry cutoff.

        An event is deletable if its grace period has ended, and the run still counts the event as expired.
        """
        # Each cutoff is a time before which an earlier run counted the events as expired.
        cutoffs_past_grace = [cutoff for cutoff, grace_end in self.expiries.items() if grace_end <= now()]
        return min(expired_before, max(cutoffs_past_grace, default=BEFORE_ALL_EVENTS))

    def drops_past_grace(self) -> set[int]:
        """Return the ids of the dropped input batches whose rows may be deleted."""
        return {input_batch_id for input_batch_id, grace_end in self.drops.items() if grace_end <= now()}

    def record_expiry(self, expired_before: int, grace_end: int) -> None:
        """Record that a run counted the events before `expired_before` as expired.

        They may be deleted from `grace_end` on. `expiries` maps each such cutoff time to its end of grace.
        The run used all later events, so any later cutoff on record is lowered to the run's. Cutoffs that
        become equal keep the earliest end of grace. With no grace period over yet:

            {March: 10th, May: 12th} and a run with (April, 20th) give {March: 10th, April: 12th}
        """
        deletable_before = self.deletable_before(expired_before)
        expiries: dict[int, int] = {}
        for cutoff, cutoff_grace_end in [*self.expiries.items(), (expired_before, grace_end)]:
            lowered = min(cutoff, expired_before)
            is_superseded = lowered < deletable_before  # A later cutoff is past its grace already.
            # `BEFORE_ALL_EVENTS` is the cutoff of a run in which nothing expires, and needs no record.
            if not is_superseded and lowered != BEFORE_ALL_EVENTS:
                expiries[lowered] = min(expiries.get(lowered, cutoff_grace_end), cutoff_grace_end)
        self.expiries = expiries

    def drop(self, input_batch_id: int, grace_end: int) -> None:
        """Mark an input batch as dropped: runs leave it out, and from `grace_end` on may delete its rows.

        A second drop does not extend the grace period.
        """
        self.drops.setdefault(input_batch_id, grace_end)

    def put_aside(self, input_batch_id: int, grace_end: int, is_faulty: bool) -> None:
        """Drop an input batch that the guard has stopped. It `is_faulty` if its own rows failed a check."""
        self.drop(input_batch_id, grace_end)
        self.set_aside[input_batch_id] = is_faulty

    def cancel_drop(self, input_batch_id: int) -> None:
        """Make an input batch count again, if it is dropped or set aside."""
        self.drops.pop(input_batch_id, None)
        self.set_aside.pop(input_batch_id, None)

    def dropped_by_a_user(self) -> set[int]:
        """Return the ids of the input batches that --drop-delivery has taken out."""
        return self.drops.keys() - self.set_aside.keys()

    def faulty_ids(self) -> set[int]:
        """Return the ids of the input batches that the guard has set aside for a fault in their own rows."""
        return {input_batch_id for input_batch_id, is_faulty in self.set_aside.items() if is_faulty}


def now() -> int:
    """Return the current time, in microseconds since 1970."""
    return to_microseconds(datetime.now(UTC))
