"""The origin of an event's row, which says which of two rows with the same `events.id` came later."""

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recs_core.columns import DELIVERED
from recs_core.config.sources import EventSettings, Source
from recs_core.inputs.table import ORIGIN
from recs_core.spark.runtimes import analysed


def with_origin(frame: DataFrame, source: Source) -> DataFrame:
    """Add the column `ORIGIN`, if `events.id` lets a later row correct an earlier one.

    It is a struct that sorts rows by their file's time and path, and then by their position in the file.
    `frame` must come straight from Spark's reader, whose hidden `_metadata` column a union would lose.
    """
    if not (isinstance(source, EventSettings) and source.id):
        return frame
    file = F.col("_metadata")
    origin = F.struct(
        F.unix_micros(file["file_modification_time"]).alias(DELIVERED),
        file["file_path"],
        file["file_block_start"],
        F.monotonically_increasing_id(),
    )
    try:
        return analysed(frame.withColumn(ORIGIN, origin))
    except AnalysisException:  # The source is not made of files.
        return frame
