"""Which rows the event store keeps, and which of them count, as pure functions of DataFrames.

A row is an event, or with `events.id` a version of an event. Its `appended` column is the id of the input
batch that brought the row. With ids, its `delivered` column is the time at which its file was written. A
version without a weight is a *cancellation*: while it is the latest, its event does not count.

An event that an input batch shares with an earlier one is not stored as an event again. But an input batch
that repeats only a part of an earlier one may be its correction. So the shared rows are kept as *backup
rows*, which replace the originals if the earlier input batch is dropped. An input batch that repeats all of
an earlier one repeats its mistakes too, and leaves no backup rows.

    input batch 1: a b        events: a₁ b₁ c₂ d₃       with input batch 1 dropped: a₂ c₂ d₃
    input batch 2: a c        backup rows: a₂
    input batch 3: a b c d
"""

import operator
from collections.abc import Collection
from functools import reduce

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from recs_core.columns import APPENDED, DELIVERED, ID, TIME, WEIGHT
from recs_core.inputs.versions import latest_versions

_HOLDERS = "holders"  # In stored backup rows: an array with a struct for each input batch that had the event.


def current_versions(rows: DataFrame) -> DataFrame:
    """Keep the latest version of each event. Without ids, events have no versions, so all rows stay.

    A correction is a row with the `events.id` of an earlier row. The latest version is that whose file was
    written last (`DELIVERED`), and among those that of the last input batch (`APPENDED`).
    """
    if ID not in rows.columns:
        return rows
    return latest_versions(rows, DELIVERED, APPENDED)


def without_cancellations(rows: DataFrame) -> DataFrame:
    """Remove the versions that cancel their event. Only events with ids can be cancelled."""
    return rows.where(F.col(WEIGHT).isNotNull()) if ID in rows.columns else rows


def cancellations(stored: DataFrame, cancelled_ids: DataFrame, input_batch_id: int) -> DataFrame:
    """Return a version that cancels each stored event whose id a later file cancels.

    `cancelled_ids` has the ids, each with the time of its file. The file that brought an event cannot cancel
    it when it is read again, as under another `events.where`.
    """
    events = without_cancellations(current_versions(stored))
    pairs = events.join(cancelled_ids.withColumnRenamed(DELIVERED, "cancelled"), ID)
    changes = {
        WEIGHT: F.lit(None).cast("double"),
        DELIVERED: F.col("cancelled"),
        APPENDED: F.lit(input_batch_id),
    }
    return pairs.where(F.col("cancelled") > F.col(DELIVERED)).withColumns(changes).select(*stored.columns)


def brought_back(left_out: DataFrame, incoming: DataFrame, new: DataFrame) -> set[int]:
    """Return the ids of the input batches in `left_out` that another repeats whole, and would store again.

    `incoming` are that input batch's rows, and `new` those of them that the history lacks.
    """
    content = _content_columns(incoming)
    not_whole = _rows_not_in(left_out, incoming, content).select(APPENDED)
    stored_again = _rows_in(left_out, new, content).select(APPENDED)
    return {row[APPENDED] for row in stored_again.subtract(not_whole).collect()}


def new_rows(incoming: DataFrame, stored: DataFrame, earliest_time: int, deletable_before: int) -> DataFrame:
    """Return the incoming rows that are new events, or that correct a stored event.

    `earliest_time` is that of the incoming rows. New events from before `deletable_before` are left out,
    since the next compaction would delete them.
    """
    # Without `events.id` there are no corrections, and an event is new unless an equal row is stored.
    if ID not in incoming.columns:
        storable = incoming.where(F.col(TIME) >= deletable_before)
        possible_matches = stored.where(F.col(TIME) >= max(earliest_time, deletable_before))
        return _rows_not_in(storable, possible_matches, _content_columns(incoming))

    # Each incoming row is paired with the latest stored row of the same event id, if there is one.
    pairs = incoming.alias("new").join(current_versions(stored).alias("old"), _equal_in([ID]), "left")
    is_new_event = F.col(f"old.{ID}").isNull() & (F.col(f"new.{TIME}") >= deletable_before)
    is_changed = ~_equal_in(_content_columns(incoming))
    # `DELIVERED` is when the row's file was written. An old file that is read again corrects nothing.
    is_not_older = F.col(f"new.{DELIVERED}") >= F.col(f"old.{DELIVERED}")
    return pairs.where(is_new_event | (is_changed & is_not_older)).select("new.*")


def may_overlap(stored: DataFrame, earliest_time: int) -> bool:
    """Say whether an input batch that starts at `earliest_time` can have an event that is stored already."""
    if ID in stored.columns:  # A correction may change an event's time.
        return True
    return not stored.where(F.col(TIME) >= earliest_time).isEmpty()


def backup_rows(incoming: DataFrame, stored: DataFrame, earliest_time: int) -> DataFrame | None:
    """Return the incoming rows to keep as backups, which replace the originals if those are dropped.

    An input batch that repeats all of an earlier one repeats its mistakes too, so those rows get no backup.
    One that repeats only a part may be its correction, so those rows do.

    `stored` includes the incoming rows that were new, and `earliest_time` is that of the incoming rows. Take
    incoming `a c d` and stored `a₁ b₁ c₂ d₃`, where a subscript is the input batch. Only input batch 1 has a
    row that is not repeated, so the result is `a`. It is None if every stored row is repeated.
    """
    content = _content_columns(incoming)
    recent = stored.where(F.col(TIME) >= earliest_time)
    older = stored.where(F.col(TIME) < earliest_time)  # These cannot be repeated, so they need no join.
    # The column `APPENDED` has the id of the input batch that brought the row.
    unrepeated = _rows_not_in(recent, incoming, content).select(APPENDED).union(older.select(APPENDED))
    ids_with_unrepeated_rows = [row[APPENDED] for row in unrepeated.distinct().collect()]
    if not ids_with_unrepeated_rows:
        return None
    wholly_repeated = recent.where(~F.col(APPENDED).isin(ids_with_unrepeated_rows))
    return _rows_not_in(incoming, wholly_repeated, content)


def without_input_batches(
    events: DataFrame, backups: DataFrame | None, dropped_ids: Collection[int]
) -> DataFrame:
    """Remove the dropped input batches' rows, and add the other input batches' backups of those events."""
    if not dropped_ids:
        return events
    # The column `APPENDED` has the id of the row's input batch.
    is_dropped = F.col(APPENDED).isin(*dropped_ids)
    remaining = events.where(~is_dropped)
    if backups is None:
        return remaining
    # An event is known by its `events.id`, or else by all columns but those on how it arrived.
    event_key = [ID] if ID in events.columns else _content_columns(events)
    replacements = _rows_in(backups.where(~is_dropped), events.where(is_dropped), event_key)
    return remaining.unionByName(replacements)


def without_events_before(rows: DataFrame, cutoff: int) -> DataFrame:
    """Remove the events from before `cutoff`.

    With `events.id`, an event and its corrections share an id, and go only once all are before the cutoff.
    Dropping the input batch of a correction must be able to bring back the row that it corrected.
    """
    if ID not in rows.columns:
        return rows.where(F.col(TIME) >= cutoff)
    with_latest_time = rows.withColumn("latest_time", F.max(TIME).over(Window.partitionBy(ID)))
    return with_latest_time.where(F.col("latest_time") >= cutoff).drop("latest_time")


def without_any_version_of(rows: DataFrame, events: DataFrame) -> DataFrame:
    """Remove every row that has the `events.id` of one of `events`: the original and all corrections."""
    return _rows_not_in(rows, events, [ID])


def group_backups(backups: DataFrame) -> DataFrame:
    """Merge each event's backup rows into one, so that overlapping input batches do not multiply the store.

    The rows of event `a` from the input batches 2 and 3 become one row with
    `holders = [{appended: 2}, {appended: 3}]`. With `events.id`, each struct also has `delivered`, the time
    at which the row's file was written.
    """
    input_batch_columns = [name for name in (APPENDED, DELIVERED) if name in backups.columns]
    holders = F.collect_set(F.struct(*input_batch_columns))
    return backups.groupBy(*_content_columns(backups)).agg(holders.alias(_HOLDERS))


def ungroup_backups(grouped: DataFrame) -> DataFrame:
    """Undo `group_backups`: return a row for each event and each input batch that had the event.

    A stored backup row has an array `holders`, with a struct for each of those input batches. The struct's
    fields, such as the input batch's id, become columns.
    """
    return grouped.select("*", F.inline(_HOLDERS)).drop(_HOLDERS)


def grouped_input_batch_ids() -> Column:
    """Return a column for stored backup rows: the array of the ids of the input batches with the event.

    Such a row has an array `holders` with a struct for each input batch, whose field `appended` is the id.
    """
    return F.col(f"{_HOLDERS}.{APPENDED}")


def _content_columns(rows: DataFrame) -> list[str]:
    """Return the columns that describe the event itself: all but its file's time and its input batch."""
    return [name for name in rows.columns if name not in (DELIVERED, APPENDED)]


def _equal_in(columns: list[str]) -> Column:
    """Return the condition that the frames aliased `new` and `old` agree in `columns`. Null equals null."""
    equalities = [F.col(f"new.{name}").eqNullSafe(F.col(f"old.{name}")) for name in columns]
    return reduce(operator.and_, equalities)


def _rows_in(rows: DataFrame, others: DataFrame, columns: list[str]) -> DataFrame:
    """Keep the `rows` that agree in `columns` with a row of `others`."""
    return rows.alias("new").join(others.alias("old"), _equal_in(columns), "left_semi")


def _rows_not_in(rows: DataFrame, others: DataFrame, columns: list[str]) -> DataFrame:
    """Keep the `rows` that agree in `columns` with no row of `others`."""
    return rows.alias("new").join(others.alias("old"), _equal_in(columns), "left_anti")
