"""An earlier period's run, as far as a new fit may start from it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import pyarrow as pa

from recs_core.config.settings import Settings

# These values count as equal: a config without `[items]` has no features, just as one with a bare `[items]`.
_UNSET_VALUES: tuple[object, ...] = (None, [], {})


class RunTables(Protocol):
    """What a model reads of an earlier run. A stored `Entry` is one."""

    @property
    def name(self) -> str: ...

    @property
    def manifest(self) -> dict[str, Any]: ...

    def read(self, table: str) -> pa.Table: ...


@dataclass(frozen=True)
class RunInMemory:
    """A model's tables and manifest as a run would store them, for an update within one job."""

    tables: Mapping[str, pa.Table]
    manifest: dict[str, Any]
    name: str = "in memory"

    def read(self, table: str) -> pa.Table:
        return self.tables[table]


@dataclass(frozen=True)
class PreviousRun:
    """An earlier run, with the settings of the new fit."""

    run: RunTables
    settings: Settings

    def table(self, name: str, depends_on: Iterable[str] = ()) -> pa.Table | None:
        """Read a table of the earlier run for a warm start, or return None if it is missing or unfit.

        `depends_on` has the keys of the settings that shaped the table. It is unfit if one of those differs
        between that run and the new fit. None, [] and {} all count as unset, and so as equal.
        """
        if name not in self.run.manifest["rows"]:
            return None
        earlier_settings = Settings.model_validate(self.run.manifest["settings"])
        for key in depends_on:
            earlier_value = earlier_settings.value(key)
            value = self.settings.value(key)
            both_are_unset = earlier_value in _UNSET_VALUES and value in _UNSET_VALUES
            if earlier_value != value and not both_are_unset:
                return None
        return self.run.read(name)
