"""The setting `sql`: a query whose result takes the place of a table's rows."""

from dataclasses import replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recs_core.errors import InputError
from recs_core.inputs.origins import place_in_source
from recs_core.inputs.sql_parts import row_expressions
from recs_core.inputs.table import (
    MALFORMED_REASON,
    MALFORMED_TEXT,
    PLACE_IN_SOURCE,
    SQL_FAILURE,
    Table,
    sql_error_cause,
)
from recs_core.spark.gateway import SPARK_ERRORS
from recs_core.spark.runtimes import analysed


def apply_query(table: Table, sql: str) -> Table:
    """Return the table with its rows replaced by the result of the user's query.

    The query sees the rows as `source`, but for those that are malformed or that it would fail on. Those are
    added back, to be rejected later. The rows from before the query stay in `unfiltered`, so that a manifest
    can count them.
    """
    spark = table.frame.sparkSession
    sql = sql.rstrip("; \n")
    fails = _fails_on_row(table, sql)
    is_held_back = table.malformed if fails is None else F.when(table.malformed, True).otherwise(fails)
    # With its place, every row would differ from every other, and a query's DISTINCT would remove none.
    good_rows = table.frame.where(~is_held_back).drop(MALFORMED_TEXT, MALFORMED_REASON, PLACE_IN_SOURCE)

    def run_query(query: str) -> DataFrame:
        query = query.replace("{", "{{").replace("}", "}}")  # `spark.sql` takes a format string.
        # As a subquery, the user's SQL cannot be a command such as DROP.
        wrapped = f"WITH source AS (SELECT * FROM {{rows}}) SELECT * FROM (\n{query}\n)"
        return analysed(spark.sql(wrapped, rows=good_rows))

    try:
        rows = table.analyse_with_number_casts(sql, run_query)
    except SPARK_ERRORS as error:
        advice = table.missing_column_advice(sql)
        message = f"{table.section}.sql fails: {sql_error_cause(error)}\nIts table is named source. {advice}"
        raise InputError(message, advice.remedies) from None

    causes = [F.col(MALFORMED_TEXT), F.col(MALFORMED_REASON)] if table.is_text else []
    if fails is not None:
        causes.append(F.when(~table.malformed, table.used_cells).alias(SQL_FAILURE))
    if causes:
        held_back = table.frame.where(is_held_back).select(
            *causes, place_in_source(table).alias(PLACE_IN_SOURCE)
        )
        rows = rows.unionByName(held_back, allowMissingColumns=True)
    has_source_table = bool(table.names)  # A query of the catalog alone has none.
    return replace(table, frame=rows, unfiltered=table.frame if has_source_table else None)


def _fails_on_row(table: Table, query: str) -> Column | None:
    """Say whether a query's WHERE or selected values fail on a row, or return None if that cannot be told."""
    condition, values = row_expressions(query)
    if not table.lists_rejected_rows or (condition and not table.has_column_or_expression(condition)):
        return None
    for_values = table.catching_failures()
    for sql in filter(table.has_column_or_expression, values):  # `explode` and sums are none.
        for_values.column("sql", sql)
    if condition is None:
        return for_values.any_sql_fails if for_values.sql_failures else None
    for_condition = table.catching_failures()
    is_selected = for_condition.condition("sql", condition)
    return for_condition.any_sql_fails | (is_selected & for_values.any_sql_fails)
