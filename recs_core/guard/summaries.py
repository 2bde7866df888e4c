"""What the guard knows of a run. A run's manifest keeps it under the key "guard", for the next run."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from recs_core.config.periods import DAY, parse_iso_time, to_datetime
from recs_core.config.settings import Settings

_DAYS_IN_A_WEEK = 7


class SourceCounts(NamedTuple):
    """What became of the rows that one run found in the events' source."""

    kept: int  # Usable rows, with their duplicates.
    filtered: int  # By `events.where` or `events.sql`.
    rejected: int

    @property
    def lost(self) -> int:
        return self.filtered + self.rejected


class ListCounts(NamedTuple):
    """The size of a run's table of recommendations."""

    lists: int
    filled_places: int


class Landmark(NamedTuple):
    """An event of a popular item, without its user. The same shop's next log has that event too."""

    item: str
    time: int


@dataclass(frozen=True)
class RunSummary:
    """A run's input and output in a few numbers. A field is None or empty if the run's manifest lacks it."""

    settings: dict[str, Any]  # As JSON.
    created: int
    events: int
    first_time: int | None  # Of the earliest event.
    latest_time: int
    last_week: int  # The events of the seven days that end with the latest event.
    last_week_days: int  # How many of those days have an event.
    served: int  # The users who are to get a list.
    eligible: int | None = None  # The items that a list may hold.
    table_rows: dict[str, int] = field(default_factory=dict)  # By the table's config section.
    source: SourceCounts | None = None
    usual_source: SourceCounts | None = None  # Of the latest run, up to this one, whose source had events.
    silent_days: float = 0  # The time since a run last saw a new event.
    landmarks: tuple[Landmark, ...] = ()
    dropped_ids: tuple[int, ...] = ()  # The history's input batches that the run left out.
    list_counts: ListCounts | None = None  # Known once the lists are written.

    def setting(self, key: str) -> Any:
        """Look up a setting such as "items.path". A missing section or key gives None."""
        section_name, name = key.split(".")
        return (self.settings.get(section_name) or {}).get(name)

    def following(self, previous: "RunSummary", new_events: int) -> "RunSummary":
        """Carry on the previous run's silence and its usual source, if the source has brought nothing."""
        has_usable_rows = self.source is not None and self.source.kept > 0
        silent_days = 0 if new_events > 0 else previous.silent_days + (self.created - previous.created) / DAY
        usual_source = self.source if has_usable_rows else previous.usual_source
        return replace(self, silent_days=silent_days, usual_source=usual_source)

    def as_json(self) -> dict[str, Any]:
        """Return the manifest's "guard", without what the manifest has under other keys."""
        return {
            "first_event": None if self.first_time is None else _iso(self.first_time),
            "last_week": self.last_week,
            "last_week_days": self.last_week_days,
            "served": self.served,
            "eligible": self.eligible,
            "table_rows": self.table_rows,
            "source": _fields_of(self.source),
            "usual_source": _fields_of(self.usual_source),
            "silent_days": self.silent_days,
            "landmarks": [f"{_iso(landmark.time)} {landmark.item}" for landmark in self.landmarks],
            "dropped": list(self.dropped_ids),
            "lists": _fields_of(self.list_counts),
        }

    @staticmethod
    def from_manifest(manifest: dict[str, Any], latest_time: int) -> "RunSummary":
        """Read a published run's summary. Only "last_week" and "served" are in every manifest's "guard"."""
        stored = manifest["guard"]
        times_and_items = [text.split(" ", maxsplit=1) for text in stored.get("landmarks", [])]
        landmarks = [Landmark(item, parse_iso_time(time)) for time, item in times_and_items]
        source = SourceCounts(**stored["source"]) if stored.get("source") else _source_counts_in(manifest)
        every_served_user = ListCounts(stored["served"], manifest["rows"]["recommendations"])
        return RunSummary(
            # Validation fills in the defaults of the settings that the run's release did not have.
            settings=Settings.model_validate(manifest["settings"]).as_json(),
            created=parse_iso_time(manifest["created"]),
            events=manifest["input"]["events"],
            first_time=parse_iso_time(stored["first_event"]) if stored.get("first_event") else None,
            latest_time=latest_time,
            last_week=stored["last_week"],
            last_week_days=stored.get("last_week_days", _DAYS_IN_A_WEEK),
            served=stored["served"],
            eligible=stored.get("eligible"),
            table_rows=stored.get("table_rows", {}),
            source=source,
            usual_source=SourceCounts(**stored["usual_source"]) if stored.get("usual_source") else source,
            silent_days=stored.get("silent_days", 0),
            landmarks=tuple(landmarks),
            dropped_ids=tuple(stored.get("dropped", ())),
            list_counts=ListCounts(**stored["lists"]) if stored.get("lists") else every_served_user,
        )


def _source_counts_in(manifest: dict[str, Any]) -> SourceCounts | None:
    """Read the counts of the source's rows from a manifest's "event_rows", if it has that key."""
    rows = manifest.get("event_rows")
    if rows is None:
        return None
    return SourceCounts(rows["events"] + rows["duplicates"], rows["filtered"], rows["rejected"])


def _fields_of(counts: SourceCounts | ListCounts | None) -> dict[str, int] | None:
    """Return counts by their names, for a manifest. Counts that were not taken stay None."""
    return None if counts is None else counts._asdict()


def _iso(time: int) -> str:
    return to_datetime(time).isoformat()
