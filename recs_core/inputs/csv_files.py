"""CSV files as people save them. Every column is text, so that ids stay as they were written."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from recs_core.config.sources import Source
from recs_core.console import log
from recs_core.errors import InputError
from recs_core.inputs.table import MALFORMED, ORIGIN, quoted
from recs_core.storage.location import Location

_OPTIONS: dict[str, Any] = {
    "escape": '"',  # As spreadsheets write it; Spark's own default is a backslash.
    "multiline": True,
    "linesep": "\n",  # A CR before it is trimmed. Left to guess, Spark joins lines whose ends differ.
    "columnnameofcorruptrecord": MALFORMED,
    "ignoreleadingwhitespace": True,
    "ignoretrailingwhitespace": True,
}
_MOST_COLUMNS = 1000  # Under a title, which hides how many there are.


def open_csv(
    location: Location, section: str, source: Source, given: dict, mark: Callable[[DataFrame], DataFrame]
) -> DataFrame:
    """Open CSV files.

    Spark binds columns by position, so unlike headers are read apart and joined by name.
    """
    options = {**_OPTIONS, "header": source.columns is None, **given}
    groups = _by_first_lines(
        location, 0 if source.columns and not source.title_rows else source.title_rows + 1
    )
    if not groups:
        raise InputError(f"[{section}] is empty: {location} has no rows.")
    if len(groups) == 1:
        return _rows(location, [location.address], groups[0][0], source, options, mark)
    options |= {"basepath": location.uri} if location.exists() else {}
    parts = {files[0]: _rows(location, files, files[0], source, options, mark) for files in groups}
    headers = {file: {name.lower() for name in rows.columns} for file, rows in parts.items()}
    common = set.intersection(*headers.values())
    if lacking := sorted(set.union(*headers.values()) - common):
        file = next(file for file, names in headers.items() if lacking[0] not in names)
        complaint = f"[{section}]: the header of {file} lacks the column {lacking[0]!r} of the other files"
        if common <= {MALFORMED, ORIGIN}:
            raise InputError(f"{complaint}. Save them all alike, or narrow {section}.path.")
        log.warning(f"{complaint}, so only the columns that all have are read.")
    shared = [
        rows.select(*(quoted(x) for x in rows.columns if x.lower() in common)) for rows in parts.values()
    ]
    return reduce(DataFrame.unionByName, shared)


def _by_first_lines(location: Location, count: int) -> list[list[str]]:
    files = list(location.data_files()) if count else [next(location.data_files())]
    with ThreadPoolExecutor(16) as pool:  # On an object store, each is a request.
        starts = pool.map(lambda file: file.first_lines(count) if count else ((),), files)
        groups: dict[tuple, list[str]] = {}
        for file, start in zip(files, starts, strict=True):
            if start:
                groups.setdefault(start, []).append(file.literal)
    return list(groups.values())


def _rows(
    location: Location,
    paths: list[str],
    example: str,
    source: Source,
    options: dict[str, Any],
    mark: Callable[[DataFrame], DataFrame],
) -> DataFrame:
    spark, names = location.spark, source.columns
    leading: list[list[str | None]] = []
    if source.title_rows:
        wide = spark.read.options(**options | {"header": False}).schema(
            _text([f"_c{n}" for n in range(_MOST_COLUMNS)])
        )
        top = wide.csv(example).dropna("all").head(source.title_rows + bool(options["header"]))
        leading, options = [list(row[:_MOST_COLUMNS]) for row in top], options | {"header": False}
        names = names or _names(leading[-1] if leading else [])
    # To find a header of several lines, Spark globs the path a second time, and misses `sales [1].csv`.
    for_header = options | ({"multiline": False} if "\\" in example else {})
    names = names or spark.read.options(**for_header).csv(example).columns
    rows = mark(spark.read.options(**options).schema(_text([*names, MALFORMED])).csv(paths))
    cells = [quoted(name) for name in names]
    # A spreadsheet saves an empty row as a line of separators, and files joined end to end repeat the header.
    unwanted: list[Sequence[str | None]] = [[None] * len(names), names, *leading]
    return rows.where(~reduce(Column.__or__, [_equals(cells, row) for row in unwanted]))


def _names(header: list[str | None]) -> list[str]:
    width = max((place + 1 for place, name in enumerate(header) if name), default=1)
    header = [*header, None][:width]
    return [name if name and header.count(name) == 1 else f"_c{n}" for n, name in enumerate(header)]


def _equals(cells: list[Column], row: Sequence[str | None]) -> Column:
    return reduce(Column.__and__, [cell.eqNullSafe(F.lit(x)) for cell, x in zip(cells, row, strict=False)])


def _text(names: list[str]) -> StructType:
    return StructType([StructField(name, StringType()) for name in names])
