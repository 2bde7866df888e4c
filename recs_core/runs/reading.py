"""Reading a published run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from recs_core.errors import InputError
from recs_core.storage.entries import Entry, read_manifest
from recs_core.storage.layout import POINTER, RUN_FORMAT
from recs_core.storage.location import Location
from recs_core.storage.records import read_record


@dataclass(frozen=True, repr=False)
class Run:
    """A published run. Its tables stay readable until `output.keep_runs` newer runs exist."""

    _entry: Entry

    @property
    def path(self) -> str:
        """The run's folder."""
        return str(self._entry.folder)

    @property
    def manifest(self) -> dict[str, Any]:
        """The contents of the run's manifest.json."""
        return self._entry.manifest

    @property
    def period(self) -> str:
        """The label of the run's period, such as "2024-03"."""
        return self.manifest["period"]

    def table(self, name: str) -> DataFrame:
        """Open a table by its folder's name, such as "recommendations"."""
        table_names = list(self.manifest["rows"])
        if name not in table_names:
            raise InputError(f"The run has no table {name!r}. It has: {', '.join(table_names)}.")
        return self._entry.frame(name)


def open_latest(spark: SparkSession, path: str | Path) -> Run:
    """Open the run that `latest.json` names. `path` is a model's folder in `output.path`."""
    return Run(latest_run(Location.of(spark, str(path))))


def latest_run_path(home: Location) -> str | None:
    """Return the path "runs/<name>" that the pointer in the model's folder `home` has, or None."""
    pointer = read_record(home / POINTER, ["period", "run"], "Move it away, and run the job again.")
    return str(pointer["run"]) if pointer else None


def latest_run(home: Location) -> Entry:
    """Open the run that the pointer in a model's folder names."""
    run_path = latest_run_path(home)
    if not run_path:
        raise InputError(f"{home} has no {POINTER}. Give a model's folder in output.path, after a run.")
    return open_run(home / run_path)


def open_run(folder: Location) -> Entry:
    """Open the run in `folder` by reading its manifest."""
    manifest = read_manifest(folder, RUN_FORMAT, "period")
    if not manifest:
        raise InputError(f"The run {folder} is gone. Run the job again.")
    return Entry(folder, manifest)
