"""Rewriting a user's SQL so that text columns which hold numbers behave as numbers.

Spark sorts '9' after '10', and reads '0.85' as an integer if it stands beside an integer. So text that is
combined with a number is cast: `paid > 0` becomes `CAST(paid AS DOUBLE) > 0`. In a CSV file every column is
text, so two text values also compare as numbers there, unless neither is a number. Each row decides that.
"""

import logging
import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import ClassVar

import sqlglot
from pyspark.sql.types import NumericType, StringType, StructType
from sqlglot import exp
from sqlglot.dialects.spark import Spark

from recs_core.inputs.thousands import thousands_pattern

_EXACT_TYPE = "DECIMAL(38, 18)"  # A double cannot tell long ids apart.
_MAX_LITERAL_LENGTH = 15  # A longer number may not fit a double, so the text beside it is not cast.

_INEQUALITY_SIGNS: dict[type, str] = {exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}
_EQUALITIES = (exp.EQ, exp.NEQ, exp.NullSafeEQ)
_ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod)

# SQL functions, by how their result gets its type.
_TYPED_BY_ALL_ARGUMENTS = {"coalesce", "nvl", "ifnull", "nullif", "greatest", "least"}
_TYPED_BY_FIRST_ARGUMENT = {
    *("max", "min", "first", "last", "lag", "lead"),
    *("lower", "upper", "replace", "regexp_replace"),
}
_ALWAYS_NUMERIC = {
    *("abs", "exp", "ln", "log", "pow", "round", "sqrt"),
    *("avg", "count", "sum", "double", "int", "length"),
}

logging.getLogger("sqlglot").setLevel(logging.ERROR)


class _Kind(Enum):
    """What an expression gives. None stands for any other type, and for a type that is not known."""

    TEXT = auto()
    NUMBER = auto()


class VerbatimSpark(Spark):
    """Spark's SQL dialect, changed so that function calls are written back exactly as they were given."""

    class Parser(Spark.Parser):  # type: ignore[valid-type, misc]
        """A parser that knows no function, and so parses every call as `exp.Anonymous`."""

        FUNCTIONS: ClassVar[dict] = {}


class NumberRewriter:
    """Rewrites SQL over a table with this schema. `decimal` is the table's decimal mark, if it is known."""

    def __init__(self, schema: StructType, is_csv: bool, decimal: str | None) -> None:
        """Note which of a table's columns are text and which numbers."""
        self._column_kinds = dict(_column_kinds(schema))
        self._is_csv = is_csv
        self._decimal = decimal

    def rewrite(self, sql: str) -> str | None:
        """Add casts to a user's SQL, so that text columns which hold numbers behave as numbers.

        Spark would sort '9' after '10'. `paid > 0` becomes `CAST(paid AS DOUBLE) > 0`. Returns `sql` itself
        if it needs no casts, and None if it cannot be parsed.
        """
        try:
            tree = sqlglot.parse_one(sql, read=VerbatimSpark)
        except sqlglot.errors.SqlglotError:
            return None
        holder = exp.Paren(this=tree)  # Only a node with a parent can be replaced.
        before = _sql(holder.this)
        children_before_parents = reversed(list(holder.this.dfs()))
        for node in children_before_parents:
            self._rewrite_node(node)
        after = _sql(holder.this)
        return sql if after == before else after

    def _rewrite_node(self, node: exp.Expression) -> None:
        """Rewrite one node of a user's parsed SQL in place, if it uses a text column as a number.

        Text beside a number, or in arithmetic, is cast. In a CSV table all columns are text, so there texts
        also compare and sort as numbers. An operand's kind is text, number, or None for any other or unknown
        type.
        """
        operands = _operands(node)
        kinds = {self._kind(operand) for operand in operands}
        # Arithmetic with an operand of another kind may be on dates.
        is_numeric_arithmetic = isinstance(node, (*_ARITHMETIC, exp.Neg)) and None not in kinds
        wants_numbers = _Kind.NUMBER in kinds or is_numeric_arithmetic
        sorts_by_text = isinstance(node, exp.Ordered) and self._kind(node.this) == _Kind.TEXT

        if _Kind.TEXT in kinds and wants_numbers:
            # A remainder is often taken of a long id, whose last digits a double would lose.
            number_type = _EXACT_TYPE if isinstance(node, exp.Mod) else "DOUBLE"
            for operand in operands:
                self._cast_if_text(operand, number_type)
        elif kinds == {_Kind.TEXT} and self._is_csv:
            self._compare_as_numbers(node, operands)
        elif sorts_by_text and self._is_csv:
            self._sort_as_numbers(node)

        case_branches = node.args.get("ifs", [])
        if any(self._kind(branch.this) == _Kind.NUMBER for branch in case_branches):
            self._cast_if_text(node.this, "DOUBLE")  # As in CASE paid WHEN 1.

    def _cast_if_text(self, node: exp.Expression, number_type: str) -> None:
        """Wrap a node of parsed SQL in a cast to `number_type`, in place, if the node gives text."""
        if self._kind(node) == _Kind.TEXT:
            _replace(node, f"CAST({self._plain_number(node)} AS {number_type})", _Kind.NUMBER)

    def _sort_as_numbers(self, sort_key: exp.Expression) -> None:
        """Replace a text key of ORDER BY with two in the same direction: its number, and then its text.

        So '9' sorts before '10' in a CSV column, and texts that are no numbers keep their order.
        """
        by_number = sort_key.copy()
        _replace(by_number.this, self._as_number(sort_key.this), _Kind.NUMBER)
        _replace(sort_key, f"{_sql(by_number)}, {_sql(sort_key)}", kind=None)

    def _compare_as_numbers(self, node: exp.Expression, operands: list[exp.Expression]) -> None:
        """If a node of parsed SQL compares its operands, which are all text, make it compare them as numbers.

        Every CSV column is text, in which '9' is above '10'. The node is replaced in place, and the last
        argument of `_replace` says whether the new SQL gives text (`_Kind.TEXT`) or a boolean (None).
        """
        function = _function_name(node)
        if type(node) in _INEQUALITY_SIGNS:
            left, right = operands
            _replace(node, self._inequality(left, _INEQUALITY_SIGNS[type(node)], right), kind=None)
        elif isinstance(node, exp.Between):
            value, low, high = operands
            above_low = self._inequality(value, ">=", low)
            below_high = self._inequality(value, "<=", high)
            _replace(node, f"({above_low} AND {below_high})", kind=None)
        elif type(node) in _EQUALITIES:
            tables = {column.table for column in node.find_all(exp.Column)}
            if len(tables) == 1:  # A join on the rewritten condition would become a nested loop.
                _replace(node, self._equality(node, operands), kind=None)
        elif function in ("greatest", "least"):
            # Each key is a struct that sorts by the number, and its field `t` is the original text.
            keys = ", ".join(self._comparison_key(operand) for operand in operands)
            _replace(node, f"{function}({keys}).t", _Kind.TEXT)
        elif function in ("max", "min"):
            value = operands[0]
            _replace(node, f"{function}_by({_sql(value)}, {self._comparison_key(value)})", _Kind.TEXT)

    def _inequality(self, left: exp.Expression, sign: str, right: exp.Expression) -> str:
        """Return SQL that compares two texts as numbers, or as text if neither is a number."""
        neither_is_a_number = f"{self._as_number(left)} IS NULL AND {self._as_number(right)} IS NULL"
        as_text = f"{_sql(left)} {sign} {_sql(right)}"
        # CAST stops the job if only one is a number. With try_cast, the row would be dropped silently.
        as_numbers = f"{self._as_number(left, 'CAST')} {sign} {self._as_number(right, 'CAST')}"
        return f"IF({neither_is_a_number}, {as_text}, {as_numbers})"

    def _equality(self, node: exp.Expression, operands: list[exp.Expression]) -> str:
        """Return SQL that tests two texts for equality as numbers if both are numbers, and else as text."""

        def number_unless_zero_padded(text: exp.Expression) -> str:
            # 007 is an id, and differs from 7.
            return f"IF({_sql(text)} RLIKE '^0[0-9]', NULL, {self._as_number(text)})"

        left, right = map(number_unless_zero_padded, operands)
        sign = "<>" if isinstance(node, exp.NEQ) else "="
        return f"coalesce({left} {sign} {right}, {_sql(node)})"

    def _comparison_key(self, text: exp.Expression) -> str:
        """Return SQL for a struct that sorts by the text's number `n`, and then by the text `t` itself."""
        struct = f"named_struct('n', {self._as_number(text)}, 't', {_sql(text)})"
        return f"IF({_sql(text)} IS NULL, NULL, {struct})"

    def _as_number(self, text: exp.Expression, cast: str = "try_cast") -> str:
        """Return SQL for a text's value as a decimal. A non-number gives null, or with "CAST" an error."""
        return f"{cast}(CAST({self._plain_number(text)} AS STRING) AS {_EXACT_TYPE})"

    def _plain_number(self, text: exp.Expression) -> str:
        """Return SQL for a text's value with no marks of thousands, and with a point as its decimal mark."""
        sql = _sql(text)
        user_converts_it = _function_name(text).endswith("replace")
        if user_converts_it:
            return sql
        pattern = _sql(exp.Literal.string(thousands_pattern(self._decimal)))
        ungrouped = f"regexp_replace({sql}, {pattern}, '$1')"
        return f"translate({ungrouped}, ',', '.')" if self._decimal == "," else ungrouped

    def _kind(self, node: exp.Expression | None) -> _Kind | None:
        """Infer whether a node of parsed SQL gives text or a number, to decide where a cast is needed.

        None is any other or unknown type. A text literal gets None too, so that it is never cast.
        """
        if node is None or isinstance(node, exp.Predicate):
            return None
        if "kind" in node.meta:  # An earlier rewrite made this node of literal SQL, and recorded its kind.
            return node.meta["kind"]
        if isinstance(node, exp.Column):
            path = ".".join(part.name for part in node.parts).lower()
            _, _, path_without_table = path.partition(".")
            return self._column_kinds.get(path) or self._column_kinds.get(path_without_table)
        if isinstance(node, exp.Literal):
            fits_a_double = node.is_number and len(node.name) <= _MAX_LITERAL_LENGTH
            return _Kind.NUMBER if fits_a_double else None
        if isinstance(node, exp.Cast):
            return _Kind.NUMBER if node.to.is_type(*exp.DataType.NUMERIC_TYPES) else None
        if isinstance(node, exp.Paren | exp.Window | exp.Trim | exp.Substring):
            return self._kind(node.this)

        function = _function_name(node)
        if function in _ALWAYS_NUMERIC:
            return _Kind.NUMBER
        if function in _TYPED_BY_FIRST_ARGUMENT:
            return self._kind(node.expressions[0]) if node.expressions else None

        operand_kinds = {self._kind(operand) for operand in _operands(node)}
        if isinstance(node, _ARITHMETIC) and None in operand_kinds:
            return None
        if _Kind.NUMBER in operand_kinds:
            return _Kind.NUMBER
        return _Kind.TEXT if _Kind.TEXT in operand_kinds else None


def _column_kinds(schema: StructType, prefix: str = "") -> Iterator[tuple[str, _Kind]]:
    """Yield each text or numeric column's lower-cased name, and which of the two it is.

    A struct's fields are named like `user.id`, for which `prefix` is "user.".
    """
    for column in schema:
        name = prefix + column.name.lower()
        if isinstance(column.dataType, StructType):
            yield from _column_kinds(column.dataType, f"{name}.")
        elif isinstance(column.dataType, StringType):
            yield name, _Kind.TEXT
        elif isinstance(column.dataType, NumericType):
            yield name, _Kind.NUMBER


def _operands(node: exp.Expression) -> list[exp.Expression]:
    """List the children of a node of parsed SQL that Spark would convert to one common type.

    Those are the two sides of `a < b`, the results of a CASE, or the arguments of `coalesce` and the like. If
    one is a number, any text among the others needs a cast, or Spark reads '0.85' beside 1 as an integer.
    `max` and `min` count too, since they compare the rows' values. Our dialect keeps all arguments of a call
    in `expressions`.
    """
    if isinstance(node, (*_ARITHMETIC, *_INEQUALITY_SIGNS, *_EQUALITIES)):
        operands = [node.this, node.expression]
    elif isinstance(node, exp.Neg | exp.Between | exp.In):
        operands = [node.this, node.args.get("low"), node.args.get("high"), *node.expressions]
    elif isinstance(node, exp.Case):
        results = [branch.args["true"] for branch in node.args["ifs"]]
        operands = [*results, node.args.get("default")]
    # sqlglot also parses each WHEN of a CASE as an `If`.
    elif isinstance(node, exp.If) and not isinstance(node.parent, exp.Case):
        operands = [node.args["true"], node.args.get("false")]
    elif _function_name(node) in (*_TYPED_BY_ALL_ARGUMENTS, "max", "min"):
        operands = node.expressions
    else:
        operands = []
    return [operand for operand in operands if operand is not None]


def _function_name(node: exp.Expression) -> str:
    """Return the lower-cased name of the function that the node calls, or "" if the node is no call."""
    # Our dialect parses function calls as `Anonymous`, so that they are written back as they were given.
    return node.name.lower() if isinstance(node, exp.Anonymous) else ""


def _sql(node: exp.Expression) -> str:
    """Write a parsed node back as Spark SQL, with its function calls as the user wrote them."""
    return node.sql(dialect=VerbatimSpark, comments=False)


def _replace(node: exp.Expression, sql: str, kind: _Kind | None) -> None:
    """Replace a node of parsed SQL with literal SQL, in place.

    `kind` says whether that SQL gives text, a number or neither (None), for rewriting the node's parents.
    """
    replacement = exp.Var(this=sql)  # sqlglot writes a `Var` out unchanged.
    node.replace(replacement)
    replacement.meta["kind"] = kind


def mentions(text: str, name: str) -> bool:
    """Say whether `text`, which is settings or SQL, has a column's name as a whole word, in any case."""
    return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text, re.IGNORECASE))
