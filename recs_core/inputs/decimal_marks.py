"""Finding the decimal mark of CSV files in the numbers of their first rows."""

import re

from recs_core.config.sources import EntitySettings, EventSettings, Source
from recs_core.errors import InputError, Remedy
from recs_core.inputs.csv_layout import CsvLayout
from recs_core.inputs.sql_parts import names_in

# Numbers whose mark cannot be one that groups thousands, unlike that of 1,234.
_NUMBERS_BY_DECIMAL_MARK = {
    ",": re.compile(r"[-+]?(\d+,(\d{1,2}|\d{4,})|0,\d+|\d{1,3}([.\s']\d{3})+,\d+)"),
    ".": re.compile(r"[-+]?(\d+\.(\d{1,2}|\d{4,})|0\.\d+|\d{1,3}([,\s']\d{3})+\.\d+)"),
}
_MAYBE_GROUPED_BY_POINTS = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+")


def find_decimal_mark(layouts: list[CsvLayout], section: str, source: Source) -> str | None:
    """Return the one decimal mark that numbers in the used columns clearly have, or None.

    Spreadsheets separate by semicolons where the comma is the decimal mark. So in such a file, 1.200 is
    refused unless another number says whether it is over a thousand.
    """
    cells = _cells_of_used_columns(layouts, source)
    marks = [mark for mark, number in _NUMBERS_BY_DECIMAL_MARK.items() if any(map(number.fullmatch, cells))]
    if marks:
        return marks[0] if len(marks) == 1 else None

    has_semicolons = any(layout.separator == ";" for layout in layouts)
    doubtful = next(filter(_MAYBE_GROUPED_BY_POINTS.fullmatch, cells), None)
    if doubtful and has_semicolons:
        comma, point = (Remedy(f"{section}.decimal", mark) for mark in ",.")
        raise InputError(
            f"[{section}] has the number {doubtful}. If that point groups thousands, set {comma}. "
            f"If it is a decimal point, set {point}.",
            [comma, point],
        )
    return None


def _cells_of_used_columns(layouts: list[CsvLayout], source: Source) -> list[str]:
    """List the first rows' cells in the columns that the settings use, but for the ids, which stay text."""
    id_settings = []
    if isinstance(source, EventSettings):
        id_settings = source.id_names
    elif isinstance(source, EntitySettings):
        id_settings = [source.id]
    used_names = names_in(source.expressions) - names_in(id_settings)
    return [
        cell
        for layout in layouts
        for row in layout.first_rows
        for name, cell in zip(layout.names, row, strict=False)
        if name.lower() in used_names
    ]
