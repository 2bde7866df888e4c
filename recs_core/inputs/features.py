"""Reading the five kinds of feature column. Each becomes an array of tokens, of words or of numbers."""

from math import inf

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, AtomicType, DataType, NullType, NumericType, StringType

from recs_core.config.sources import EntitySettings
from recs_core.inputs.rejects import Check, cell_check, decimal_comma_check
from recs_core.inputs.table import Table
from recs_core.numerics.profiles import Feature

_NUMBER = r"^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$"
MISSING_VALUE = r"(?i)^\s*(|na|n/a|nan|null|none)\s*$"
_WORD = r"[\p{L}\p{M}\p{N}]+"  # Letters, combining accents and digits.
_QUANTILE_ACCURACY = 1_000_000  # Spark's approximate quantiles are exact for up to half as many rows.


def feature_arrays(table: Table, settings: EntitySettings) -> tuple[dict[Feature, Column], list[Check]]:
    """Return an array column for each feature of a users or items table, and the checks of their cells.

    Categories, columns of several values (`multi`) and numbers' deciles become sets of tokens. Free text
    becomes its sorted words, and an embedding its floats. Equal features give equal arrays, and so one
    profile.
    """
    arrays: dict[Feature, Column] = {}
    checks: list[Check] = []
    for index, name in enumerate(settings.features):
        alias = f"feature_{index}"
        if name in settings.categorical:
            value = _text_column(table, "categorical", name)
            arrays[Feature(name, "tokens", alias)] = _as_tokens(F.array(value))
        elif name in settings.multi:
            values = _multi_values(table, name, separator=settings.multi[name])
            arrays[Feature(name, "tokens", alias)] = _as_tokens(values)
        elif name in settings.numeric:
            number, number_checks = number_column(table, "numeric", name)
            decile = _decile(number, table.frame).cast("string")
            arrays[Feature(name, "tokens", alias)] = _as_tokens(F.array(decile))
            checks += number_checks
        elif name in settings.text:
            text = F.lower(_text_column(table, "text", name))
            words = F.regexp_extract_all(text, F.lit(_WORD), 0)
            arrays[Feature(name, "text", alias)] = F.array_sort(words)
        else:
            vector, is_unusable = _vector_column(table, name)
            arrays[Feature(name, "vector", alias)] = F.when(~is_unusable, vector)
            advice = "Write finite numbers, as in [0.1, -2]."
            checks.append(cell_check(f"{name} is not a vector", is_unusable, advice))
    return arrays, checks


def number_column(table: Table, key: str, name: str) -> tuple[Column, list[Check]]:
    """Return a column as doubles, with null for text that is no number, and the checks that report such text.

    `name` is a column or SQL, and `key` is the setting that gave it, for messages. A blank or a text such as
    "NA" is a missing value, and fails no check.
    """
    text = table.as_plain_number(_text_column(table, key, name))
    number = F.when(text.rlike(_NUMBER), text.cast("double"))
    is_unreadable = number.isNull() & ~text.rlike(MISSING_VALUE)
    advice = f"Write numbers with no unit, or strip it by SQL in {table.section}.{key}."
    checks = [decimal_comma_check(table, text), cell_check(f"{name} is not a number", is_unreadable, advice)]
    return number, checks


def split_at(text: Column, separator: str) -> Column:
    """Split text at a literal separator. Spark takes a regular expression, so each character is escaped."""
    pattern = "".join(f"\\x{{{ord(character):x}}}" for character in separator)
    return F.split(text, pattern)


def _decile(number: Column, rows: DataFrame) -> Column:
    """Return each number's decile among the rows, from 1 to 10. Finding the nine edges runs a Spark job."""
    shares = [tenth / 10 for tenth in range(1, 10)]
    [result] = rows.agg(F.percentile_approx(number, shares, _QUANTILE_ACCURACY).alias("edges")).head(1)
    edges = result["edges"] or [0.0]  # A column of nulls has no edges.
    edges_below = F.filter(F.lit(edges), lambda edge: edge < number)
    return F.when(number.isNotNull(), F.size(edges_below) + 1)


def _as_tokens(values: Column) -> Column:
    """Return an array's distinct values, trimmed and sorted, without blanks. Equal sets then hash alike."""
    trimmed = F.transform(values, lambda value: F.trim(value))
    present = F.filter(trimmed, lambda value: value != "")
    return F.array_sort(F.array_distinct(present))


def _text_column(table: Table, key: str, name: str) -> Column:
    """Return the feature column `name`, from the setting `key`, as text. Refuses arrays and structs."""
    column = table.column(setting=key, sql=name)
    data_type = table.type_of(column)
    if not isinstance(data_type, AtomicType | NullType):
        return _report_wrong_type(table, key, name, data_type, "List an array under multi or vector.")
    return column.cast("string")


def _multi_values(table: Table, name: str, separator: str) -> Column:
    """Return a feature with several values per row, such as genres, as an array of text.

    The column is an array already, or text such as "Drama|War" to split at `separator`.
    """
    column = table.column(setting="multi", sql=name)
    data_type = table.type_of(column)
    if isinstance(data_type, ArrayType):
        return column.cast("array<string>")
    if not separator:
        # If errors are being collected, the report returns nulls, which stand in for the column.
        return F.array(
            _report_wrong_type(table, "multi", name, data_type, "Give its separator, such as '|'.")
        )
    return split_at(_text_column(table, "multi", name), separator)


def _vector_column(table: Table, name: str) -> tuple[Column, Column]:
    """Return an embedding column as an array of floats, and whether each row's vector is unusable.

    The column holds arrays, or text such as "[0.1, -2]". A vector is unusable if it cannot be parsed, or
    holds a null, a NaN or an infinity. A missing vector is not unusable.
    """
    column = table.column(setting="vector", sql=name)
    data_type = table.type_of(column)
    if isinstance(data_type, StringType | NullType):
        text = column.cast("string")
        vector = F.from_json(text, "array<float>")
        is_unreadable = vector.isNull() & ~text.rlike(MISSING_VALUE)
    elif isinstance(data_type, ArrayType) and isinstance(data_type.elementType, NumericType):
        vector = column.cast("array<float>")
        is_unreadable = F.lit(False)
    else:
        nulls = _report_wrong_type(table, "vector", name, data_type, "Use an array of numbers.")
        return F.array(nulls), F.lit(False)

    # Spark compiles these functions, and would interpret `exists`. To Spark, NaN is above every number.
    has_non_finite = F.array_contains(vector, F.lit(-inf).cast("float")) | (F.array_max(vector) >= inf)
    # `array_contains` gives null when it finds no match in an array that holds a null.
    has_null = has_non_finite.isNull() & (F.size(vector) > 0)
    return vector, is_unreadable | has_null | F.coalesce(has_non_finite, F.lit(False))


def _report_wrong_type(table: Table, key: str, name: str, data_type: DataType, advice: str) -> Column:
    """Report that the feature column `name`, which the setting `key` lists, has a type that does not suit.

    This raises, unless the table collects its errors. It then returns nulls to stand in for the column.
    """
    message = f"{table.section}.{key}: column {name!r} holds {data_type.simpleString()}. {advice}"
    return table.report_error(name, message)
