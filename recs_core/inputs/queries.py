"""The setting `sql`: a query whose result takes the place of a table's rows."""

from dataclasses import replace
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recs_core.errors import InputError
from recs_core.inputs.origins import place_in_source
from recs_core.inputs.sql_parts import conjuncts, row_expressions
from recs_core.inputs.table import (
    MALFORMED_REASON,
    MALFORMED_TEXT,
    PLACE_IN_SOURCE,
    SQL_FAILURE,
    Table,
    sql_error_cause,
)
from recs_core.spark.barrier import optimiser_barrier
from recs_core.spark.gateway import SPARK_ERRORS
from recs_core.spark.runtimes import analysed


class _Trial(NamedTuple):
    """What a query would make of each row. A row that it filters out has neither."""

    succeeds: Column
    fails: Column


def apply_query(table: Table, sql: str) -> Table:
    """Return the table with its rows replaced by the result of the user's query.

    The query sees the rows as `source`, but for those that are malformed or that it would fail on. Those are
    added back, to be rejected later. The rows from before the query stay in `unfiltered`, so that a manifest
    can count them.
    """
    spark = table.frame.sparkSession
    sql = sql.rstrip("; \n")
    trial = _try_on_each_row(table, sql)
    good_rows = table.frame.where(~table.malformed)
    if trial:
        # The query's own filters must not meet the rows that it fails on.
        good_rows = good_rows.where(trial.succeeds).where(optimiser_barrier())
    # With its place, every row would differ from every other, and a query's DISTINCT would remove none.
    good_rows = good_rows.drop(MALFORMED_TEXT, MALFORMED_REASON, PLACE_IN_SOURCE)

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
    is_held_back = table.malformed
    if trial:
        is_held_back |= trial.fails
        causes.append(F.when(~table.malformed, table.used_cells).alias(SQL_FAILURE))
    if causes:
        held_back = table.frame.where(is_held_back).select(
            *causes, place_in_source(table).alias(PLACE_IN_SOURCE)
        )
        rows = rows.unionByName(held_back, allowMissingColumns=True)
    has_source_table = bool(table.names)  # A query of the catalog alone has none.
    return replace(table, frame=rows, unfiltered=table.frame if has_source_table else None)


def _try_on_each_row(table: Table, query: str) -> _Trial | None:
    """Compute a query's WHERE and selected values for each row, with their failures caught.

    Returns None if that cannot be done, and for a database, which would then have to send all its rows.
    """
    condition, values = row_expressions(query)
    parts = conjuncts(condition) if condition else []
    is_made_of_files = PLACE_IN_SOURCE in table.frame.columns
    if not (
        table.lists_rejected_rows and is_made_of_files and all(map(table.has_column_or_expression, parts))
    ):
        return None
    for_values = table.catching_failures()
    for sql in filter(table.has_column_or_expression, values):  # `explode` and sums are none.
        for_values.column("sql", sql)
    if not parts and not for_values.sql_failures:
        return None

    # Each part of the WHERE stays a filter of its own, by which Spark can still skip partitions.
    is_selected = F.lit(True)
    may_be_selected = F.lit(True)
    any_sql_fails = for_values.any_sql_fails
    for part in parts:
        for_part = table.catching_failures()
        is_met = for_part.condition("sql", part)
        is_selected &= is_met
        may_be_selected &= is_met | for_part.any_sql_fails
        any_sql_fails |= for_part.any_sql_fails
    return _Trial(succeeds=is_selected & ~for_values.any_sql_fails, fails=may_be_selected & any_sql_fails)
