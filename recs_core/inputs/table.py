"""A user's table, and the columns and SQL that the settings pick from it."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypeVar

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, NullType, NumericType, StringType, StructType

from recs_core.columns import DELIVERED
from recs_core.config.sources import Source
from recs_core.console import log
from recs_core.errors import ErrorCollector, InputError, first_line, suggestion
from recs_core.inputs.numbers_in_sql import GROUPED_BY_POINTS, NUMBER, TEXT, Rewriter, mentions
from recs_core.spark.runtimes import analysed

T = TypeVar("T")

INTERNAL_PREFIX = "_fire_spark_"  # Begins the name of each column that we add to a user's table.
MALFORMED = f"{INTERNAL_PREFIX}line"  # The text of a row whose cells cannot be trusted.
FAULT = f"{INTERNAL_PREFIX}fault"  # Why they cannot.
ORIGIN = (
    f"{INTERNAL_PREFIX}origin"  # Orders rows by their file's time and name, and then by their place in it.
)
_SPARE = f"{INTERNAL_PREFIX}value"


@dataclass(frozen=True)
class Table:
    """A frame as it was read, with the settings that describe it."""

    section: str  # Where its settings are: events, users or items.
    frame: DataFrame
    source: Source = Source()  # noqa: RUF009  It is frozen.
    separator: str | None = None  # If it comes from CSV.
    left_out: Mapping[str, str] = field(default_factory=dict)  # Why Spark cannot read each of these columns.
    unfiltered: DataFrame | None = None  # The rows before `sql` and `where`, if there is either.
    errors: ErrorCollector | None = (
        None  # If given, a faulty setting goes there, and stands for a column of nulls.
    )

    @property
    def names(self) -> list[str]:
        return [name for name in self.frame.columns if not name.startswith(INTERNAL_PREFIX)]

    @property
    def used_names(self) -> list[str]:
        return [name for name in self.names if mentions(self.source.column_expressions, name)]

    @property
    def is_text(self) -> bool:
        """Whether it comes from lines of text, which may be malformed."""
        return MALFORMED in self.frame.columns

    @property
    def malformed(self) -> Column:
        return F.col(MALFORMED).isNotNull() if self.is_text else F.lit(False)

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
        is_grouped = column.rlike(GROUPED_BY_POINTS)
        return F.when(is_grouped, F.translate(column, ",.", ".")).otherwise(F.translate(column, ",", "."))

    def has(self, name: str) -> bool:
        return bool(self._matches(name))

    def in_sql(self, setting: str) -> str:
        """Write a setting that is a column's name, or is SQL already, for use in a longer query."""
        return backticked(setting) if self.has(setting) and not setting.isidentifier() else setting

    def column(self, key: str, sql: str) -> Column:
        """Find a column by its name, or else read the text as SQL."""
        setting = f"{self.section}.{key} = {sql!r}"
        if len(matches := self._matches(sql)) == 1:
            return quoted(matches[0])
        if matches or re.fullmatch(r"(?!true$|false$)[^\W\d]\w*", sql, re.IGNORECASE):
            return self.report_error(sql, f"{setting} names no single column.\n{self.advice(sql)}")

        def for_each_row(text: str) -> Column:
            analysed(self.frame.withColumn(_SPARE, F.isnull(column := F.expr(text))))
            return column

        try:
            return self.with_numbers(sql, for_each_row)
        except AnalysisException as error:
            cause = first_line(error).split(" Did you mean")[0]
            needs_a_query = re.search("GENERATOR|GROUP_BY", cause)
            hint = (
                f"To make more rows or fewer, use {self.section}.sql." if needs_a_query else self.advice(sql)
            )
            quotes = " In SQL, text stands in single quotes." * ("UNRESOLVED_COLUMN" in cause)
            return self.report_error(sql, f"{setting} fails: {cause}{quotes}\n{hint}")

    def can_give(self, sql: str) -> bool:
        try:
            replace(self, errors=None).column("", sql)
        except InputError:
            return False
        return True

    def condition(self, key: str, sql: str) -> Column:
        """Read SQL as a condition, in which null counts as false."""
        column = self.column(key, sql)
        try:
            self.type_of(column.cast("boolean"))
        except AnalysisException:
            column = self.report_error(sql, f"{self.section}.{key} = {sql!r} must be true or false.")
        return F.coalesce(column.cast("boolean"), F.lit(False))

    def numbers(self, key: str, sql: str) -> Column:
        """Read SQL as numbers. Other text stops the job."""
        column = self.number(self.column(key, sql))
        if not isinstance(self.type_of(column), NumericType | StringType | NullType):
            column = self.report_error(sql, f"{self.section}.{key} = {sql!r} must be a number.")
        return column.cast("double")

    def where(self, sql: str | None) -> "Table":
        if sql is None:
            return self
        # A malformed row's fields mean nothing, so it goes on to be rejected.
        keep = F.when(self.malformed, True).otherwise(self.condition("where", sql))
        # As a column first, since a filter takes no window function.
        rows = self.frame.withColumn(_SPARE, keep).where(_SPARE).drop(_SPARE)
        return replace(self, frame=rows, unfiltered=self.unfiltered or self.frame)

    def with_numbers(self, sql: str, analyse: Callable[[str], T]) -> T:
        """Hand Spark this SQL so that it takes text for numbers where numbers are meant."""
        kinds = dict(_kinds(self.frame.schema))
        rewritten = Rewriter(kinds, bool(self.separator), self.source.decimal).rewritten(sql)
        if rewritten not in (None, sql):
            with suppress(AnalysisException):  # Such as a sum of days, which must stay an integer.
                return analyse(str(rewritten))
        as_given = analyse(sql)
        if rewritten != sql and self.separator and re.search("[<>]", sql):
            log.warning(f"In {sql!r}, CSV columns compare as text. Write cast(column AS double) for numbers.")
        return as_given

    def report_error(self, setting: str, message: str) -> Column:
        """Refuse the value of a setting, or else note that and return nulls in its place."""
        if self.errors is None:
            raise InputError(message) from None
        self.errors.add(InputError(message), (self.section, setting))
        return F.lit(None).cast("string")

    def type_of(self, column: Column) -> DataType:
        return self.frame.select(column).schema[0].dataType

    def as_json(self, names: list[str] | None = None) -> Column:
        """Write each row as it came, for the table of rejected rows."""
        fields = F.to_json(F.struct(*map(quoted, names or self.names)))
        return F.coalesce(F.col(MALFORMED), fields) if self.is_text else fields

    def advice(self, wanted: str) -> str:
        advice, header = suggestion(wanted, self.names), "".join(self.names)
        options = f"{self.section}.options"
        if name := next((name for name in self.left_out if mentions(wanted, name)), None):
            return f"Spark cannot read the column {name!r}: {self.left_out[name]}"
        if "\0" in header or "\ufffd" in header:
            return f"The header is not UTF-8. Name its encoding, such as {options}.encoding = 'UTF-16'."
        if "\r" in header:
            return f'The lines end in a bare CR: set {options}.lineSep = "\\r".'
        if not self.separator:
            return (
                advice
                if header
                else f"No line is a JSON object. For one array, set {options}.multiLine = true."
            )
        if separator := re.search(r"::|[;\t|,]", header):
            written = separator[0].replace("\t", "\\t")
            return f'If the header {header[:100]!r} has several columns, set {options}.sep = "{written}".'
        return (
            f"{advice}\nIf a title stands above the header, count its lines, as in {self.section}.title_rows "
            f"= 1. If there is no header, set {self.section}.columns."
        )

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


def _kinds(schema: StructType, prefix: str = "") -> Iterator[tuple[str, str]]:
    for column in schema:
        name, kind = prefix + column.name.lower(), column.dataType
        if isinstance(kind, StructType):
            yield from _kinds(kind, f"{name}.")
        elif isinstance(kind, StringType | NumericType):
            yield name, TEXT if isinstance(kind, StringType) else NUMBER
