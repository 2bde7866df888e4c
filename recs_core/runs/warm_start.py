"""An earlier period's run, as far as a new fit may start from it."""

from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa

from recs_core.config.settings import Settings
from recs_core.storage.entries import Entry

# These values count as equal: a config without `[items]` has no features, just as one with a bare `[items]`.
_UNSET_VALUES: tuple[object, ...] = (None, [], {})


@dataclass(frozen=True)
class PreviousRun:
    """An earlier run, with the settings of the new fit."""

    run: Entry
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
