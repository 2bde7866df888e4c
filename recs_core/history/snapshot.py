"""The event store as one job sees it: the batches that existed when the job listed them."""

from dataclasses import dataclass
from functools import cached_property

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.columns import TIME
from recs_core.guard.calendar import DailyCounts
from recs_core.history import deduplication
from recs_core.history.batches import EVENTS, Batch, ids_present_in
from recs_core.history.input_batch import InputBatch
from recs_core.history.retention import Retention
from recs_core.inputs.id_sets import IdSet
from recs_core.inputs.outlier_times import count_by_day


@dataclass(frozen=True)
class Snapshot:
    """The store's contents at one moment. Batches never change, so what other jobs do later does not show."""

    batches: list[Batch]
    retention: Retention
    # All versions of the stored events, without the dropped input batches. None if the store has no events.
    rows: DataFrame | None
    forgotten: IdSet

    @cached_property
    def by_day(self) -> DailyCounts:
        """The number of stored rows on each day. If the manifests cannot tell, that takes a pass."""
        if self.rows is None:
            return DailyCounts()
        by_batch = [batch.by_day for batch in self.batches if batch.row_count(EVENTS) > 0]
        if None in by_batch or ids_present_in(self.batches, self.retention.drops):
            return count_by_day(self.rows)
        total = DailyCounts()
        for counts in by_batch:
            total.update(counts)
        return total

    def new_rows(self, input_batch: InputBatch, deletable_before: int) -> DataFrame:
        """Return the input batch's rows that the history lacks: new events, corrections and cancellations.

        New events from before `deletable_before` are left out, since the next compaction would delete them.
        """
        # An empty history has None as its rows.
        stored_rows = input_batch.rows.limit(0) if self.rows is None else self.rows
        # `first` is the input batch's earliest time, which bounds the stored rows to compare with.
        rows = deduplication.new_rows(
            input_batch.rows, stored_rows, input_batch.summary.first, deletable_before
        )
        return rows if input_batch.cancellations is None else rows.unionByName(input_batch.cancellations)

    def rows_with(self, added_rows: DataFrame) -> DataFrame:
        """Return the stored events and `added_rows` as one frame. An empty history has None as its `rows`."""
        return added_rows if self.rows is None else self.rows.unionByName(added_rows)

    def read_events(self, added_rows: DataFrame, since: int) -> DataFrame:
        """Return the events that count, of the stored rows and `added_rows`, from the time `since` on.

        Of an event and its corrections, only the latest counts. The users in `events.forget` stay on disk
        until a compaction, so they are left out here. That comes last, or an event whose correction names
        such a user would come back uncorrected.
        """
        events = deduplication.without_cancellations(
            deduplication.current_versions(self.rows_with(added_rows))
        )
        return self.forgotten.remove_from(events.where(F.col(TIME) >= since))
