"""A user's table, and the columns and SQL that the settings pick from it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, StringType

from recs_core.columns import DELIVERED
from recs_core.config import Source
from recs_core.engine import SPARK_ERRORS
from recs_core.engine.gateway import error_trace
from recs_core.errors import InputError, choices, first_line

MALFORMED = "_malformed"  # Holds the text of a line that the reader could not split into the columns.
ORIGIN = "_origin"  # Orders rows by their file's time and name, and then by their place in it.

_QUOTED_OR_COMPARED_INTEGER = re.compile(
    r"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`|->|<<|>>+)|([<>=]\s*-?\d{1,15})(?![\w.])"""
)
_READ_FAILURES = {
    "CAST_INVALID_INPUT": "SQL in the settings met text that it cannot convert. "
    "Write try_cast(column AS double), which gives null, or replace(column, ',', '.') for a decimal comma.",
    "PARQUET_COLUMN_DATA_TYPE_MISMATCH": "The files must agree in their columns' types.",
    "Parquet column cannot be converted": "The files must agree in their columns' types.",
    "is not a Parquet file": "Remove that file, or set format.",
    "Unexpected end of input stream": "A file is cut short. Deliver it again.",
    "DATETIME_PATTERN": "Correct time_format: it takes Spark's patterns, such as 'd/M/yyyy H:mm'.",
    "DIVIDE_BY_ZERO": "Write try_divide(a, b) in the settings' SQL.",
}


@dataclass(frozen=True)
class Table:
    """A frame as it was read, with the settings that describe it."""

    section: str  # Where its settings are: events, users or items.
    frame: DataFrame
    source: Source = Source()  # noqa: RUF009  It is frozen.

    @property
    def names(self) -> list[str]:
        return [name for name in self.frame.columns if name not in (MALFORMED, ORIGIN)]

    @property
    def is_text(self) -> bool:
        """Whether it comes from CSV."""
        return MALFORMED in self.frame.columns

    @property
    def malformed(self) -> Column:
        return F.col(MALFORMED).isNotNull() if self.is_text else F.lit(False)

    @property
    def garbled(self) -> Column:
        """Whether a column that the settings mention held bytes that are not UTF-8."""
        if not self.is_text or {"encoding", "charset"} & {key.lower() for key in self.source.options}:
            return F.lit(False)
        mentioned = self.source.model_dump_json(exclude={"path", "columns"}, exclude_none=True).lower()
        used = [quoted(name).cast("string") for name in self.names if name.lower() in mentioned]
        return F.concat_ws("", *used).contains("\ufffd")

    @property
    def origin(self) -> Column:
        if ORIGIN in self.frame.columns:
            return F.col(ORIGIN)
        return F.struct(
            F.unix_micros(F.current_timestamp()).alias(DELIVERED), F.monotonically_increasing_id()
        )

    def number(self, column: Column) -> Column:
        """Write numbers with a decimal point, and without the points that group thousands beside a comma."""
        if self.source.decimal == "." or not isinstance(self.type_of(column), StringType):
            return column
        is_grouped = column.rlike(r"^\s*[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?\s*$")
        return F.when(is_grouped, F.translate(column, ",.", ".")).otherwise(F.translate(column, ",", "."))

    def has(self, name: str) -> bool:
        return bool(self._matches(name))

    def column(self, key: str, name: str) -> Column:
        matches = self._matches(name)
        if len(matches) != 1:
            raise InputError(f"{self.section}.{key} = {name!r} names no single column. {self.advice(name)}")
        return quoted(matches[0])

    def expression(self, key: str, sql: str) -> Column:
        """Find a column by its name, or else read the text as SQL."""
        if self._matches(sql) or re.fullmatch(r"(?!true$|false$)[^\W\d]\w*", sql, re.IGNORECASE):
            return self.column(key, sql)
        try:
            column = F.expr(_compare_as_decimals(sql))
            self.type_of(column)
        except AnalysisException as error:
            cause = first_line(error).split(" Did you mean")[0]
            advice = self.advice(sql, "In SQL, text stands in single quotes.")
            raise InputError(f"{self.section}.{key} = {sql!r} fails: {cause} {advice}") from None
        return column

    def condition(self, key: str, sql: str) -> Column:
        """Read SQL as a condition, in which null counts as false."""
        column = self.expression(key, sql)
        try:
            self.type_of(column.cast("boolean"))
        except AnalysisException:
            raise InputError(f"{self.section}.{key} = {sql!r} must be true or false.") from None
        return F.coalesce(column.cast("boolean"), F.lit(False))

    def where(self, sql: str | None) -> "Table":
        if sql is None:
            return self
        # A malformed row's fields mean nothing, so it goes on to be rejected.
        keep = F.when(self.malformed | self.garbled, True).otherwise(self.condition("where", sql))
        return replace(self, frame=self.frame.where(keep))

    def type_of(self, column: Column) -> DataType:
        return self.frame.select(column).schema[0].dataType

    def as_json(self) -> Column:
        """Write each row as it came, for the table of rejected rows."""
        fields = F.to_json(F.struct(*map(quoted, self.names)))
        return F.coalesce(F.col(MALFORMED), fields) if self.is_text else fields

    def advice(self, wanted: str, hint: str = "") -> str:
        advice, header = f"{choices(wanted, self.names)} {hint}".rstrip(), "".join(self.names)
        if "\0" in header or "\ufffd" in header:
            return f"The header is not UTF-8: set {self.section}.options.encoding, such as 'UTF-16'."
        if "\r" in header:
            return f'The lines end in a bare CR: set {self.section}.options.lineSep = "\\r".'
        if separator := re.search(r"::|[;\t|,]", header):
            return f"{advice} If the separator is {separator[0]!r}, set {self.section}.options.sep."
        if self.is_text:
            return (
                f"{advice} If a title stands above the header, set {self.section}.title_rows to its number "
                f"of rows. If there is no header, set {self.section}.columns."
            )
        return advice

    def _matches(self, name: str) -> list[str]:
        exact = [column for column in self.names if column == name]
        return exact or [column for column in self.names if column.lower() == name.strip().lower()]


def backticked(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def quoted(name: str) -> Column:
    return F.col(backticked(name))


def try_cast(column: str, to: str) -> Column:
    """Cast a column of ours, with null where that fails. Spark 3.5 has this in SQL only."""
    return F.expr(f"try_cast({column} AS {to})")


def value_text(values: Column) -> Column:
    """Write values as trimmed text, less the ".0" that pandas gives whole numbers in a column with a gap."""
    text = F.regexp_replace(F.trim(values.cast("string")), r"^(-?\d+)\.0+$", "$1")
    return F.when(text != "", text)


@contextmanager
def blaming_input(section: str) -> Iterator[None]:
    """Turn the failures of a Spark job that bad input causes into a short message."""
    try:
        yield
    except SPARK_ERRORS as error:
        trace = error_trace(error)
        for sign, remedy in _READ_FAILURES.items():
            if found := re.search(rf"[^\n]*{sign}[^\n]*", trace):
                cause = re.split(r"(?:Exception|Error): ", " ".join(found[0].split()))[-1]
                cause = re.split(r" Correct the value| SQLSTATE", cause)[0].rstrip(".")
                raise InputError(f"Cannot read [{section}]: {cause}. {remedy}") from None
        raise


def _compare_as_decimals(sql: str) -> str:
    """Turn `price > 0` into `price > 0.0`, or Spark would read a CSV's '0.85' as an integer."""
    return _QUOTED_OR_COMPARED_INTEGER.sub(lambda found: found[1] or f"{found[2]}.0", sql)
