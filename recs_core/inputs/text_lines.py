"""The faults of a row that was read from lines of text, whichever columns the settings use."""

import re
from dataclasses import replace
from typing import Any

from pyspark.sql import Column
from pyspark.sql import functions as F

from recs_core.errors import InputError
from recs_core.inputs.rejects import Check
from recs_core.inputs.table import FAULT, MALFORMED, Table, quoted
from recs_core.storage.location import Location

_MALFORMED, _GARBLED, _RUNAWAY = "malformed row", "not UTF-8", "unclosed quote"


def with_faults(table: Table) -> Table:
    """Add each row's fault, and the text of every row that has one."""
    options = {key.lower(): str(value).lower() for key, value in table.source.options.items()}
    line, cells = F.col(MALFORMED), [quoted(name) for name in table.names]
    errors: dict[str, tuple[Column, Column]] = {}  # Each one's test, and the text to show.
    if separator := table.separator:
        if options.get("mode") == "permissive":
            line = F.when(_fields(line, separator) >= len(cells), line)
        if "multiline" not in options:
            text = F.coalesce(
                F.col(MALFORMED), F.concat_ws(separator, *(F.coalesce(x, F.lit("")) for x in cells))
            )
            has_a_break = F.greatest(F.lit(False), *(x.contains("\n") for x in (F.col(MALFORMED), *cells)))
            errors[_RUNAWAY] = (
                has_a_break & _holds_rows(text, separator, len(cells)),
                F.substring(text, 1, 1000),
            )
    errors[_MALFORMED] = line.isNotNull(), line
    if not {"encoding", "charset"} & options.keys():
        used = F.concat_ws("", *(quoted(name).cast("string") for name in table.used_names))
        errors[_GARBLED] = used.contains("\ufffd"), table.as_json()
    marked = table.frame.withColumn(FAULT, F.coalesce(*(F.when(x[0], name) for name, x in errors.items())))
    shown = F.coalesce(*(F.when(F.col(FAULT) == name, x[1]) for name, x in errors.items()))
    return replace(table, frame=marked.withColumn(MALFORMED, shown))


def require_separate_objects(section: str, location: Location, options: dict[str, Any]) -> None:
    """Refuse JSON objects that share a line, or under multiLine a file. Spark would read only the first."""
    is_whole = str(options.get("multiline")).lower() == "true"
    lines = location.spark.read.options(**options).text(location.address, wholetext=is_whole)
    line, seam, strings = F.col("value"), r"\}\s*\{", r'"(?:[^"\\]++|\\.)*+"'
    joined = lines.where(F.when(line.rlike(seam), F.regexp_replace(line, strings, "").rlike(seam)))
    for start, has_a_return in joined.select(F.substring(line, 1, 200), line.rlike(r"\}\r\{")).head(1):
        remedy = "Write each on a line of its own" + ", and leave out multiLine" * is_whole
        remedy = f'Set {section}.options.lineSep = "\\r"' if has_a_return and not is_whole else remedy
        raise InputError(f"[{section}] has JSON objects that run together: {start!r}\n{remedy}.")


def row_checks(table: Table) -> list[Check]:
    if not table.is_text:
        return []
    options, fault = f"{table.section}.options", F.col(FAULT)
    garbled = f"Name the file's encoding, such as {options}.encoding = 'windows-1252'."

    def for_malformed() -> str:
        [(line, _)] = table.frame.where(fault == _MALFORMED).select(MALFORMED, table.as_json()).head(1)
        if not (separator := table.separator):
            if "\ufffd" in line:
                return garbled
            return f"Write a JSON object on each line, or for one array set {options}.multiLine = true."
        count, wanted = (
            line.count(separator) + 1,
            len(replace(table, frame=table.unfiltered or table.frame).names),
        )
        if count < wanted:
            short = f"That line has {count} of {wanted} fields. If its last cells are simply empty, "
            return f"{short}set {options}.mode = 'PERMISSIVE'."
        return (
            f"Check the separator and the quoting. If a quote is written \\\", set {options}.escape = '\\'."
        )

    runaway = (
        f"A quote there opens a value that takes in the rows after it. To read each line as a row, set "
        f'{options}.multiLine = false. If the file quotes nothing, set {options}.quote = "". If it writes '
        f"a quote as \\\", set {options}.escape = '\\'. If such values are meant, set "
        f"{options}.multiLine = true."
    )
    return [
        Check(_RUNAWAY, fault == _RUNAWAY, runaway, fatal=True),
        Check(_MALFORMED, fault == _MALFORMED, for_malformed),
        Check(_GARBLED, fault == _GARBLED, garbled, fatal=True),
    ]


def _holds_rows(text: Column, separator: str, width: int) -> Column:
    """Say whether the lines of one row look like rows themselves, and not like prose or an address."""
    lines = F.filter(F.split(text, r"[\r\n]+"), lambda line: F.trim(line) != "")
    first, later, sign = F.get(lines, 0), F.slice(lines, 2, F.size(lines)), _pattern(separator)
    starts_with_words = rf"^((?!{sign})\S)*(?!{sign})\s"

    def is_surely_a_row(line: Column) -> Column:
        starts_alike = ~line.rlike(starts_with_words) | (first.rlike(starts_with_words) & line.rlike(r"^\S"))
        return (F.size(F.split(line, f"{sign}(?! )")) >= width) & starts_alike

    sure, whole = (
        F.size(F.filter(later, x)) for x in (is_surely_a_row, lambda x: _fields(x, separator) == width)
    )
    are_many = (whole >= 3) & (whole >= 0.8 * F.size(later)) & F.lit(width > 2)
    return (_fields(first, separator) >= width) & ((2 * sure > F.size(later)) | are_many)


def _fields(line: Column, separator: str) -> Column:
    return F.size(F.split(line, _pattern(separator)))


def _pattern(separator: str) -> str:
    return f"(?:{re.escape(separator)})"
