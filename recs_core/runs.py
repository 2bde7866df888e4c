"""Published runs: an unchanging folder per run, and a pointer to the latest that is written last."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.sql import DataFrame, Observation, SparkSession
from pyspark.sql import functions as F

from recs_core.console import log
from recs_core.errors import InputError
from recs_core.inputs.table import first_line
from recs_core.periods import Period, moment
from recs_core.spark.storage import Location

FORMAT_VERSION = 1
POINTER = "latest.json"
MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Run:
    """A published run. Its tables stay readable until `output.keep_runs` newer runs exist."""

    _folder: Location = field(repr=False)
    manifest: dict[str, Any] = field(repr=False)

    @property
    def path(self) -> str:
        return str(self._folder)

    @property
    def period(self) -> str:
        return self.manifest["period"]

    def table(self, name: str) -> DataFrame:
        """A table by its folder's name, such as "recommendations"."""
        if name not in self.manifest["rows"]:
            raise InputError(f"The run has no table {name!r}. It has: {', '.join(self.manifest['rows'])}.")
        return self._folder.spark.read.parquet((self._folder / name).uri)


def open_latest(spark: SparkSession, path: str | Path) -> Run:
    """The run that `latest.json` names. `path` is a model's folder, such as "out/fire"."""
    home = Location.of(spark, str(path))
    if not (home / POINTER).exists():
        raise InputError(f"{home} has no {POINTER}. Give a model's folder, such as out/fire, after a run.")
    return _open(home / (home / POINTER).read_json()["run"])


@dataclass
class Draft:
    """A run that is being written."""

    folder: Location
    manifest: dict[str, Any]

    def write(self, name: str, table: DataFrame | pa.Table) -> int:
        """Write a table, and return its number of rows."""
        if isinstance(table, pa.Table):
            (self.folder / name).write_table(table)
            rows = len(table)
        else:
            counter = Observation()
            table.observe(counter, F.count(F.lit(1)).alias("rows")).write.parquet((self.folder / name).uri)
            rows = counter.get["rows"]
        self.manifest["rows"][name] = rows
        return rows

    def opened(self) -> Run:
        return Run(self.folder, self.manifest)


def writable_folder(spark: SparkSession, output: str, name: str) -> Location:
    """A folder under `output.path`. Jobs ask for it first, so that a bad path fails before the work."""
    try:
        home = Location.of(spark, output) / name
        probe = home / f".probe-{uuid.uuid4().hex}"
        probe.write_text("")
        probe.delete()
    except Py4JJavaError as error:
        raise InputError(
            f"Cannot write to output.path = {output!r}: {first_line(error.java_exception)}"
        ) from None
    _latest(home)  # Refuses what a newer release wrote.
    return home


@contextmanager
def publishing(home: Location, period: Period, keep_runs: int) -> Iterator[Draft]:
    """Readers see the run once the block ends. If the block fails, nothing of the run is left."""
    now = datetime.now(UTC)
    folder = home / "runs" / f"{period.label}-{now:%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:6]}"
    draft = Draft(
        folder,
        {
            "format_version": FORMAT_VERSION,
            "period": period.label,
            "period_end": moment(period.end).isoformat(),
            "created": now.isoformat(timespec="microseconds"),
            "rows": {},
        },
    )
    try:
        yield draft
        (folder / MANIFEST).replace_json(draft.manifest)
    except BaseException:
        folder.delete()
        raise
    run, latest = draft.opened(), _latest(home)
    if latest and _order(latest) > _order(run):
        log.info(f"{POINTER} stays at the later run {latest.path}")
    else:
        (home / POINTER).replace_json({"period": period.label, "run": f"runs/{folder.name}"})
        latest = run
    _prune(home, keep_runs, spared={run.path, latest.path})


def _open(folder: Location) -> Run:
    if not (folder / MANIFEST).exists():
        raise InputError(f"The run {folder} is gone. Run the job again.")
    manifest = (folder / MANIFEST).read_json()
    if manifest["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{folder} has format version {manifest['format_version']}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade fire-spark."
        )
    return Run(folder, manifest)


def _latest(home: Location) -> Run | None:
    if not (home / POINTER).exists():
        return None
    folder = home / (home / POINTER).read_json()["run"]
    return _open(folder) if (folder / MANIFEST).exists() else None


def _order(run: Run) -> tuple[str, str]:
    return run.manifest["period_end"], run.manifest["created"]


def _prune(home: Location, keep_runs: int, spared: set[str]) -> None:
    # A folder without a manifest may belong to a job that is still writing.
    whole = [
        Run(f, (f / MANIFEST).read_json()) for f in (home / "runs").children() if (f / MANIFEST).exists()
    ]
    for run in sorted(whole, key=_order, reverse=True)[keep_runs:]:
        if run.path not in spared:
            run._folder.delete()
