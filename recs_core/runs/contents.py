"""What a job has made for a run, before any of it is written."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame

from recs_core.inputs.id_sets import IdSet
from recs_core.storage.entries import Entry

Tables = dict[str, DataFrame | pa.Table | Entry]  # By name. A run stands for its own table of that name.


class RemadeLists(NamedTuple):
    """The lists that an update has made anew. All its other lists are those of the `earlier` run."""

    earlier: Entry
    users: IdSet  # Their earlier lists are not carried over. Some may have no list now.
    rows: DataFrame
    list_count: int
    # What the check found that carrying lists would lose, before it added users. None if there was no check.
    measured_loss: float | None = None


class RunContents(NamedTuple):
    """A run's tables, with the manifest's keys that describe them."""

    tables: Tables
    manifest: Mapping[str, Any]
    kind: str  # "update" or "refit"
    reason: str  # Why it is of that kind, as the end of a sentence that has "since".
    remade: RemadeLists | None = None  # None if every list is made anew.
