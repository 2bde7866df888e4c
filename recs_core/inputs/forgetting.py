"""`events.forget`: the users to leave out of everything."""

from dataclasses import replace
from functools import reduce

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from recs_core.columns import USER
from recs_core.config.settings import Settings
from recs_core.inputs.id_sets import IdSet
from recs_core.inputs.id_tables import id_column_name, with_ids
from recs_core.inputs.read_failures import as_input_errors
from recs_core.inputs.sources import open_table
from recs_core.inputs.spellings import two_readings_error
from recs_core.numerics.spellings import Spellings
from recs_core.spark.spellings import spelling_key


def forgotten_users(spark: SparkSession, settings: Settings) -> IdSet:
    """Open `events.forget`, the table of users to leave out of everything, such as on a request to erase.

    Its id column may be named as in the events or in `[users]`. Without the setting, the set is falsy.
    """
    if not settings.events.forget:
        return IdSet(USER)
    id_names = [settings.events.user, settings.users.id if settings.users else USER, USER]
    table = open_table(spark, "events.forget", settings.events.forget, period=None, id_names=id_names)
    name = id_column_name(table, id_names)
    return IdSet(USER, with_ids(table, USER, name), settings.events.matches_exactly(USER))


def refuse_ambiguous_forgetting(forgotten: IdSet, tables: list[DataFrame], settings: Settings) -> None:
    """Refuse a forgotten id that stands for two users of these tables, of whom only one may be meant.

    Erasing cannot be undone, so a request for "ab" does not take both "ab" and "AB" on a guess. There is
    no guess if `events.user_spellings` says whether such ids are one user, or if `events.forget` lists both.
    """
    text_ids = [rows.select(USER) for rows in tables if isinstance(rows.schema[USER].dataType, StringType)]
    if not forgotten or not text_ids or settings.events.user_spellings is not None:
        return
    matched = forgotten.rows_in(reduce(lambda ids, more: ids.union(more), text_ids)).distinct()
    by_key = matched.groupBy(spelling_key(matched, USER).alias("key"))
    spellings = by_key.agg(F.sort_array(F.collect_set(USER)).alias("spellings"))
    several = spellings.where(F.size("spellings") > 1).select("spellings", F.explode("spellings").alias(USER))
    # The spellings that `events.forget` matches only by their key, and does not list as they are written.
    unlisted = replace(forgotten, matches_exactly=True).remove_from(several)
    with as_input_errors("events"):
        example = unlisted.first()
    if example is not None:
        first, second, *_ = example["spellings"]
        raise two_readings_error(USER, "An id in events.forget fits both of", Spellings(first, second))
