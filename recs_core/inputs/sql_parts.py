"""Taking a user's SQL apart: its columns, its conditions, and what a query computes for each row."""

import re

import sqlglot
from sqlglot import exp

from recs_core.inputs.numbers_in_sql import VerbatimSpark

ColumnPath = tuple[str, ...]  # The names that lead to a nested field, such as ("properties", "quantity").

_FUNCTIONS_WITH_A_DEFAULT = ("coalesce", "nvl", "ifnull")
_RANDOM_FUNCTIONS = ("rand", "randn", "random", "uniform", "uuid")
_QUOTED_TEXT = r"""(['"`])(?:\\.|(?!\1).)*\1"""
_QUOTED_TEXT_OR_DOLLAR_KEY = re.compile(rf"{_QUOTED_TEXT}|(?<=\.)(?P<key>\$\w+)", re.DOTALL)


def with_quoted_dollar_keys(sql: str) -> str:
    """Put backticks around a nested key of MongoDB's exports, such as that of `paid.$numberDecimal`."""
    return _QUOTED_TEXT_OR_DOLLAR_KEY.sub(
        lambda match: f"`{match['key']}`" if match["key"] else match[0], sql
    )


def with_column_for_call(sql: str, function: str, column: str) -> str:
    """Put a column's name in place of each call of a function without arguments. Quoted text stays."""
    text_or_call = re.compile(rf"{_QUOTED_TEXT}|(?P<call>\b{function}\s*\(\s*\))", re.DOTALL | re.IGNORECASE)
    return text_or_call.sub(lambda match: column if match["call"] else match[0], sql)


def names_in(expressions: list[str]) -> set[str]:
    """Return the lower-cased column names that these settings may refer to. Each is a name, or SQL."""
    names = {expression.strip() for expression in expressions}
    for tree in filter(None, map(_parsed, expressions)):
        names |= {part.name for column in tree.find_all(exp.Column) for part in column.parts}
    return {name.lower() for name in names}


def columns_with_a_default(expressions: list[str]) -> list[ColumnPath]:
    """List the columns for which this SQL has a default, as `coalesce(quantity, 1)` has for `quantity`."""
    paths = []
    for tree in filter(None, map(_parsed, expressions)):
        if isinstance(tree, exp.Query):  # A query's columns may be of its own making.
            continue
        for call in tree.find_all(exp.Anonymous):
            if call.name.lower() in _FUNCTIONS_WITH_A_DEFAULT:
                columns = [argument for argument in call.expressions[:-1] if isinstance(argument, exp.Column)]
                paths += [tuple(part.name for part in column.parts) for column in columns]
    return paths


def conjuncts(condition: str) -> list[str]:
    """Split a condition at each AND outside all brackets. SQL that cannot be parsed is one part."""
    tree = _parsed(condition)
    if not isinstance(tree, exp.And):
        return [condition]
    return [part.sql(dialect=VerbatimSpark) for part in tree.flatten()]


def row_expressions(query: str) -> tuple[str | None, list[str]]:
    """Return the WHERE of a query of the table `source` alone, and the values that it selects for each row.

    A query with joins or subqueries has neither, since its SQL is not about single rows of `source`.
    """
    tree = _parsed(query)
    if not isinstance(tree, exp.Select) or len(list(tree.find_all(exp.Select))) > 1:
        return None, []
    if [table.name.lower() for table in tree.find_all(exp.Table)] != ["source"]:
        return None, []
    where = tree.args.get("where")
    if where and any(call.name.lower() in _RANDOM_FUNCTIONS for call in where.find_all(exp.Anonymous)):
        return None, []  # Applied twice, such a condition would keep too few rows.
    condition = where.this.sql(dialect=VerbatimSpark) if where else None
    values = [selected.unalias() for selected in tree.expressions]
    computed = [value for value in values if not (value.is_star or value.find(exp.Window))]
    return condition, [value.sql(dialect=VerbatimSpark) for value in computed]


def _parsed(sql: str) -> exp.Expression | None:
    """Parse SQL, or return None for text that is none, such as a column's name with odd characters."""
    try:
        return sqlglot.parse_one(with_quoted_dollar_keys(sql), read=VerbatimSpark)  # type: ignore[return-value]
    except sqlglot.errors.SqlglotError:
        return None
