"""An earlier period's run, as far as a new fit may build on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from recs_core.config import Config
from recs_core.store.entries import Entry


@dataclass(frozen=True)
class PreviousRun:
    """A run that shows only the tables whose settings are still the same."""

    run: Entry
    settings: Config
    depends_on: Mapping[str, Sequence[str]]  # Each table's dotted keys.

    def table(self, name: str) -> pa.Table | None:
        """Read a table, unless the run lacks it or a setting that it depends on has changed."""
        then = self.settings.model_validate(self.run.manifest["settings"])
        values = [(then.value(key), self.settings.value(key)) for key in self.depends_on[name]]
        is_stale = any(old != new and not (old in _NOTHING and new in _NOTHING) for old, new in values)
        return None if is_stale or name not in self.run.manifest["rows"] else self.run.read(name)


_NOTHING: tuple[object, ...] = (None, [], {})  # An absent table has no features, and nor has a bare one.
