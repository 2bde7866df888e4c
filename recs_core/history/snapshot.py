"""The event store as one job sees it: the batches that existed when the job listed them."""

from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.columns import TIME
from recs_core.history import deduplication
from recs_core.history.batches import Batch
from recs_core.history.input_batch import InputBatch
from recs_core.history.retention import Retention
from recs_core.inputs.forgetting import ForgottenUsers


@dataclass(frozen=True)
class Snapshot:
    """The store's contents at one moment. Batches never change, so what other jobs do later does not show."""

    batches: list[Batch]
    retention: Retention
    # All versions of the stored events, without the dropped input batches. None if the store has no events.
    rows: DataFrame | None
    forgotten: ForgottenUsers

    def new_rows(self, input_batch: InputBatch, deletable_before: int) -> DataFrame:
        """Return the input batch's rows that the history lacks: new events, and corrections of stored ones.

        New events from before `deletable_before` are left out, since the next compaction would delete them.
        """
        # An empty history has None as its rows.
        stored_rows = input_batch.rows.limit(0) if self.rows is None else self.rows
        # `first` is the input batch's earliest time, which bounds the stored rows to compare with.
        return deduplication.new_rows(
            input_batch.rows, stored_rows, input_batch.summary.first, deletable_before
        )

    def rows_with(self, added_rows: DataFrame) -> DataFrame:
        """Return the stored events and `added_rows` as one frame. An empty history has None as its `rows`."""
        return added_rows if self.rows is None else self.rows.unionByName(added_rows)

    def read_events(self, added_rows: DataFrame, since: int) -> DataFrame:
        """Return the events that count, of the stored rows and `added_rows`, from the time `since` on.

        Of an event and its corrections, only the latest counts. The users in `events.forget` stay on disk
        until a compaction, so they are left out here. That comes last, or an event whose correction names
        such a user would come back uncorrected.
        """
        events = deduplication.current_versions(self.rows_with(added_rows))
        return self.forgotten.remove_from(events.where(F.col(TIME) >= since))
