"""`events.id`: rows of one id are versions of one event, and the latest corrects or cancels the others."""

from dataclasses import dataclass, replace

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from recs_core.columns import COPIES, DELIVERED, ID, ITEM, REASON, TIME, USER
from recs_core.config.sources import EventSettings
from recs_core.errors import InputError, Remedy
from recs_core.inputs.ids import id_column
from recs_core.inputs.read_failures import as_input_errors
from recs_core.inputs.table import ORIGIN, Table

_IS_CANCELLATION = "is_cancellation"
# Ids are refused if they would merge so many other events, and so large a share of the rows.
_MIN_MERGED_EVENTS = 10
_MAX_MERGED_SHARE = 0.02


@dataclass(frozen=True)
class Versions:
    """All rows of a log with event ids. `ORIGIN` orders them by their file's time and their place in it."""

    rows: DataFrame  # The parsed rows, usable or rejected.
    cancellations: DataFrame | None  # The id and origin of each row that `events.where` cancels.

    @staticmethod
    def of(rows: DataFrame, table: Table, settings: EventSettings) -> "Versions":
        """Put the parsed `rows` of the events `table` beside the ids of its cancelling rows."""
        if table.cancelling_rows is None:
            return Versions(rows, cancellations=None)
        assert settings.id is not None
        cancelling = replace(table, frame=table.cancelling_rows)
        event_id = id_column(cancelling, ID, settings.id).cast("string")
        cancellations = cancelling.frame.select(event_id.alias(ID), cancelling.last_origin.alias(ORIGIN))
        return Versions(rows, cancellations.where(F.col(ID).isNotNull()))

    def current_rows(self) -> DataFrame:
        """Return the latest usable row of each id that is not cancelled, and all rejected rows.

        `DELIVERED` is the time of the row's file, and `COPIES` says how many usable rows had the id.
        """
        events = self._latest().where(~F.col(_IS_CANCELLATION)).drop(_IS_CANCELLATION)
        rejected = self.rows.where(F.col(REASON).isNotNull())
        return _with_file_time(events.unionByName(rejected))

    def cancelled_ids(self) -> DataFrame | None:
        """Return the ids whose latest row cancels them, each with that row's file time, `DELIVERED`."""
        if self.cancellations is None:
            return None
        return _with_file_time(self._latest().where(_IS_CANCELLATION)).select(ID, DELIVERED)

    def refuse_shared_ids(self, settings: EventSettings) -> None:
        """Refuse an `events.id` under which many rows would replace other events, as an order's id would."""
        usable = self.rows.where(F.col(REASON).isNull())
        version = F.struct(ORIGIN, USER, ITEM, TIME)  # These sort by their origin.
        pairs = usable.select(
            ID, version.alias("old"), F.max(version).over(Window.partitionBy(ID)).alias("new")
        )
        # A later file may correct an item. Within one file, another item is another line of the order.
        is_same_file = F.col(f"old.{ORIGIN}.{DELIVERED}") == F.col(f"new.{ORIGIN}.{DELIVERED}")
        is_merged = (is_same_file & _differs_in(ITEM)) | is_another_event()
        totals = pairs.agg(F.count("*"), F.count_if(is_merged), F.min(F.when(is_merged, F.col(ID))))
        with as_input_errors("events"):
            [(row_count, merged_count, example_id)] = totals.collect()
        if merges_other_events(merged_count, row_count):
            as_basket = Remedy("events.basket", settings.id or "")
            raise InputError(
                f"events.id = {settings.id!r} is not one event's id: {merged_count:,} of {row_count:,} rows "
                f"share it with a row of another item, as under the id {example_id!r}, and would be lost. "
                "Remove events.id, or give it SQL that tells the rows apart. For an order's id, set "
                f"{as_basket}."
            )

    def _latest(self) -> DataFrame:
        """Return the latest row of each id, among the usable rows and the cancelling ones."""
        versions = self.rows.where(F.col(REASON).isNull())
        if self.cancellations is not None:
            versions = versions.unionByName(self.cancellations, allowMissingColumns=True)
        counted = versions.withColumns(
            {_IS_CANCELLATION: F.col(USER).isNull(), COPIES: F.count(USER).over(Window.partitionBy(ID))}
        )
        return latest_versions(counted, ORIGIN)


def latest_versions(rows: DataFrame, *order: str) -> DataFrame:
    """Keep one row for each event id: the one that sorts last by the columns in `order`."""
    latest_first = Window.partitionBy(ID).orderBy(*map(F.desc, order))
    numbered = rows.withColumn("recency", F.row_number().over(latest_first))
    return numbered.where(F.col("recency") == 1).drop("recency")


def is_another_event() -> Column:
    """Say whether the rows `old` and `new` of one id agree in nothing, so that neither corrects the other."""
    return _differs_in(USER) & _differs_in(ITEM) & _differs_in(TIME)


def merges_other_events(merged_count: int, row_count: int) -> bool:
    """Say whether more of `row_count` rows share their id with another event than a few slips explain."""
    return merged_count >= _MIN_MERGED_EVENTS and merged_count > _MAX_MERGED_SHARE * row_count


def _differs_in(column: str) -> Column:
    return F.col(f"old.{column}") != F.col(f"new.{column}")


def _with_file_time(rows: DataFrame) -> DataFrame:
    """Replace the rows' `ORIGIN` by the one part of it that a history stores, `DELIVERED`."""
    return rows.withColumn(DELIVERED, F.col(ORIGIN)[DELIVERED]).drop(ORIGIN)
