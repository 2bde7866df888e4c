"""What is to leave the event store, and when it may. Until then it is hidden, so a slip can be undone."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from recs_core.config.periods import to_microseconds
from recs_core.storage.location import Location
from recs_core.storage.records import read_record

NEVER = -(2**63)
_FILE, _FORMAT = "_retention.json", 1


@dataclass(frozen=True)
class Retention:
    """Each horizon and each dropped delivery, with the time from which its events may be deleted.

    A horizon stands only while every run since has had it or a later one.
    """

    horizons: dict[int, int] = field(default_factory=dict)
    dropped: dict[int, int] = field(default_factory=dict)

    @staticmethod
    def read(home: Location) -> "Retention":
        remedy = "Restore it. Without it nothing is lost, but dropped deliveries may count again."
        record = read_record(home / _FILE, ["horizons", "dropped"], remedy, _FORMAT)
        return Retention(dict(record["horizons"]), dict(record["dropped"])) if record else Retention()

    def write(self, home: Location) -> None:
        pairs = {name: sorted(due.items()) for name, due in vars(self).items()}
        (home / _FILE).replace_json({"format_version": _FORMAT, **pairs})

    def final_horizon(self, horizon: int) -> int:
        """Return the time before which a run with this horizon may delete events."""
        return min(horizon, max((x for x, due in self.horizons.items() if due <= now()), default=NEVER))

    def final_drops(self) -> set[int]:
        return {delivery for delivery, due in self.dropped.items() if due <= now()}

    def after_a_run(self, horizon: int, due: int) -> "Retention":
        """Note a run's horizon. It takes back the later ones, and makes the final ones into one."""
        final, horizons = self.final_horizon(horizon), dict[int, int]()
        for earlier, its_due in [*self.horizons.items(), (horizon, due)]:
            if (lowered := min(earlier, horizon)) >= final and lowered != NEVER:
                horizons[lowered] = min(horizons.get(lowered, its_due), its_due)
        return replace(self, horizons=horizons)


def now() -> int:
    return to_microseconds(datetime.now(UTC))
