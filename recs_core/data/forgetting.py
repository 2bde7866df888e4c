"""`events.forget`: users to leave out of everything."""

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recs_core.columns import USER
from recs_core.config import Config
from recs_core.data.id_tables import id_name, with_ids
from recs_core.data.sources import open_table
from recs_core.data.table import OURS, Table

_FORGOTTEN = f"{OURS}forgotten"


def forgotten_users(spark: SparkSession, settings: Config) -> Table | None:
    if not settings.events.forget:
        return None
    table = open_table(spark, "events.forget", settings.events.forget, None)
    names = [settings.events.user, *([settings.users.id] if settings.users else [])]
    return with_ids(table, USER, id_name(table, USER, *names))


def without(rows: DataFrame, column: str, forgotten: Table | None, join: str = "left_anti") -> DataFrame:
    if forgotten is None:
        return rows
    ids = with_ids(forgotten, USER, USER, rows.schema[column].dataType, strict=False).frame
    return rows.join(ids.select(F.col(USER).alias(_FORGOTTEN)), F.col(column) == F.col(_FORGOTTEN), join)
