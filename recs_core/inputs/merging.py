"""Stacking the rows of files that differ in their columns, or in their columns' types."""

from collections.abc import Iterator
from functools import partial, reduce

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql.types import (
    ArrayType,
    AtomicType,
    DataType,
    DateType,
    FractionalType,
    NullType,
    NumericType,
    StructField,
    StructType,
    TimestampNTZType,
    TimestampType,
)

from recs_core.config.sources import Source
from recs_core.errors import InputError, Remedy
from recs_core.inputs.numbers_in_sql import mentions
from recs_core.inputs.table import INTERNAL_PREFIX, UnreadableColumns, quoted, value_text
from recs_core.spark.runtimes import analysed

_union = partial(DataFrame.unionByName, allowMissingColumns=True)


def merge_by_name(
    section: str, source: Source, frames: dict[str, DataFrame]
) -> tuple[DataFrame, UnreadableColumns]:
    """Stack frames by their columns' names. Each is keyed by the path of one of its files, for messages.

    A column that some files lack may have been renamed. So it is left out with that reason, which stops a job
    only if a setting uses the column. With the option `mergeSchema`, those files have nulls for it.
    """
    if len(frames) == 1:
        [frame] = frames.values()
        return frame, {}
    allows_missing = source.option("mergeSchema") == "true"
    # By lower-cased name, the column as each file has it.
    columns: dict[str, dict[str, StructField]] = {}
    for file, frame in frames.items():
        for field in frame.schema:
            columns.setdefault(field.name.lower(), {})[file] = field

    unreadable = {}
    selected: dict[str, list[Column]] = {file: [] for file in frames}
    for name, fields in columns.items():
        gap = None if allows_missing else _find_gap(name, fields, list(frames), source)
        converted = None if gap else _in_one_type(fields, frames)
        if gap:
            remedy = Remedy(f"{section}.options.mergeSchema", True)
            unreadable[name] = (
                f"{gap}. If it was renamed, name it alike in all. For nulls there, set {remedy}."
            )
        elif converted is None:
            types = {field.dataType.simpleString(): file for file, field in fields.items()}
            unreadable[name] = "; ".join(f"it is {kind} in {file}" for kind, file in types.items()) + "."
        else:
            for file, column in converted.items():
                selected[file].append(column.alias(fields[file].name))

    if all(name in unreadable or name.startswith(INTERNAL_PREFIX) for name in columns):
        first, second, *_ = frames
        raise InputError(
            f"The files of [{section}], such as {first} and {second}, have no column in common. "
            f"Save them all alike, or narrow {section}.path."
        )
    return reduce(_union, [frame.select(*selected[file]) for file, frame in frames.items()]), unreadable


def _find_gap(name: str, fields: dict[str, StructField], files: list[str], source: Source) -> str | None:
    """Say which file lacks a column, or a field in it that the settings use. `fields` are by file."""
    for file in files:
        if file not in fields:
            return f"{file} lacks {name!r}"
    nested_names = {file: set(_nested_names(field.dataType)) for file, field in fields.items()}
    all_nested_names = set().union(*nested_names.values())
    for file, present_names in nested_names.items():
        for missing_name in sorted(all_nested_names - present_names):
            if mentions(source.column_expressions, missing_name):
                return f"{file} lacks its field {missing_name!r}"
    return None


def _nested_names(data_type: DataType) -> Iterator[str]:
    """Yield the lower-cased names of a type's fields, at any depth."""
    if isinstance(data_type, ArrayType):
        yield from _nested_names(data_type.elementType)
    elif isinstance(data_type, StructType):
        for field in data_type:
            yield field.name.lower()
            yield from _nested_names(field.dataType)


def _in_one_type(fields: dict[str, StructField], frames: dict[str, DataFrame]) -> dict[str, Column] | None:
    """Return a column, by file, in types that a union can join with no loss, or None if there are none."""
    columns = {file: quoted(field.name) for file, field in fields.items()}
    types = {field.dataType for field in fields.values()} - {NullType()}
    if len(types) <= 1 or all(isinstance(kind, NumericType) for kind in types):  # A union widens numbers.
        return columns
    if all(isinstance(kind, DateType | TimestampNTZType | TimestampType) for kind in types):
        return {file: column.cast("timestamp") for file, column in columns.items()}
    if all(isinstance(kind, AtomicType) for kind in types):
        return {file: _as_text(column, fields[file].dataType) for file, column in columns.items()}
    try:
        analysed(reduce(_union, [frames[file].select(column) for file, column in columns.items()]))
    except AnalysisException:
        return None
    return columns


def _as_text(column: Column, data_type: DataType) -> Column:
    """Return single values as text, and a float that is whole as an integer, since it may be an id."""
    return value_text(column) if isinstance(data_type, FractionalType) else column.cast("string")
