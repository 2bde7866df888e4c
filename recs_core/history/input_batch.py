"""An input batch: the events that one run finds in the source. Flags and messages call it a delivery."""

from dataclasses import dataclass, replace
from urllib.parse import unquote

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import IntegralType, NumericType, StringType

from recs_core.columns import APPENDED, ID, ITEM, USER
from recs_core.config.periods import to_datetime
from recs_core.config.secrets import public_path
from recs_core.config.sources import EventSettings
from recs_core.errors import Advice
from recs_core.history import deduplication
from recs_core.history.retention import now
from recs_core.inputs.event_log import EventLog, InputSummary
from recs_core.inputs.id_tables import with_ids
from recs_core.inputs.read_failures import as_input_errors
from recs_core.inputs.rejects import Check
from recs_core.inputs.table import Table, try_cast

_MAX_FILES_NAMED = 3


@dataclass(frozen=True)
class InputBatch:
    """An input batch whose rows have been checked."""

    id: int  # The time at which the store took it.
    rows: DataFrame  # The usable rows, with that id in the column `appended`.
    summary: InputSummary
    event_log: EventLog  # What the rows were read from.
    settings: EventSettings
    cancellations: DataFrame | None = None  # A version for each stored event that it cancels, if any.
    cancellation_count: int = 0

    @staticmethod
    def of(
        event_log: EventLog, summary: InputSummary, settings: EventSettings, stored_rows: DataFrame | None
    ) -> "InputBatch":
        """Make an input batch of the usable rows of a log that has been validated, with this `summary`.

        The input batch's id is the present time. Its users and items get the types that they have in
        `stored_rows`, the history's events, which are None while the history is empty.
        """
        input_batch_id = now()
        rows = event_log.usable.withColumn(APPENDED, F.lit(input_batch_id))
        if stored_rows is None:
            return InputBatch(input_batch_id, rows, summary, event_log, settings)
        input_batch = InputBatch(
            input_batch_id, _with_stored_id_types(rows, stored_rows), summary, event_log, settings
        )
        cancelled_ids = event_log.versions.cancelled_ids() if event_log.versions else None
        if cancelled_ids is None:
            return input_batch
        return input_batch._cancelling(
            deduplication.cancellations(stored_rows, cancelled_ids, input_batch_id)
        )

    @property
    def is_empty(self) -> bool:
        """Whether it has no usable row, and cancels nothing."""
        return self.summary.rows == 0 and self.cancellation_count == 0

    def _cancelling(self, cancellations: DataFrame) -> "InputBatch":
        """Add these cancellations, which also tell the input batch from one with the same usable rows."""
        with as_input_errors("events"):
            [(count, hash_sum)] = cancellations.agg(F.count("*"), F.sum(F.hash(ID))).collect()
        if count == 0:
            return self
        summary = self.summary._replace(fingerprint=f"{self.summary.fingerprint}:{count}:{hash_sum}")
        return replace(self, summary=summary, cancellations=cancellations, cancellation_count=count)

    def describe_source(self) -> str | None:
        """Say where the rows came from, as in "logs/*.csv: 5 files, and f.csv, g.csv, h.csv".

        A folder or a glob holds other files every night, so its last files are named too.
        """
        path = public_path(self.settings.path or "")
        file_names = sorted(
            unquote(uri.rpartition("/")[2]) for uri in self.event_log.table.source_rows.inputFiles()
        )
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


def input_batch_name(input_batch_id: int) -> str:
    """Return the name by which users know the input batch with this id, such as 20261229T031502.118204."""
    return f"{to_datetime(input_batch_id):%Y%m%dT%H%M%S.%f}"


def rejecting_ids_of_other_types(log: EventLog, stored_rows: DataFrame) -> EventLog:
    """Reject the rows with a text id, such as "guest", where the stored ids are numbers."""
    for role in (USER, ITEM):
        stored_type = stored_rows.schema[role].dataType
        if isinstance(log.rows.schema[role].dataType, StringType) and isinstance(stored_type, NumericType):
            type_name = stored_type.simpleString()
            advice = Advice(f"The history's {role} ids are {type_name}. Write the ids alike in both.")
            log = log.rejecting(Check(f"{role} of another type", try_cast(role, type_name).isNull(), advice))
    return log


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
