"""An input batch: the events that one run finds in the source. Flags and messages call it a delivery."""

from dataclasses import dataclass
from urllib.parse import unquote

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import IntegralType

from recs_core.columns import APPENDED, ITEM, USER
from recs_core.config.sources import EventSettings
from recs_core.history.retention import now
from recs_core.inputs.event_log import EventLog, InputSummary
from recs_core.inputs.id_tables import with_ids
from recs_core.inputs.table import Table

_MAX_FILES_NAMED = 3


@dataclass(frozen=True)
class InputBatch:
    """An input batch that has passed its checks."""

    id: int  # The time at which the store took it.
    rows: DataFrame  # The usable rows, with that id in the column `appended`.
    summary: InputSummary
    event_log: EventLog  # What the rows were read from.
    settings: EventSettings

    @staticmethod
    def checked(event_log: EventLog, settings: EventSettings, stored_rows: DataFrame | None) -> "InputBatch":
        """Make an input batch of the log's usable rows, or raise if the log has too many rejected rows.

        The input batch's id is the present time. Its users and items get the types that they have in
        `stored_rows`, the history's events, which are None while the history is empty.
        """
        summary = event_log.validate(settings.max_rejected)
        input_batch_id = now()
        rows = event_log.usable.withColumn(APPENDED, F.lit(input_batch_id))
        if stored_rows is not None:
            rows = _with_stored_id_types(rows, stored_rows)
        return InputBatch(input_batch_id, rows, summary, event_log, settings)

    def describe_source(self) -> str | None:
        """Say where the rows came from, as in "logs/*.csv: 5 files, and f.csv, g.csv, h.csv".

        A folder or a glob holds other files every night, so its last files are named too.
        """
        path = self.settings.path
        # `unfiltered` is the source before any SQL or filter, and None if there was no such step.
        source_rows = self.event_log.unfiltered or self.event_log.rows
        file_names = sorted(unquote(uri.rpartition("/")[2]) for uri in source_rows.inputFiles())
        if not path:
            return self.settings.table
        # A path that names one file says it all.
        if not file_names or path.endswith(f"/{file_names[0]}"):
            return path
        last_names = ", ".join(file_names[-_MAX_FILES_NAMED:])
        unnamed_count = len(file_names) - _MAX_FILES_NAMED
        if unnamed_count > 0:
            return f"{path}: {unnamed_count:,} files, and {last_names}"
        return f"{path}: {last_names}"


def _with_stored_id_types(rows: DataFrame, stored_rows: DataFrame) -> DataFrame:
    """Convert the user and item ids of `rows` to the types that they have in `stored_rows`."""
    for column in (USER, ITEM):
        stored_type = stored_rows.schema[column].dataType
        incoming_type = rows.schema[column].dataType
        both_are_integers = isinstance(stored_type, IntegralType) and isinstance(incoming_type, IntegralType)
        if not both_are_integers:  # A union widens integers by itself.
            # This converts the column in place, and raises if an id does not fit the stored type.
            rows = with_ids(Table("events", rows), column, column, stored_type).frame
    return rows
