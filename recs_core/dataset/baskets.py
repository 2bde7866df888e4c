"""Baskets as rows to pack: each basket is a new user whose events have just happened."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from recs_core.columns import BASKET, FINGERPRINT, ITEM, POSITION, TIME, USER, WEIGHT
from recs_core.config.settings import Settings
from recs_core.inputs.entities import merged_columns
from recs_core.inputs.id_tables import IdColumns, id_column_name, require_dataframe, with_ids
from recs_core.inputs.table import Table, backticked
from recs_core.numerics.events import BASKET_FADING, DECAY_FLOOR
from recs_core.rules.registry import rule_columns


def basket_rows(baskets: DataFrame, ids: IdColumns, settings: Settings, now: int) -> DataFrame:
    """Turn baskets into rows for `Packer.pack`, as if each basket were a new user with the basket's id.

    Each item gives an event. The latest happens at `now`, and each step back is a microsecond earlier and
    weighs less. Each basket also gets a row without an item, like one of the users table, which carries the
    rules' columns, such as the basket's market.
    """
    table = Table("baskets", require_dataframe("baskets", baskets))
    # The basket's id is in the column `basket`, or else in a column of user ids.
    basket_column = id_column_name(table, [BASKET, ids.names[USER], USER])
    table = with_ids(table, name=USER, column=basket_column)
    # Convert the item ids to the model's type.
    table = ids.select(table, ITEM)

    steps_back = _steps_back(table, settings)
    time = (F.lit(now) - steps_back).cast("long")
    weight = F.greatest(F.pow(F.lit(BASKET_FADING), steps_back), F.lit(DECAY_FLOOR))
    events = table.frame.select(USER, ITEM, time.alias(TIME), weight.alias(WEIGHT))

    columns = rule_columns(table, settings)
    # A fingerprint is a hash of a user's features. This one stands for none.
    no_features = F.lit(0).cast("long")
    users_table_rows = (
        table.frame.withColumns(columns | {FINGERPRINT: no_features})
        .groupBy(USER)
        .agg(F.max(FINGERPRINT).alias(FINGERPRINT), *merged_columns(table, columns))
    )
    return events.unionByName(users_table_rows, allowMissingColumns=True)


def _steps_back(table: Table, settings: Settings) -> Column:
    """Count the steps of each item's basket that came after it, so that the latest item has 0.

    The user column holds the basket's id. The order is that of the column `position`, or else of a time
    column, and items with equal values are one step. Without such a column, every item has 0.
    """
    order_columns = [name for name in (POSITION, settings.events.time or TIME, TIME) if table.has(name)]
    if not order_columns:
        return F.lit(0)
    order = table.column(setting=POSITION, sql=order_columns[0])
    # Numbers are compared as numbers first, since as text 9 would come after 10.
    as_number = F.expr(f"try_cast(CAST({backticked(order_columns[0])} AS string) AS double)")
    latest_first = Window.partitionBy(USER).orderBy(as_number.desc(), order.desc())
    return F.dense_rank().over(latest_first) - 1
