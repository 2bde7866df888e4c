"""A user's table, and the columns and SQL that the settings pick from it."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import TypeVar

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType, MapType, NullType, NumericType, StringType, StructType

from recs_core.columns import DELIVERED
from recs_core.config.sources import EntitySettings, EventSettings, Source
from recs_core.errors import Advice, ErrorCollector, InputError, Remedy, first_line, suggestion
from recs_core.inputs.conventions import Conventions, Recall
from recs_core.inputs.numbers_in_sql import NumberRewriter, mentions
from recs_core.inputs.sql_parts import with_column_for_call, with_quoted_dollar_keys
from recs_core.inputs.thousands import thousands_pattern
from recs_core.inputs.watched_files import WatchedFiles
from recs_core.spark.runtimes import analysed
from recs_core.spark.trying import raises

T = TypeVar("T")
UnreadableColumns = dict[str, str]  # For each column's name, why it cannot be read.

INTERNAL_PREFIX = "_fire_spark_"  # Begins the name of each column that we add to a user's table.
# Tables from CSV and JSON have these two columns. Both are null in a row that was parsed correctly.
MALFORMED_TEXT = f"{INTERNAL_PREFIX}line"  # The text of a row whose cells cannot be trusted.
MALFORMED_REASON = f"{INTERNAL_PREFIX}reason"  # Why the cells cannot be trusted.
# A struct that sorts rows by their file's time and name, and then by their position in the file.
ORIGIN = f"{INTERNAL_PREFIX}origin"
# A struct with a row's file, the offset of the file's split, and in CSV and JSON a counter of the rows read.
PLACE_IN_SOURCE = f"{INTERNAL_PREFIX}place"
# In a row on which the table's `sql` or `where` fails, the cells that are used, as JSON. Otherwise null.
SQL_FAILURE = f"{INTERNAL_PREFIX}failure"
RUN_TIME = f"{INTERNAL_PREFIX}run_time"  # In the items table: what `run_time()` stands for.
_TEMPORARY = f"{INTERNAL_PREFIX}value"
_LAST_POSITION = 2**63 - 1

_IDENTIFIER = re.compile(r"(?!true$|false$)[^\W\d]\w*", re.IGNORECASE)
WHOLE_NUMBER_AS_FLOAT = r"^(-?\d+)\.0+$"  # Such as 17850.0. The group is the integer.


@dataclass(frozen=True)
class Table:
    """A DataFrame as it was read, with the settings that describe it.

    Where a method takes `setting` and `sql`, they are a setting's name within `section` and its value. The
    value is a column's name or a SQL expression, and the name is only for messages.
    """

    section: str  # The config section of its settings, such as "events".
    frame: DataFrame
    source: Source = Source()  # noqa: RUF009  It is frozen.
    separator: str | None = None  # Set only for CSV.
    # The file's columns that `frame` lacks, each with the reason why it cannot be read.
    unreadable_columns: Mapping[str, str] = field(default_factory=dict)
    unfiltered: DataFrame | None = None  # The rows before `sql` and `where`, if either is set.
    before_where: DataFrame | None = None  # The rows after `sql` and before `where`, if that is set.
    cancelling_rows: DataFrame | None = None  # Of those, the ones that cancel an event: see cancellations.py.
    files: WatchedFiles | None = None  # Set only for CSV and JSON, which are readable while half written.
    errors: ErrorCollector | None = None  # See `report_error`.
    sql_failures: dict[str, Column] | None = None  # See `catching_failures`.
    recall: Recall = Conventions  # Says how the earlier nights of the events were written.

    @property
    def names(self) -> list[str]:
        """The names of the user's columns, without the columns that we added."""
        return _user_columns(self.frame)

    @property
    def source_rows(self) -> DataFrame:
        """The rows as they were read, before the settings `sql` and `where`."""
        return self.frame if self.unfiltered is None else self.unfiltered

    @property
    def source_names(self) -> list[str]:
        """The names of the user's columns as they were read, before a query in the setting `sql`."""
        return _user_columns(self.source_rows)

    @property
    def used_names(self) -> list[str]:
        """The names of the columns that the section's settings mention."""
        return [name for name in self.names if mentions(self.source.column_expressions, name)]

    @property
    def is_text(self) -> bool:
        """Whether the table comes from CSV or JSON, whose lines may be malformed."""
        return MALFORMED_TEXT in self.frame.columns

    @property
    def malformed(self) -> Column:
        """Whether a row failed to parse, so that its cells cannot be trusted."""
        return F.col(MALFORMED_TEXT).isNotNull() if self.is_text else F.lit(False)

    @property
    def lists_rejected_rows(self) -> bool:
        """Whether a run lists this table's unusable rows. In other tables, one such row stops the job."""
        return isinstance(self.source, EventSettings | EntitySettings)

    @property
    def filter_failed(self) -> Column:
        """Whether the table's `sql` or `where` failed on a row, which is kept only to be rejected."""
        return F.col(SQL_FAILURE).isNotNull() if SQL_FAILURE in self.frame.columns else F.lit(False)

    @property
    def any_sql_fails(self) -> Column:
        """Whether a row fails any of the SQL that has been picked since `catching_failures`."""
        return reduce(Column.__or__, (self.sql_failures or {}).values(), F.lit(False))

    def catching_failures(self) -> "Table":
        """Return the table in a mode where SQL gives null for a row that it fails on, as by a bad cast.

        `sql_failures` gathers a condition for those rows, by SQL. The caller must reject `any_sql_fails`.
        """
        return replace(self, sql_failures={})

    @property
    def origin(self) -> Column:
        """A struct that sorts rows by their file's time and their position, so later rows correct earlier.

        Rows that come from no file get the present moment as that time.
        """
        return self._origin_or(F.monotonically_increasing_id())

    @property
    def last_origin(self) -> Column:
        """Like `origin`, but rows that come from no file, and so have no order, sort after all others."""
        return self._origin_or(F.lit(_LAST_POSITION))

    def has(self, name: str) -> bool:
        """Say whether the user's table has this column, ignoring case and spaces around `name`."""
        return bool(self._columns_named(name))

    def type_of(self, column: Column) -> DataType:
        [selected] = self.frame.select(column).schema
        return selected.dataType

    def column(self, setting: str, sql: str) -> Column:
        """Return the column that is named `sql`, or else the value of `sql` as an expression.

        `sql` is the value of the config key `setting`, which messages name. A bad value raises an
        `InputError`, unless the table collects its errors: the result is then a column of nulls.
        """
        column = self._column_or_expression(setting, sql)
        is_name = self.has(sql) or self._nested_field(sql)
        return column if is_name else self._null_where_it_fails(sql, column)

    def _column_or_expression(self, setting: str, sql: str) -> Column:
        """Do the work of `column`, with SQL that fails the Spark job if it fails on a row."""
        matches = self._columns_named(sql)
        if len(matches) == 1:
            return quoted(matches[0])
        if not matches and (nested_field := self._nested_field(sql)):
            return F.col(nested_field)

        assignment = self._assignment(setting, sql)
        is_meant_as_a_name = matches or _IDENTIFIER.fullmatch(sql)
        if is_meant_as_a_name:
            advice = self.missing_column_advice(sql)
            return self.report_error(sql, f"{assignment} names no single column.\n{advice}", advice.remedies)

        try:
            return self.analyse_with_number_casts(sql, self._row_expression)
        except AnalysisException as error:
            cause = sql_error_cause(error)
            changes_row_count = re.search("GENERATOR|GROUP_BY", cause)
            if changes_row_count:
                advice = Advice(f"To make more rows or fewer, use {self.section}.sql.")
            else:
                advice = self.missing_column_advice(sql)
            if "UNRESOLVED_ROUTINE" in cause and "run_time" in cause:
                advice = Advice("run_time() is for the columns of [items], such as items.eligible.")
            if "UNRESOLVED_COLUMN" in cause:
                cause += " In SQL, text stands in single quotes."
            return self.report_error(sql, f"{assignment} fails: {cause}\n{advice}", advice.remedies)

    def has_column_or_expression(self, sql: str) -> bool:
        """Say whether `sql` is a column of this table or a valid expression over it. Reports no error."""
        try:
            replace(self, errors=None, sql_failures=None).column("", sql)
        except InputError:
            return False
        return True

    def condition(self, setting: str, sql: str) -> Column:
        """Return `sql`, the column or expression in the key `setting`, as booleans with false for null."""
        column = self._column_or_expression(setting, sql)
        try:
            self.type_of(column.cast("boolean"))  # Raises if Spark has no such cast.
        except AnalysisException:
            column = self.report_error(sql, f"{self._assignment(setting, sql)} must be true or false.")
        return F.coalesce(self._null_where_it_fails(sql, column.cast("boolean")), F.lit(False))

    def texts(self, setting: str, sql: str) -> Column:
        """Return `sql`, the column or expression in the key `setting`, as trimmed text or null."""
        return value_text(self.column(setting, sql))

    def numbers(self, setting: str, sql: str) -> Column:
        """Return `sql`, the column or expression in the config key `setting`, as doubles.

        Text that is no number fails the Spark job that reads it. If the table is `catching_failures`, it
        gives null instead, and its row is listed as rejected. A column of another type is a bad setting.
        """
        column = self.as_plain_number(self._column_or_expression(setting, sql))
        if not isinstance(self.type_of(column), NumericType | StringType | NullType):
            column = self.report_error(sql, f"{self._assignment(setting, sql)} must be a number.")
        return self._null_where_it_fails(sql, column.cast("double"))

    def as_plain_number(self, column: Column) -> Column:
        """Rewrite text such as "1,234.5", or "1.234,5" under `decimal = ","`, as "1234.5".

        A column of another type is unchanged.
        """
        if not isinstance(self.type_of(column), StringType):
            return column
        ungrouped = F.regexp_replace(column, thousands_pattern(self.source.decimal), "$1")
        return F.translate(ungrouped, ",", ".") if self.source.decimal == "," else ungrouped

    def where(self, sql: str | None) -> "Table":
        """Return the table with only the rows that meet a SQL condition.

        Malformed rows are kept too, and so are those on which the condition fails, to be rejected later.
        """
        if sql is None:
            return self
        table = self.catching_failures() if self.lists_rejected_rows else self
        is_met = table.condition("where", sql)
        # The conditions become columns first, since a filter takes no window function.
        keep = F.when(self.malformed | self.filter_failed, True).otherwise(is_met | table.any_sql_fails)
        columns = {_TEMPORARY: keep}
        if table.sql_failures:
            failure = F.when(~self.malformed & table.any_sql_fails, self.used_cells)
            columns[SQL_FAILURE] = self._failure_text_or(failure)
        rows = self.frame.withColumns(columns).where(_TEMPORARY).drop(_TEMPORARY)
        # The rows before any filter are kept, so that a manifest can count those left out.
        return replace(self, frame=rows, unfiltered=self.source_rows, before_where=self.frame)

    def analyse_with_number_casts(self, sql: str, analyse: Callable[[str], T]) -> T:
        """Return `analyse(sql)`, with casts added to the SQL where it uses a text column as a number.

        Without them, '9' is above '10'. `analyse` hands SQL to Spark, and returns a column or a frame. If the
        SQL cannot be parsed for rewriting, or Spark refuses the casts, it is used as it was written, unless
        it would then compare CSV columns as text.
        """
        sql = with_quoted_dollar_keys(sql)
        is_csv = bool(self.separator)
        rewritten = NumberRewriter(self.frame.schema, is_csv, self.source.decimal).rewrite(sql)
        if rewritten == sql:
            return analyse(sql)
        if rewritten is not None:
            with suppress(AnalysisException):  # Such as a sum of days, which must stay an integer.
                return analyse(rewritten)
        without_casts = analyse(sql)
        if is_csv and re.search("[<>]", sql) and "cast(" not in sql.lower():
            raise InputError(
                f"In {sql!r}, CSV columns would compare as text, where 9 is above 10. "
                "Write cast(column AS double) for a number, or cast(column AS string) for text."
            )
        return without_casts

    def in_sql(self, setting: str) -> str:
        """Return a setting's value for use inside longer SQL: a name such as `Customer ID` gets backticks."""
        return name_in_sql(setting) if self.has(setting) else self._nested_field(setting) or setting

    @property
    def used_cells(self) -> Column:
        """Each row as JSON, with only the columns and nested fields that the settings use.

        The others may hold anything, such as addresses, and so reach no output and no message.
        """
        expressions = self.source.column_expressions
        cells = [
            _used_part(quoted(name), self.frame.schema[name].dataType, expressions).alias(name)
            for name in self.used_names
        ]
        return F.to_json(F.struct(*cells)) if cells else F.lit("{}")

    @property
    def row_text(self) -> Column:
        """Each row as a message shows it: a malformed row's own text, or else the cells that are used."""
        cells = self._failure_text_or(self.used_cells)
        return F.coalesce(F.col(MALFORMED_TEXT), cells) if self.is_text else cells

    def report_error(self, setting: str, message: str, remedies: Iterable[Remedy] = ()) -> Column:
        """Raise an `InputError` for a bad setting, or add it to `errors` if the table has that collector.

        A collector keeps one error for each `setting`. The result is then a column of nulls, which the caller
        uses in place of the setting's column, so that the remaining settings are checked too.
        """
        error = InputError(message, remedies)
        if self.errors is None:
            raise error from None
        self.errors.add(error, subject=(self.section, setting))
        return F.lit(None).cast("string")

    def missing_column_advice(self, wanted: str) -> Advice:
        """Guess from the header why the table lacks a column, and advise the setting that would mend that.

        `wanted` is the column's name, or SQL that uses it.
        """
        for name, reason in self.unreadable_columns.items():
            if mentions(wanted, name):
                return Advice(f"A job cannot read the column {name!r}: {reason}")

        if self.separator:  # Only CSV has one.
            return Advice(
                f"{suggestion(wanted, self.names)}\nIf those names are garbled, set "
                f"{self.section}.options.encoding, such as to 'windows-1252' or 'UTF-16'. "
                f"If the file has no header, set {self.section}.columns."
            )
        if not self.names:
            multiline = self.option_remedy("multiLine", True)
            return Advice(f"No line is a JSON object. For one array, set {multiline}.", [multiline])
        return Advice(suggestion(wanted, self.names))

    def option_remedy(self, option: str, value: str | bool) -> Remedy:
        """Return the remedy that sets an option of Spark's reader for this table."""
        return Remedy(f"{self.section}.options.{option}", value)

    def _assignment(self, setting: str, sql: str) -> str:
        """Write a setting as in a config. A dotted key, such as `lists.sale.per`, is of another section."""
        key = setting if "." in setting else f"{self.section}.{setting}"
        return f"{key} = {sql!r}"

    def _origin_or(self, position: Column) -> Column:
        """Return the column `ORIGIN`, or for a table without it the present moment and this `position`."""
        if ORIGIN in self.frame.columns:
            return F.col(ORIGIN)
        delivered = F.unix_micros(F.current_timestamp()).alias(DELIVERED)
        return F.struct(delivered, position.alias("position"))

    def _failure_text_or(self, other: Column) -> Column:
        """Return the column `SQL_FAILURE`, or `other` where it is null or the table lacks it."""
        return F.coalesce(SQL_FAILURE, other) if SQL_FAILURE in self.frame.columns else other

    def _null_where_it_fails(self, sql: str, column: Column) -> Column:
        """If the table is `catching_failures`, note the rows on which a column raises, and give them null.

        `sql` is the setting that the column was made of.
        """
        inputs = [quoted(name) for name in self.names if mentions(sql, name)]
        if self.sql_failures is None or not inputs or "map<" in self.type_of(column).simpleString():
            return column
        fails = raises(column, inputs)
        self.sql_failures[sql] = fails | self.sql_failures[sql] if sql in self.sql_failures else fails
        return F.when(~fails, column)

    def _nested_field(self, path: str) -> str | None:
        """Return SQL for the field that a path such as `userId.$oid` names, or None if there is none."""
        data_type: DataType = self.frame.schema
        names = path.split(".")
        for name in names:
            if not (isinstance(data_type, StructType) and name in data_type.names):
                return None
            data_type = data_type[name].dataType
        return ".".join(map(name_in_sql, names))

    def _row_expression(self, sql: str) -> Column:
        """Return SQL as a column. Raises `AnalysisException` unless it gives one value for each row."""
        if RUN_TIME in self.frame.columns:
            sql = with_column_for_call(sql, "run_time", RUN_TIME)
        column = F.expr(sql)
        # Spark accepts `explode` as a whole column, and refuses it inside `isnull`.
        analysed(self.frame.withColumn(_TEMPORARY, F.isnull(column)))
        return column

    def _columns_named(self, name: str) -> list[str]:
        """List the columns with exactly this name, or else those that match the trimmed name in any case."""
        exact_matches = [column for column in self.names if column == name]
        if exact_matches:
            return exact_matches
        return [column for column in self.names if column.lower() == name.strip().lower()]


def backticked(name: str) -> str:
    """Quote a column's name for SQL."""
    return "`" + name.replace("`", "``") + "`"


def name_in_sql(name: str) -> str:
    """Write a column's name for SQL that a user may read: in backticks only if Spark needs them."""
    is_plain = name.isascii() and name.isidentifier() and name.lower() not in ("null", "true", "false")
    return name if is_plain else backticked(name)


def quoted(name: str) -> Column:
    """Refer to a column by its literal name. `F.col` alone would take a dot for a struct's field."""
    return F.col(backticked(name))


def try_cast(column: str, to: str) -> Column:
    """Cast a column whose name needs no quotes, with null where that fails. Spark 3.5 needs SQL for it."""
    return F.expr(f"try_cast({column} AS {to})")


def value_text(values: Column) -> Column:
    """Return values as trimmed text, with null for empty text.

    "20.0" becomes "20", since pandas writes whole numbers as floats in a column with a missing value.
    """
    text = F.regexp_replace(F.trim(values.cast("string")), WHOLE_NUMBER_AS_FLOAT, "$1")
    return F.when(text != "", text)


def sql_error_cause(error: Exception) -> str:
    """Return Spark's complaint about SQL, without its suggestions, which would name our added columns."""
    cause, _, _ = first_line(error).partition(" Did you mean")
    return cause


def _used_part(value: Column, value_type: DataType, expressions: str) -> Column:
    """Return a value without the nested fields or keys that `expressions`, a section's SQL, never names.

    A rejected row is shown in this form, since the other fields may be private.
    """
    if isinstance(value_type, ArrayType):
        return F.transform(value, lambda element: _used_part(element, value_type.elementType, expressions))
    if isinstance(value_type, MapType):
        return F.map_filter(value, lambda key, _: F.contains(F.lit(expressions), key.cast("string")))
    if not isinstance(value_type, StructType):
        return value
    used_fields = [
        _used_part(value[nested.name], nested.dataType, expressions).alias(nested.name)
        for nested in value_type
        if mentions(expressions, nested.name)
    ]
    return F.struct(*used_fields) if used_fields else F.lit(None).cast("string")


def _user_columns(frame: DataFrame) -> list[str]:
    """List a frame's columns, without those that we added to the user's table."""
    return [name for name in frame.columns if not name.startswith(INTERNAL_PREFIX)]
