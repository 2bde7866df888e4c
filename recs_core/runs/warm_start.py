"""An earlier period's run, as far as a new fit may start from it."""

from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa

from recs_core.config.settings import Settings
from recs_core.storage.entries import Entry

_UNSET: tuple[object, ...] = (
    None,
    [],
    {},
)  # These are alike: no `[items]` has no features, as a bare one has.


@dataclass(frozen=True)
class PreviousRun:
    """An earlier run, with the settings of the new fit."""

    run: Entry
    settings: Settings

    def table(self, name: str, depends_on: Iterable[str] = ()) -> pa.Table | None:
        """Read a table, unless the run lacks it or one of the settings that it `depends_on` has changed."""
        if name not in self.run.manifest["rows"]:
            return None
        earlier_settings = Settings.model_validate(self.run.manifest["settings"])
        for key in depends_on:
            before = earlier_settings.value(key)
            now = self.settings.value(key)
            if before != now and not (before in _UNSET and now in _UNSET):
                return None
        return self.run.read(name)
