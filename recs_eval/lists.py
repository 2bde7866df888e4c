"""The lists that a backtest measures: a fitted model's, or those of a team's present system."""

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
from recs_core.pipeline.fitted import FittedModel
from recs_core.pipeline.recommend import recommend

_PRESENT_SECTION = "evaluation.recommendations"


@dataclass(frozen=True)
class Lists:
    """Users' lists, with the length that they were cut to."""

    rows: DataFrame  # user, item, and a rank that counts from 1
    top_n: int | None  # None for the present system's lists, which are whole however short they are.

    def scores(self) -> DataFrame:
        """Return user, item and a score that orders each list as its ranks do.

        The score is the negated rank, so that the first item has the highest.
        """
        return self.rows.select(USER, ITEM, (-F.col(RANK)).alias(SCORE))


def model_lists(fitted: FittedModel) -> Lists:
    """Recommend for the users that the model holds."""
    return Lists(recommend(fitted), fitted.settings.output.top_n)


def read_present_lists(source: Source, data: Dataset, users: DataFrame) -> Lists:
    """Read these users' lists from the team's present system, to measure them beside the models'.

    No rule is applied to them. The ranks are renumbered from 1, and an item that a list holds twice keeps its
    earlier rank.
    """
    table = open_table(data.backend.spark, _PRESENT_SECTION, source, data.period, id_names=[USER, ITEM, RANK])
    for column in (USER, ITEM):
        table = with_ids(table, column, column, data.ids.types[column])
    rows = table.frame.select(USER, ITEM, table.column(setting=RANK, sql=RANK).alias(RANK))
    rows = rows.withColumn("given_rank", try_cast(RANK, "double"))
    bad_row = rows.where(F.col("given_rank").isNull()).first()
    if bad_row is not None:
        raise InputError(
            f"[{_PRESENT_SECTION}] has the rank {bad_row[RANK]!r}. "
            "Give each row a number, the smallest first."
        )

    rows = rows.join(users, USER, "left_semi")
    distinct = rows.groupBy(USER, ITEM).agg(F.min("given_rank").alias("given_rank"))
    rank = F.row_number().over(Window.partitionBy(USER).orderBy("given_rank", ITEM))
    # None: these lists were not cut by us, so they may be measured at any k.
    return Lists(distinct.select(USER, ITEM, rank.alias(RANK)), top_n=None)
