"""Guessing a CSV file's encoding, separator, title and header from its first bytes."""

import codecs
import csv
import re
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from recs_init.draft import unsure

_MAX_LINES = 200
_SEPARATORS = ("::", "\t", ";", ",", "|")  # In a tie, the earlier wins.
_NUMBER_OR_DATE = r"[-+]?\d[\d\s.:/TZ+-]*"

_Rows = list[list[str]]


@dataclass
class CsvLayout:
    """The settings that a CSV file needs besides its path, and comments on the doubtful ones, by name."""

    settings: dict[str, Any] = field(default_factory=dict)
    comments: dict[str, str] = field(default_factory=dict)

    def set_option(self, name: str, value: str) -> None:
        """Record an option of Spark's CSV reader, such as `sep`, for the config that is being drafted."""
        self.settings.setdefault("options", {})[name] = value


def guess_csv_layout(head: bytes, default_separator: str) -> CsvLayout:
    """Guess the encoding, separator, title lines and header of a CSV file that starts with `head`.

    Returns the settings that the file needs, with comments on the doubtful ones. A job assumes
    `default_separator` for this file, so only another separator is set.
    """
    layout = CsvLayout()
    text = _decode(head, layout)
    if "\r" in text and "\n" not in text:
        layout.set_option("lineSep", "\r")

    lines = [line for line in re.split(r"[\r\n]+", text) if line.strip(" \t,;")][:_MAX_LINES]
    # The right separator splits most lines into the same number of cells.
    separator = max(_SEPARATORS, key=lambda candidate: _share_of_usual_width(_split(lines, candidate)))
    if separator != default_separator:
        layout.set_option("sep", separator)
    if separator == "::":  # Such files, as from MovieLens, quote nothing, and their titles hold quotes.
        layout.set_option("quote", "")

    rows = _split(lines, separator)
    if not rows:
        return layout
    usual_width = pd.Series(map(len, rows)).mode().max()
    title_rows = _count_title_rows(rows, usual_width)
    if title_rows > 0:
        layout.settings["title_rows"] = title_rows
    if not _starts_with_a_header(rows[title_rows:]):
        layout.settings["columns"] = [f"column{number}" for number in range(1, usual_width + 1)]
        layout.comments["columns"] = unsure("the file seems to have no header, so these names are guesses.")
    return layout


def _decode(head: bytes, layout: CsvLayout) -> str:
    """Return the start of a file as text. An encoding other than UTF-8 is recorded in `layout`."""
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        layout.set_option("encoding", "UTF-16")
        return head.decode("utf-16", "ignore")
    text = head.decode("utf-8-sig", "replace")
    has_bad_bytes = "\ufffd" in text[:-3]  # `head` may end in the middle of a character.
    if not has_bad_bytes:
        return text
    layout.set_option("encoding", "windows-1252")
    layout.comments["options"] = unsure("the file is not UTF-8, and this is the usual other encoding.")
    return head.decode("windows-1252", "replace")


def _split(lines: list[str], separator: str) -> _Rows:
    """Split CSV lines into rows of cells, as they would be read with this separator."""
    if len(separator) > 1:  # The csv module takes only a single character.
        return [line.split(separator) for line in lines]
    return [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=separator)]


def _share_of_usual_width(rows: _Rows) -> float:
    """Score a guessed CSV separator: the share of its rows that have the most common number of cells.

    Rows of a single cell never count as having it. The share is rounded to tenths, so that a few odd lines do
    not decide between two separators.
    """
    widths = pd.Series([len(row) for row in rows if len(row) > 1], dtype=int)
    if widths.empty:
        return 0
    return round(widths.value_counts().max() / len(rows), 1)


def _count_title_rows(rows: _Rows, usual_width: int) -> int:
    """Count the lines of a title above a CSV file's table, for the setting `title_rows`.

    The table starts at the first row that has the usual number of cells and is mostly filled, or else at the
    last row.
    """
    for index, row in enumerate(rows):
        filled_cells = sum(1 for cell in row if cell)
        if len(row) == usual_width and filled_cells > usual_width / 2:
            return index
    return len(rows) - 1


def _starts_with_a_header(rows: _Rows) -> bool:
    """Say whether the first row is a header: it has no number or date, and no cell recurs in its column."""
    first_row, *later_rows = rows
    if any(re.fullmatch(_NUMBER_OR_DATE, cell) for cell in first_row):
        return False
    for row in later_rows:
        if row == first_row:  # Files that were joined end to end repeat the header.
            continue
        if any(cell and cell == cell_below for cell, cell_below in zip(first_row, row, strict=False)):
            return False
    return True
