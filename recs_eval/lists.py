"""The lists of a team's present system, from `evaluation.recommendations`."""

from dataclasses import dataclass

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from recs_core.columns import ITEM, RANK, SCORE, USER
from recs_core.config.sources import Source
from recs_core.dataset.dataset import Dataset
from recs_core.errors import InputError
from recs_core.inputs.id_tables import with_ids
from recs_core.inputs.sources import open_table
from recs_core.inputs.table import try_cast


@dataclass(frozen=True)
class PresentLists:
    """Lists as they were delivered. No rule is applied to them."""

    lists: DataFrame

    def scores(self, pairs: DataFrame) -> DataFrame:
        return self.lists.select(USER, ITEM, (-F.col(RANK)).alias(SCORE))


def read_present(source: Source, data: Dataset, users: DataFrame) -> PresentLists:
    """Read these users' lists, numbered from 1 and with an item's later repeats left out."""
    section = "evaluation.recommendations"
    table = open_table(data.backend.spark, section, source, data.period)
    for role in (USER, ITEM):
        table = with_ids(table, role, role, data.ids.types[role])
    given = table.frame.select(USER, ITEM, table.column(RANK, RANK).alias(RANK))
    given = given.withColumn("place", try_cast(RANK, "double"))
    if bad := given.where(F.col("place").isNull()).head(1):
        raise InputError(
            f"[{section}] has the rank {bad[0][RANK]!r}. Give each row a number, the smallest first."
        )
    places = given.join(users, USER, "left_semi").groupBy(USER, ITEM).agg(F.min("place").alias("place"))
    rank = F.row_number().over(Window.partitionBy(USER).orderBy("place", ITEM))
    return PresentLists(places.select(USER, ITEM, rank.alias(RANK)))
