"""Finding a CSV file's separator, title and header in its first bytes.

The header is the line that holds the most of the column names in the settings. Where no line holds any, as
before there is a config, the shape of the rows decides. `csv.Sniffer` uses no names, and finds no title.
"""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from recs_core.config.sources import Source
from recs_core.errors import InputError

_SEPARATORS = ("::", "\t", ";", ",", "|")  # In a tie the default wins, and then the earlier.
_ONE_CHARACTER = "\x1f"  # Stands in for a longer separator, which the csv module does not take.
_NO_QUOTE = "\x1e"  # A character that no text holds.
_MAX_TITLE_ROWS = 100
_NUMBER_OR_DATE = r"[-+]?\d[\d\s.:/TZ+-]*"

_Row = tuple[str, ...]


@dataclass(frozen=True)
class CsvLayout:
    """How a CSV file is laid out. Files with equal layouts can be read together."""

    separator: str
    has_bare_cr: bool  # Whether its lines end in a CR alone.
    top_rows: tuple[_Row, ...]  # The rows of its title, and then any header. Empty rows are left out.
    title_rows: int
    starts_with_empty_cells: bool  # Spark would take such a first line for the header.
    names: _Row = field(compare=False)  # Those of the header, or else of the setting `columns`.
    first_rows: list[_Row] = field(compare=False)  # The first data rows.

    @property
    def column_count(self) -> int:
        """The number of columns. Empty names at the header's end count only if the rows have cells there."""
        named_count = max((index + 1 for index, name in enumerate(self.names) if name), default=1)
        row_width = _usual_width(self.first_rows) if self.first_rows else 0
        return max(named_count, min(row_width, len(self.names)))

    @property
    def header_looks_like_data(self) -> bool:
        """Whether the header has a number or a date, or a cell that recurs in its column."""
        header = self.top_rows[-1]
        if any(re.fullmatch(_NUMBER_OR_DATE, cell) for cell in header):
            return True
        # Files that were joined end to end repeat the whole header.
        rows = [row for row in self.first_rows if row != header]
        return any(cell and cell == below for row in rows for cell, below in zip(header, row, strict=False))


class _Reading(NamedTuple):
    """One way to read a file's first lines."""

    separator: str
    rows: list[_Row]  # Without the empty ones.
    title_rows: int


def find_layout(
    head: bytes, source: Source, options: dict[str, Any], wanted_names: set[str], default_separator: str
) -> CsvLayout | None:
    """Return the layout of the CSV file that starts with `head`, or None if it has no row.

    What `source` and its lower-cased `options` say is taken as it is. `wanted_names` are the lower-cased
    column names that the settings may refer to.
    """
    text = head_as_text(head, options)
    given_separator = options.get("sep", options.get("delimiter"))
    # Spark also takes a backslash and a "t" for a tab.
    separators = (
        [given_separator.replace("\\t", "\t")] if given_separator else [default_separator, *_SEPARATORS]
    )
    all_rows = {separator: _split(text, separator, options) for separator in separators}
    rows = {separator: list(filter(any, split_rows)) for separator, split_rows in all_rows.items()}
    if not all(rows.values()):
        return None

    has_header = not source.columns and str(options.get("header")).lower() != "false"
    known_title_rows = None if has_header and not source.title_rows else source.title_rows
    by_names = _reading_by_names(rows, wanted_names, known_title_rows) if has_header else None
    reading = by_names or _reading_by_shape(rows, known_title_rows, source.columns)

    data_start = reading.title_rows + has_header
    top_rows = tuple(reading.rows[:data_start])
    names = top_rows[-1] if has_header else tuple(source.columns or ())
    first_line, *_ = filter(None, all_rows[reading.separator])
    return CsvLayout(
        separator=reading.separator,
        has_bare_cr="\r" in text and "\n" not in text,
        top_rows=top_rows,
        title_rows=reading.title_rows,
        starts_with_empty_cells=len(first_line) > 1 and not any(first_line),
        names=names,
        first_rows=reading.rows[data_start:],
    )


def head_as_text(head: bytes, options: dict[str, Any]) -> str:
    """Decode a file's first bytes as the reader's `options` say. They may end within a character."""
    encoding = options.get("encoding", options.get("charset", "UTF-8"))
    try:
        return head.decode(encoding, "replace").removeprefix("\ufeff")
    except LookupError:
        raise InputError(
            f"options.encoding = {encoding!r} is unknown. Use a name such as 'windows-1252'."
        ) from None


def _split(text: str, separator: str, options: dict[str, Any]) -> list[_Row]:
    """Split a file's first lines into rows of trimmed cells, as they would be read with this separator."""
    if len(separator) > 1:
        text = text.replace(separator, _ONE_CHARACTER)
        separator = _ONE_CHARACTER
    if line_end := options.get("linesep"):
        text = text.replace(line_end, "\n")
    comment = options.get("comment")
    lines = [line for line in io.StringIO(text, newline="") if not (comment and line.startswith(comment))]
    quote = options.get("quote", '"')
    reader = csv.reader(lines, delimiter=separator, quotechar=quote or _NO_QUOTE, skipinitialspace=True)
    return [tuple(cell.strip() for cell in row) for row in reader]


def _reading_by_names(
    rows: dict[str, list[_Row]], wanted_names: set[str], known_title_rows: int | None
) -> _Reading | None:
    """Choose the separator and the header under which the most wanted names are columns, if any is.

    `rows` has the file's first rows as each separator splits them.
    """
    usual_widths = {separator: _usual_width(split_rows) for separator, split_rows in rows.items()}
    readings = [
        _Reading(separator, split_rows, title_rows)
        for separator, split_rows in rows.items()
        for title_rows in range(min(len(split_rows), _MAX_TITLE_ROWS + 1))
        if known_title_rows in (None, title_rows)
    ]

    def name_count(reading: _Reading) -> int:
        return len(wanted_names & {cell.lower() for cell in reading.rows[reading.title_rows]})

    def merit(reading: _Reading) -> tuple[int, bool, int]:
        """Rate a reading. A title may be a column's name too, and is then told by its width."""
        is_wide_enough = len(reading.rows[reading.title_rows]) >= usual_widths[reading.separator]
        return name_count(reading), is_wide_enough, -reading.title_rows

    best = max(readings, key=merit, default=None)
    return best if best and name_count(best) > 0 else None


def _reading_by_shape(
    rows: dict[str, list[_Row]], known_title_rows: int | None, columns: list[str] | None
) -> _Reading:
    """Choose the separator that gives the most rows one width, and start at the first filled row.

    That width is the number of `columns`, if the settings name them.
    """

    def share_of_regular_rows(separator: str) -> float:
        """Rate a separator. The share is rounded, so that a few odd lines do not decide between two."""
        width = len(columns) if columns else max(_usual_width(rows[separator]), 2)
        return round(sum(len(row) == width for row in rows[separator]) / len(rows[separator]), 1)

    separator = max(rows, key=share_of_regular_rows)
    split_rows = rows[separator]
    if known_title_rows is not None:
        return _Reading(separator, split_rows, known_title_rows)
    width = _usual_width(split_rows)
    filled_rows = (index for index, row in enumerate(split_rows) if sum(map(bool, row)) > width / 2)
    return _Reading(separator, split_rows, title_rows=next(filled_rows, 0))


def _usual_width(rows: list[_Row]) -> int:
    """Return the most common number of cells in a row, and of equally common ones the largest."""
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width))
