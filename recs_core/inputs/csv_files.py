"""Opening CSV files as people save them. Every column is text, so that ids stay as they were written."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from recs_core.config.sources import Source
from recs_core.errors import InputError
from recs_core.inputs.csv_layout import CsvLayout, find_layout
from recs_core.inputs.decimal_marks import find_decimal_mark
from recs_core.inputs.merging import merge_by_name
from recs_core.inputs.origins import with_origin
from recs_core.inputs.source_files import FileGroup, SourceFiles
from recs_core.inputs.table import MALFORMED_TEXT, Table, quoted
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


def open_csv(
    files: SourceFiles, section: str, source: Source, wanted_names: set[str], default_separator: str
) -> Table:
    """Open CSV files as one table of text columns. `source` has the settings of the config's `section`.

    `wanted_names` are the lower-cased column names by which each file's header is found. Spark assigns
    columns by position, whatever a header says, so files with different layouts are read separately.
    """

    def layout_of(file: Location) -> CsvLayout | None:
        return find_layout(file.head(), source, files.options, wanted_names, default_separator)

    layouts = files.describe_each(layout_of)
    groups = {layout: group for layout, group in files.grouped_by(layouts).items() if layout}
    if not groups:
        raise InputError(f"[{section}] is empty: {files.location} has no rows.")
    frames = {str(group.example): _read_group(group, layout, source) for layout, group in groups.items()}
    frame, unreadable_columns = merge_by_name(section, source, frames)

    if source.decimal is None:
        decimal = find_decimal_mark([layout for layout in layouts if layout], section, source)
        source = source.model_copy(update={"decimal": decimal})
    first_layout, *_ = groups
    return Table(section, frame, source, first_layout.separator, unreadable_columns)


def _read_group(group: FileGroup, layout: CsvLayout, source: Source) -> DataFrame:
    """Open CSV files of one layout, with only their data rows and all cells as text.

    The title, which is any lines above the header, is left out. Spark puts the text of a line that it cannot
    parse in the added column `MALFORMED_TEXT`.
    """
    options = _reader_options(group, layout, source)
    top_rows: list[_Cells] = []
    if layout.top_rows and (layout.title_rows or layout.starts_with_empty_cells):
        # Spark cannot skip a title. So the title and the header are read as data, and filtered out below.
        options["header"] = False
        top_rows = _first_rows(group.example, len(layout.top_rows), options)
        # Unless the settings name the columns, the last of those rows is the header.
        names = source.columns or _column_names(top_rows[-1][: layout.column_count] if top_rows else [None])
    else:
        names = source.columns or _names_from_spark(group.example, options)

    rows = group.load("csv", _text_schema([*names, MALFORMED_TEXT]), **options)
    rows = with_origin(rows, source, counts_rows=True)
    empty_row = [None] * len(names)  # A spreadsheet saves an empty row as a line of separators.
    repeated_header = names  # Files that were joined end to end repeat the header.
    unwanted_rows: list[_Cells] = [empty_row, repeated_header, *top_rows]
    is_unwanted = reduce(Column.__or__, [_row_equals(names, cells) for cells in unwanted_rows])
    return rows.where(~is_unwanted)


def _reader_options(group: FileGroup, layout: CsvLayout, source: Source) -> dict[str, Any]:
    """Return the options for Spark's reader: the user's, over what the layout shows and our defaults."""
    found: dict[str, Any] = {"header": source.columns is None, "sep": layout.separator}
    if layout.has_bare_cr:
        found["linesep"] = "\r"
    has_given_separator = "sep" in group.options or "delimiter" in group.options
    if layout.separator == "::" and not has_given_separator:
        found["quote"] = ""  # Such files, as from MovieLens, quote nothing, and their titles hold quotes.
    return _DEFAULT_OPTIONS | found | group.options


def _first_rows(file: Location, count: int, options: dict[str, Any]) -> list[_Cells]:
    """Read a CSV file's first `count` rows that are not empty, each padded with None to a fixed width.

    Left alone, Spark would take the width from the first line, and a title above the header is too narrow.
    """
    wide_schema = _text_schema([f"_c{index}" for index in range(_MAX_COLUMNS_UNDER_A_TITLE)])
    rows = file.spark.read.options(**options).schema(wide_schema).csv(file.escaped_uri)
    # The subset and the slice leave out the columns that Spark adds for partition folders, such as year=2024.
    filled_rows = rows.dropna("all", subset=wide_schema.names).head(count)
    return [list(row[:_MAX_COLUMNS_UNDER_A_TITLE]) for row in filled_rows]


def _names_from_spark(file: Location, options: dict[str, Any]) -> list[str]:
    """Have Spark read the column names from a file's header."""
    options = {key: value for key, value in options.items() if key != "basepath"}  # It would add partitions.
    if file.escaped_uri != file.uri:
        # To find a header of several lines, Spark globs the path a second time, and misses `sales [1].csv`.
        options["multiline"] = False
    return file.spark.read.options(**options).csv(file.escaped_uri).columns


def _column_names(header: _Cells) -> list[str]:
    """Name a CSV file's columns by its header row. An empty or repeated name is replaced by its position.

    (a, None, b, b) gives a, _c1, _c2, _c3.
    """
    names = []
    for index, cell in enumerate(header):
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
