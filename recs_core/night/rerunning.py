"""A rerun: nothing in the input has changed, so the new run has the very tables of the latest."""

from dataclasses import dataclass

from recs_core.columns import USER
from recs_core.dataset.dataset import Dataset
from recs_core.inputs.id_sets import IdSet
from recs_core.night.checkpoint import Checkpoint
from recs_core.runs.auditing import AuditedRun
from recs_core.runs.contents import RemadeLists, RunContents, Tables
from recs_core.runs.user_tables import LISTS, has_rows_by_user

# Publishing makes these for each run.
_OWN_TABLES = ("changed", "rejected")
_OWN_KEYS = (
    "format_version",
    "created",
    "rows",
    "period_end",
    "sorts_as",
    "changed_since",
    "health",
    "health_history",
)


@dataclass(frozen=True)
class Rerun:
    """A run with nothing new. A few of its users are packed, for the guard and the health figures."""

    checkpoint: Checkpoint
    data: Dataset

    def contents(self, audited: AuditedRun) -> RunContents:
        """Return the latest run's tables. Those that grow with the users are copied by Spark."""
        earlier = self.checkpoint.run
        tables: Tables = {
            name: earlier.frame(name) if has_rows_by_user(name) else earlier
            for name in earlier.manifest["rows"]
            if name not in _OWN_TABLES
        }
        manifest = {key: value for key, value in earlier.manifest.items() if key not in _OWN_KEYS}
        manifest |= {"settings": self.data.settings.as_json(), "warm_start": earlier.name}
        no_lists = RemadeLists(earlier, IdSet(USER), earlier.frame(LISTS).limit(0), list_count=0)
        return RunContents(tables, manifest, "update", "nothing has changed", no_lists)
