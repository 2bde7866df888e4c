"""SQL over text that holds numbers.

Spark puts '9' after '10', and reads '0.85' as an integer if it stands beside one. So where the SQL wants a
number, text is cast. Two texts of a CSV file compare as numbers unless neither is one, row by row.
"""

import logging
import re
from collections.abc import Mapping
from typing import ClassVar

import sqlglot
from sqlglot import exp
from sqlglot.dialects.spark import Spark

TEXT, NUMBER = "text", "number"
GROUPED_BY_POINTS = r"^\s*[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?\s*$"
_EXACT = "DECIMAL(38, 18)"  # A double cannot tell long ids apart.
_LONGEST_LITERAL = 15
_ORDERS: dict[type, str] = {exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}
_EQUALITIES = (exp.EQ, exp.NEQ, exp.NullSafeEQ)
_ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod)
_OF_ALL_ARGUMENTS = ("coalesce", "nvl", "ifnull", "nullif", "greatest", "least")
_OF_THE_FIRST = ("max", "min", "first", "last", "lag", "lead", "lower", "upper", "replace", "regexp_replace")
_NUMERIC = (
    "abs",
    "avg",
    "count",
    "double",
    "exp",
    "int",
    "length",
    "ln",
    "log",
    "pow",
    "round",
    "sqrt",
    "sum",
)

logging.getLogger("sqlglot").setLevel(logging.ERROR)


class _Verbatim(Spark):
    """Spark's SQL, in which calls are written back as they were given."""

    class Parser(Spark.Parser):  # type: ignore[valid-type, misc]
        """A parser that knows no function."""

        FUNCTIONS: ClassVar[dict] = {}


class Rewriter:
    """`kinds` says which columns are `TEXT` or `NUMBER`, by their lower-cased, dotted names."""

    def __init__(self, kinds: Mapping[str, str], is_csv: bool, decimal: str) -> None:
        self._kinds, self._is_csv, self._decimal = kinds, is_csv, decimal

    def rewritten(self, sql: str) -> str | None:
        """Return the SQL as Spark must get it, or None if it cannot be parsed."""
        try:
            root = exp.Paren(this=sqlglot.parse_one(sql, read=_Verbatim))
        except sqlglot.errors.SqlglotError:
            return None
        before = _text(root.this)
        for node in reversed(list(root.this.dfs())):
            self._rewrite(node)
        return sql if (after := _text(root.this)) == before else after

    def _rewrite(self, node: exp.Expression) -> None:
        operands = _operands(node)
        kinds = {self._kind(operand) for operand in operands}
        is_arithmetic = isinstance(node, (*_ARITHMETIC, exp.Neg)) and None not in kinds
        if TEXT in kinds and (NUMBER in kinds or is_arithmetic):
            for operand in (x for x in operands if self._kind(x) == TEXT):
                to = _EXACT if isinstance(node, exp.Mod) else "DOUBLE"
                _put(operand, f"CAST({self._with_a_point(operand)} AS {to})", NUMBER)
        elif kinds == {TEXT} and self._is_csv:
            self._order_as_numbers(node, operands)
        elif isinstance(node, exp.Ordered) and self._kind(node.this) == TEXT and self._is_csv:
            by_number = node.copy()
            _put(by_number.this, self._number(node.this), NUMBER)
            _put(node, f"{_text(by_number)}, {_text(node)}", None)
        whens = {self._kind(branch.this) for branch in node.args.get("ifs", [])}
        if NUMBER in whens and self._kind(node.this) == TEXT:  # CASE text WHEN 1
            _put(node.this, f"CAST({self._with_a_point(node.this)} AS DOUBLE)", NUMBER)

    def _order_as_numbers(self, node: exp.Expression, texts: list[exp.Expression]) -> None:
        def compared(left: exp.Expression, sign: str, right: exp.Expression) -> str:
            neither = f"{self._number(left)} IS NULL AND {self._number(right)} IS NULL"
            x, y = (self._number(text, "CAST") for text in (left, right))  # Other text stops the job.
            return f"IF({neither}, {_text(left)} {sign} {_text(right)}, {x} {sign} {y})"

        def key(text: exp.Expression) -> str:
            pair = f"named_struct('n', {self._number(text)}, 't', {_text(text)})"
            return f"IF({_text(text)} IS NULL, NULL, {pair})"

        if type(node) in _ORDERS:
            _put(node, compared(texts[0], _ORDERS[type(node)], texts[1]), None)
        elif isinstance(node, exp.Between):
            _put(
                node, f"({compared(texts[0], '>=', texts[1])} AND {compared(texts[0], '<=', texts[2])})", None
            )
        elif type(node) in _EQUALITIES and len({x.table for x in node.find_all(exp.Column)}) == 1:
            # Not between two tables, whose join would become a loop. 007 is an id, and differs from 7.
            x, y = (f"IF({_text(x)} RLIKE '^0[0-9]', NULL, {self._number(x)})" for x in texts)
            _put(node, f"coalesce({x} {'<>' if isinstance(node, exp.NEQ) else '='} {y}, {_text(node)})", None)
        elif (name := _function(node)) in ("greatest", "least"):
            _put(node, f"{name}({', '.join(map(key, texts))}).t", TEXT)
        elif name in ("max", "min"):
            _put(node, f"{name}_by({_text(texts[0])}, {key(texts[0])})", TEXT)

    def _number(self, text: exp.Expression, cast: str = "try_cast") -> str:
        return f"{cast}(CAST({self._with_a_point(text)} AS STRING) AS {_EXACT})"

    def _with_a_point(self, text: exp.Expression) -> str:
        sql = _text(text)
        if self._decimal == "." or (_function(text) or "").endswith("replace"):
            return sql
        is_grouped = f"{sql} RLIKE {_text(exp.Literal.string(GROUPED_BY_POINTS))}"
        return f"IF({is_grouped}, translate({sql}, ',.', '.'), translate({sql}, ',', '.'))"

    def _kind(self, node: exp.Expression | None) -> str | None:
        if node is None or "kind" in node.meta:
            return None if node is None else node.meta["kind"]
        if isinstance(node, exp.Column):
            path = ".".join(part.name for part in node.parts).lower()
            return self._kinds.get(path) or self._kinds.get(path.partition(".")[2])
        if isinstance(node, exp.Literal):
            return NUMBER if node.is_number and len(node.name) <= _LONGEST_LITERAL else None
        if isinstance(node, exp.Cast):
            return NUMBER if node.to.is_type(*exp.DataType.NUMERIC_TYPES) else None
        if isinstance(node, exp.Paren | exp.Window | exp.Trim | exp.Substring):
            return self._kind(node.this)
        if (name := _function(node)) in (*_NUMERIC, *_OF_THE_FIRST):
            return NUMBER if name in _NUMERIC else self._kind(next(iter(node.expressions), None))
        kinds = {self._kind(x) for x in _operands(node) if not isinstance(node, exp.Predicate)}
        if isinstance(node, _ARITHMETIC) and None in kinds:
            return None
        return NUMBER if NUMBER in kinds else TEXT if TEXT in kinds else None


def _operands(node: exp.Expression) -> list[exp.Expression]:
    """List the values that Spark would bring to one type here."""
    if isinstance(node, (*_ARITHMETIC, *_ORDERS, *_EQUALITIES)):
        found = [node.this, node.expression]
    elif isinstance(node, exp.Neg | exp.Between | exp.In):
        found = [node.this, node.args.get("low"), node.args.get("high"), *node.expressions]
    elif isinstance(node, exp.Case):
        found = [*(branch.args["true"] for branch in node.args["ifs"]), node.args.get("default")]
    elif isinstance(node, exp.If) and not isinstance(node.parent, exp.Case):
        found = [node.args["true"], node.args.get("false")]
    else:
        found = node.expressions if _function(node) in (*_OF_ALL_ARGUMENTS, "max", "min") else []
    return [operand for operand in found if operand is not None]


def _function(node: exp.Expression) -> str | None:
    return node.name.lower() if isinstance(node, exp.Anonymous) else None


def _text(node: exp.Expression) -> str:
    return node.sql(dialect=_Verbatim, comments=False)


def _put(node: exp.Expression, sql: str, kind: str | None) -> None:
    node.replace(verbatim := exp.Var(this=sql))
    verbatim.meta["kind"] = kind


def mentions(text: str, name: str) -> bool:
    """Say whether some settings or SQL hold this column's name as a word."""
    return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text, re.IGNORECASE))
