"""Noticing a file that is still being written. Half a CSV or JSON file reads like a whole one."""

from dataclasses import dataclass

from recs_core.errors import SourceChanged
from recs_core.storage.location import Location


@dataclass(frozen=True)
class WatchedFiles:
    """A table's files, as they were when the table was opened."""

    section: str
    location: Location
    times: dict[str, float]  # When each file had last changed, by its URI.

    @staticmethod
    def at(location: Location, section: str) -> "WatchedFiles":
        return WatchedFiles(section, location, location.data_file_times())

    def require_unchanged(self) -> None:
        """Raise if a file has been changed or removed. Files that have come since were not read, and pass."""
        times_now = self.location.data_file_times()
        for uri, time in self.times.items():
            if times_now.get(uri) != time:
                raise SourceChanged(
                    f"A file of [{self.section}] changed while it was being read: "
                    f"{uri.removeprefix('file:')}. Run the job again once the file is whole. A job skips a "
                    "file whose name starts with _, so write it under such a name and then rename it."
                )
