"""Reading a published run."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from recs_core.errors import InputError
from recs_core.spark.storage import Location
from recs_core.stores.shelf import read_manifest

FORMAT_VERSION = 1
POINTER = "latest.json"


@dataclass(frozen=True)
class Run:
    """A published run. Its tables stay readable until `output.keep_runs` newer runs exist."""

    _folder: Location = field(repr=False)
    manifest: dict[str, Any] = field(repr=False)

    @property
    def path(self) -> str:
        return str(self._folder)

    @property
    def _name(self) -> str:
        return self._folder.name

    @property
    def period(self) -> str:
        return self.manifest["period"]

    def table(self, name: str) -> DataFrame:
        """A table by its folder's name, such as "recommendations"."""
        if name not in self.manifest["rows"]:
            raise InputError(f"The run has no table {name!r}. It has: {', '.join(self.manifest['rows'])}.")
        return self._folder.spark.read.parquet((self._folder / name).uri)

    def _on_driver(self, name: str) -> pa.Table:
        return (self._folder / name).read_table()


def open_latest(spark: SparkSession, path: str | Path) -> Run:
    """The run that `latest.json` names. `path` is a model's folder, such as "out/fire"."""
    home = Location.of(spark, str(path))
    if not (pointer := (home / POINTER).read_json()):
        raise InputError(f"{home} has no {POINTER}. Give a model's folder, such as out/fire, after a run.")
    return open_run(home / pointer["run"])


def open_run(folder: Location) -> Run:
    if not (manifest := read_manifest(folder, FORMAT_VERSION)):
        raise InputError(f"The run {folder} is gone. Run the job again.")
    return Run(folder, manifest)
