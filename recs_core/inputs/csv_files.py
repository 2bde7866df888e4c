"""Opening CSV files as people save them. Every column is text, so that ids stay as they were written."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from typing import Any

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from recs_core.config.sources import Source
from recs_core.console import log
from recs_core.errors import InputError
from recs_core.inputs.origins import with_origin
from recs_core.inputs.table import MALFORMED_TEXT, ORIGIN, PLACE_IN_SOURCE, quoted
from recs_core.storage.location import Location

_DEFAULT_OPTIONS: dict[str, Any] = {
    "escape": '"',  # As spreadsheets write it; Spark's own default is a backslash.
    "multiline": True,
    "linesep": "\n",  # A CR before it is trimmed. Left to guess, Spark joins lines whose ends differ.
    "columnnameofcorruptrecord": MALFORMED_TEXT,
    "ignoreleadingwhitespace": True,
    "ignoretrailingwhitespace": True,
}
_MAX_COLUMNS_UNDER_A_TITLE = 1000  # Spark counts the columns in the first line, and a title has too few.

_Cells = Sequence[str | None]  # The values of one row.


def open_csv(location: Location, section: str, source: Source, user_options: dict[str, Any]) -> DataFrame:
    """Open the CSV files at a location as one DataFrame of text columns.

    `source` has the settings of the config section named `section`, and `user_options` the reader's options,
    with lower-cased keys. Spark assigns columns by position, whatever a file's header says. So files with
    different headers are read separately, and then joined by column name.
    """
    spark = location.spark
    options = {**_DEFAULT_OPTIONS, "header": source.columns is None, **user_options}
    file_groups = _group_by_header(location, source)
    if not file_groups:
        raise InputError(f"[{section}] is empty: {location} has no rows.")
    if len(file_groups) == 1:
        [files] = file_groups
        # All files are alike, so Spark gets the user's own path, and the first file gives the header.
        return _read_files(spark, [location.address], files[0], source, options)

    if location.exists():  # The path is no glob. As the base, it lets Spark find the partition columns.
        options["basepath"] = location.uri
    frames = {files[0]: _read_files(spark, files, files[0], source, options) for files in file_groups}
    return _union_of_common_columns(section, frames)


def _group_by_header(location: Location, source: Source) -> list[list[str]]:
    """Return the CSV files' paths, in groups that one reader can open. Empty files are left out.

    A group's files have the same header, and the same title, which is any lines above the header.
    """
    # `source.columns` names the columns of files that have no header.
    has_only_data_rows = source.columns and not source.title_rows
    if has_only_data_rows:  # All files are read alike, so the first stands for the one group.
        return [[next(location.data_files()).escaped_uri]]

    files = list(location.data_files())
    with ThreadPoolExecutor(16) as pool:  # On an object store, each file takes a request.
        headers = list(pool.map(lambda file: file.first_lines(source.title_rows + 1), files))
    paths_by_header: dict[tuple[bytes, ...], list[str]] = {}
    for file, header in zip(files, headers, strict=True):
        if header:
            paths_by_header.setdefault(header, []).append(file.escaped_uri)
    return list(paths_by_header.values())


def _union_of_common_columns(section: str, frames: dict[str, DataFrame]) -> DataFrame:
    """Stack the rows of CSV files with different headers, keeping the columns that all have.

    `frames` has a frame for each header, under the path of one of its files, which messages name. Losing a
    column is a warning, and having none of the user's columns in common is an error.
    """
    names_by_file = {file: {name.lower() for name in frame.columns} for file, frame in frames.items()}
    common_names = set.intersection(*names_by_file.values())
    other_names = set.union(*names_by_file.values()) - common_names
    if other_names:
        missing_name = min(other_names)
        file = next(file for file, names in names_by_file.items() if missing_name not in names)
        cause = f"[{section}]: the header of {file} lacks the column {missing_name!r} of the other files"
        share_only_our_columns = common_names <= {MALFORMED_TEXT, ORIGIN, PLACE_IN_SOURCE}
        if share_only_our_columns:
            raise InputError(f"{cause}. Save them all alike, or narrow {section}.path.")
        log.warning(f"{cause}, so only the columns that all have are read.")

    def common_columns(frame: DataFrame) -> DataFrame:
        return frame.select(*(quoted(name) for name in frame.columns if name.lower() in common_names))

    return reduce(DataFrame.unionByName, map(common_columns, frames.values()))


def _read_files(
    spark: SparkSession, paths: list[str], example_file: str, source: Source, options: dict[str, Any]
) -> DataFrame:
    """Open CSV files that all start like `example_file`, with only their data rows and all cells as text.

    The title, which is any lines above the header, is left out. Spark puts the text of a line that it cannot
    parse in the added column `MALFORMED_TEXT`.
    """
    top_rows: list[_Cells] = []
    if source.title_rows:
        # Spark cannot skip a title. So the title and the header are read as data, and filtered out below.
        header_rows = 1 if options["header"] else 0
        options = options | {"header": False}
        top_rows = _first_rows(spark, example_file, source.title_rows + header_rows, options)
        # Unless the settings name the columns, the last of those rows is the header.
        names = source.columns or _column_names(top_rows[-1] if top_rows else [])
    else:
        names = source.columns or _names_from_spark(spark, example_file, options)

    rows = spark.read.options(**options).schema(_text_schema([*names, MALFORMED_TEXT])).csv(paths)
    rows = with_origin(rows, source, counts_rows=True)
    empty_row = [None] * len(names)  # A spreadsheet saves an empty row as a line of separators.
    repeated_header = names  # Files that were joined end to end repeat the header.
    unwanted_rows: list[_Cells] = [empty_row, repeated_header, *top_rows]
    is_unwanted = reduce(Column.__or__, [_row_equals(names, cells) for cells in unwanted_rows])
    return rows.where(~is_unwanted)


def _first_rows(spark: SparkSession, file: str, count: int, options: dict[str, Any]) -> list[_Cells]:
    """Read a CSV file's first `count` rows that are not empty, each padded with None to a fixed width.

    Left alone, Spark would take the width from the first line, and a title above the header is too narrow.
    """
    wide_schema = _text_schema([f"_c{index}" for index in range(_MAX_COLUMNS_UNDER_A_TITLE)])
    rows = spark.read.options(**options).schema(wide_schema).csv(file).dropna("all").head(count)
    # The slice drops the columns that Spark adds for partition folders, such as year=2024.
    return [list(row[:_MAX_COLUMNS_UNDER_A_TITLE]) for row in rows]


def _names_from_spark(spark: SparkSession, file: str, options: dict[str, Any]) -> list[str]:
    """Have Spark read the column names from a file's header."""
    has_escaped_glob_characters = "\\" in file
    if has_escaped_glob_characters:
        # To find a header of several lines, Spark globs the path a second time, and misses `sales [1].csv`.
        options = options | {"multiline": False}
    return spark.read.options(**options).csv(file).columns


def _column_names(header: _Cells) -> list[str]:
    """Name a CSV file's columns by its header row. An empty or repeated name is replaced by its position.

    Empty cells at the end are dropped: (a, None, b, b, None) gives a, _c1, _c2, _c3.
    """
    filled_indices = [index for index, cell in enumerate(header) if cell]
    if not filled_indices:
        return ["_c0"]
    names = []
    for index, cell in enumerate(header[: filled_indices[-1] + 1]):
        if cell and header.count(cell) == 1:
            names.append(cell)
        else:
            names.append(f"_c{index}")
    return names


def _row_equals(names: list[str], cells: _Cells) -> Column:
    """Say whether the named columns hold these values. Values past the last column are ignored."""
    matches = [quoted(name).eqNullSafe(F.lit(cell)) for name, cell in zip(names, cells, strict=False)]
    return reduce(Column.__and__, matches)


def _text_schema(names: list[str]) -> StructType:
    return StructType([StructField(name, StringType()) for name in names])
