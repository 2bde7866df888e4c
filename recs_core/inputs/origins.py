"""Where a row came from: for the table of rejected rows, and for the order of rows with one `events.id`."""

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from recs_core.columns import DELIVERED, FILE, ROW_NUMBER
from recs_core.config.secrets import public_path
from recs_core.config.sources import EventSettings, Source
from recs_core.inputs.table import ORIGIN, PLACE_IN_SOURCE, Table
from recs_core.spark.runtimes import analysed

_SPLIT = "split"
_COUNTER = "counter"
_COUNTER_MASK = 2**33 - 1


def with_origin(frame: DataFrame, source: Source, counts_rows: bool = False) -> DataFrame:
    """Add the column `PLACE_IN_SOURCE`, and `ORIGIN` if `events.id` lets a later row correct an earlier one.

    `ORIGIN` is a struct that sorts rows by their file's time and path, and then by their position in the
    file. `counts_rows` is for CSV and JSON: in other formats, a counter would keep Spark from skipping the
    files that a filter rules out. `frame` must come straight from Spark's reader, whose hidden `_metadata`
    column a union would lose.
    """
    file = F.col("_metadata")
    counter = F.monotonically_increasing_id()
    columns = {
        PLACE_IN_SOURCE: _place(file["file_path"], file["file_block_start"], counter if counts_rows else None)
    }
    if isinstance(source, EventSettings) and source.id:
        file_time = F.unix_micros(file["file_modification_time"]).alias(DELIVERED)
        columns[ORIGIN] = F.struct(file_time, file["file_path"], file["file_block_start"], counter)
    try:
        return analysed(frame.withColumns(columns))
    except AnalysisException:  # The source is not made of files.
        return frame


def place_in_source(table: Table) -> Column:
    """Return the column `PLACE_IN_SOURCE`. Rows of a query or of no file have only their source's name."""
    source_name = table.source.table or public_path(table.source.path or "") or None
    unknown = _place(F.lit(source_name).cast("string"), F.lit(0).cast("long"), counter=None)
    return F.coalesce(PLACE_IN_SOURCE, unknown) if PLACE_IN_SOURCE in table.frame.columns else unknown


def with_file_and_row_number(rows: DataFrame, source_rows: DataFrame | None) -> DataFrame:
    """Add the columns `FILE` and `ROW_NUMBER` to some rows that have `PLACE_IN_SOURCE`.

    `source_rows` are all the rows of CSV or JSON files, and None for other sources, whose rows get no number.
    """
    place = F.col(PLACE_IN_SOURCE)
    rows = rows.withColumn(FILE, place[FILE])
    if source_rows is None:
        return rows.withColumn(ROW_NUMBER, F.lit(None).cast("long"))

    # Spark may read a file in several splits, and each split's counter starts anywhere.
    splits = source_rows.groupBy(place[FILE].alias(FILE), place[_SPLIT].alias(_SPLIT)).agg(
        F.min(place[_COUNTER]).alias("first"), F.max(place[_COUNTER]).alias("last")
    )
    split_length = F.col("last") - F.col("first") + 1
    rows_before = F.sum(split_length).over(Window.partitionBy(FILE).orderBy(_SPLIT)) - split_length
    offsets = splits.select(FILE, _SPLIT, (rows_before + 1 - F.col("first")).alias("offset"))
    with_offsets = rows.withColumn(_SPLIT, place[_SPLIT]).join(offsets, [FILE, _SPLIT], "left")
    return with_offsets.withColumn(ROW_NUMBER, place[_COUNTER] + F.col("offset"))


def _place(file: Column, split: Column, counter: Column | None) -> Column:
    """Make the struct `PLACE_IN_SOURCE`."""
    if counter is None:
        counter = F.lit(None).cast("long")
    # The counter's upper bits number Spark's task, which may differ from one query to the next.
    counter_in_task = counter.bitwiseAND(_COUNTER_MASK)
    # A URI may hold a password before its host.
    public_file = F.regexp_replace(file, "://[^/:@]*:[^/]*@", "://")
    return F.struct(public_file.alias(FILE), split.alias(_SPLIT), counter_in_task.alias(_COUNTER))
