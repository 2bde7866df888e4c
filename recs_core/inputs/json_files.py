"""Opening JSON files: an object on each line, one array, or objects written end to end."""

import json
import re
from dataclasses import replace
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, StringType, StructType

from recs_core.config.sources import Source
from recs_core.errors import InputError
from recs_core.inputs.conventions import Recall
from recs_core.inputs.csv_layout import head_as_text
from recs_core.inputs.json_schemas import with_expected_keys
from recs_core.inputs.origins import with_origin
from recs_core.inputs.source_files import FileGroup, SourceFiles
from recs_core.inputs.table import MALFORMED_TEXT, Table, UnreadableColumns, quoted
from recs_core.inputs.typed_files import load_readable_columns

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_BETWEEN_VALUES = r"(?<=[}\]])\s*(?=[{\[])"  # Outside strings, this lies only between two whole values.
_MARK = "\x01"  # JSON holds no such character unescaped.
_TEXT = "value"  # The column of Spark's text reader.
_MAX_SHAPES = 10_000


def open_json(files: SourceFiles, section: str, source: Source, recall: Recall) -> Table:
    """Open JSON files as one table. `recall` gives the keys of earlier nights, which these files may lack."""
    group = files.as_one_group()
    group = replace(group, options=_reader_options(group))
    texts = group.load("text", wholetext=_is_multiline(group.options))
    unreadable_columns: UnreadableColumns = {}
    if _has_joined_objects(texts):
        rows = _split_and_parse(texts, group.options, section, source, recall)
    else:
        inferred, unreadable_columns = load_readable_columns(group, "json", source)
        # With a schema given, Spark Connect does not read all files for their types again in each query.
        rows = group.load("json", with_expected_keys(inferred.schema, source, recall))
        rows = with_origin(rows, source, counts_rows=True)
    if MALFORMED_TEXT not in rows.columns:  # Spark adds this column only if a line fails to parse.
        rows = rows.withColumn(MALFORMED_TEXT, F.lit(None).cast("string"))
    return Table(section, rows, source, unreadable_columns=unreadable_columns)


def _reader_options(group: FileGroup) -> dict[str, Any]:
    """Return the options for Spark's JSON reader: the user's, over what a file shows and our defaults."""
    start = head_as_text(group.example.head(), group.options)
    options = {"columnnameofcorruptrecord": MALFORMED_TEXT, "multiline": _spans_lines(start)} | group.options
    if "encoding" in options or not _is_multiline(options):
        # With a named encoding, a bad byte spoils one character and not its whole line.
        encoding = options.get("charset", "UTF-8")
        options = {"encoding": encoding, "linesep": "\n"} | options  # Spark needs a line end with it.
    return options


def _spans_lines(start: str) -> bool:
    """Say whether a file starts with an array or an indented object that its first line does not finish."""
    first_line, _, _ = start.lstrip().partition("\n")
    return bool(re.match(r"\[|\{\s*$", first_line)) and not _is_json(first_line)


def _is_multiline(options: dict[str, Any]) -> bool:
    return str(options["multiline"]).lower() == "true"


def _has_joined_objects(texts: DataFrame) -> bool:
    """Say whether a line, or under multiLine a file, holds several objects. Spark reads only one."""
    text = F.col(_TEXT)
    # Braces inside a string do not count. Removing the strings is slow, so a cheap test comes first.
    without_strings = F.regexp_replace(text, _STRING, "0")
    return not texts.where(
        F.when(text.rlike(_BETWEEN_VALUES), without_strings.rlike(_BETWEEN_VALUES))
    ).isEmpty()


def _split_and_parse(
    texts: DataFrame, options: dict[str, Any], section: str, source: Source, recall: Recall
) -> DataFrame:
    """Make a row of each object in texts that hold several."""
    text = F.decode(F.col(_TEXT).cast("binary"), options.get("encoding", "UTF-8"))
    partitions = [quoted(name) for name in texts.columns if name != _TEXT]
    objects = texts.select(F.explode(_split_objects(text)).alias(_TEXT), *partitions, "_metadata")
    objects = objects.where(F.col(_TEXT).rlike(r"\S"))

    parser_options = {key: str(value) for key, value in options.items() if key not in ("encoding", "linesep")}
    schema = with_expected_keys(_infer_schema(objects, parser_options, section), source, recall)
    parsed = F.from_json(_TEXT, schema.add(MALFORMED_TEXT, StringType()), parser_options)
    rows = objects.withColumn(_TEXT, parsed).select(f"{_TEXT}.*", *partitions, "_metadata")
    return with_origin(rows, source, counts_rows=True).drop("_metadata")


def _split_objects(text: Column) -> Column:
    """Split JSON values that stand end to end into an array of their texts."""
    # The pattern steps over each string whole, so a mark also follows each string, and is removed again.
    marked = F.regexp_replace(F.btrim(text, F.lit("\ufeff")), f"({_STRING})|{_BETWEEN_VALUES}", f"$1{_MARK}")
    return F.split(F.replace(marked, F.lit(f'"{_MARK}'), F.lit('"')), _MARK)


def _infer_schema(objects: DataFrame, options: dict[str, str], section: str) -> StructType:
    """Have Spark infer the schema of all these objects, from one example of each shape.

    An object's *shape* is its text without the contents of its strings and numbers.
    """
    shape = F.regexp_replace(_TEXT, rf'({_STRING}\s*:)|(")(?:[^"\\]++|\\.)*+"|\d{{1,18}}', "$1$2")
    examples = objects.groupBy(shape).agg(F.min(_TEXT).alias(_TEXT)).select(_TEXT).head(_MAX_SHAPES + 1)
    if len(examples) > _MAX_SHAPES:
        raise InputError(
            f"[{section}] has JSON objects that stand end to end, in over {_MAX_SHAPES:,} shapes. "
            "Write each on a line of its own."
        )
    valid = [text for (text,) in examples if text.lstrip().startswith("{") and _is_json(text)]
    array_schema = F.schema_of_json(f"[{','.join(valid or ['{}'])}]", options)
    [parsed] = objects.select(F.from_json(_TEXT, array_schema)).schema
    element_type = parsed.dataType.elementType if isinstance(parsed.dataType, ArrayType) else None
    return element_type if isinstance(element_type, StructType) else StructType()


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True
