"""The keys that JSON files are expected to have. One that no row has is null, as it is in a row without it.

A key is expected if an earlier night had it, or if the settings give it a default with `coalesce`. Any other
key that no row has is taken for a mistake in the settings.
"""

from pyspark.sql.types import ArrayType, DataType, StringType, StructField, StructType

from recs_core.config.sources import Source
from recs_core.inputs.conventions import Recall
from recs_core.inputs.numbers_in_sql import mentions
from recs_core.inputs.sql_parts import ColumnPath, columns_with_a_default


def with_expected_keys(schema: StructType, source: Source, recall: Recall) -> StructType:
    """Add to the schema of JSON files the keys that no row has tonight, so that they are read as nulls.

    These are the keys that earlier nights had, which `recall` reads from the history, and those for which the
    settings give a default, as in `coalesce(quantity, 1)`. Any other missing key is a mistake in a setting.
    """
    remembered = recall().json_schema
    if remembered:
        schema = _completed(schema, StructType.fromJson(remembered))
    for path in columns_with_a_default(source.expressions):
        schema = _completed(schema, _schema_of_path(path))
    return schema


def used_keys(schema: StructType, source: Source) -> StructType:
    """Return the part of a schema, at any depth, that the settings name."""

    def used_part(data_type: DataType) -> DataType:
        if isinstance(data_type, ArrayType):
            return ArrayType(used_part(data_type.elementType))
        return used_keys(data_type, source) if isinstance(data_type, StructType) else data_type

    used_fields = [field for field in schema if mentions(source.column_expressions, field.name)]
    return StructType([StructField(field.name, used_part(field.dataType)) for field in used_fields])


def _completed(schema: StructType, expected: StructType) -> StructType:
    """Add the fields that a schema lacks, at any depth."""
    fields = {field.name.lower(): field for field in schema}
    for field in expected:
        found = fields.get(field.name.lower(), field)
        fields[field.name.lower()] = StructField(found.name, _completed_type(found.dataType, field.dataType))
    return StructType(list(fields.values()))


def _completed_type(found: DataType, expected: DataType) -> DataType:
    """Complete the type of one key. Spark takes a key that is always null for text."""
    if isinstance(found, StructType) and isinstance(expected, StructType):
        return _completed(found, expected)
    if isinstance(found, ArrayType) and isinstance(expected, ArrayType):
        return ArrayType(_completed_type(found.elementType, expected.elementType))
    is_nested = isinstance(expected, StructType | ArrayType)
    return expected if is_nested and isinstance(found, StringType) else found


def _schema_of_path(path: ColumnPath) -> StructType:
    """Return a schema with one field of text, nested as the path says."""
    name, *inner_names = path
    return StructType().add(name, _schema_of_path(tuple(inner_names)) if inner_names else StringType())
