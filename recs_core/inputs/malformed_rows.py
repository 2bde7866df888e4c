"""Finding the rows of a CSV or JSON table whose cells cannot be trusted."""

import re
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from pyspark.sql import Column
from pyspark.sql import functions as F

from recs_core.errors import Advice
from recs_core.inputs.rejects import Check
from recs_core.inputs.table import MALFORMED_REASON, MALFORMED_TEXT, Table, quoted
from recs_core.spark.barrier import optimiser_barrier

_UNCLOSED_QUOTE = "unclosed quote"
_UNPARSED = "malformed row"
_MAX_TEXT_LENGTH = 1000  # An unclosed quote can take in the whole rest of a file.


class _Defect(NamedTuple):
    """One way in which a row can be malformed."""

    reason: str
    applies: Column  # True in the rows that have the defect.
    row_text: Column  # What to show of such a row.


def mark_malformed_rows(table: Table) -> Table:
    """Mark the rows of a CSV or JSON table whose cells cannot be trusted, so that they get rejected.

    Such a row gets its defect in `MALFORMED_REASON`, and its text in `MALFORMED_TEXT`. Both are null in other
    rows. On entry, `MALFORMED_TEXT` has only the lines that Spark's reader could not parse.
    """
    defects = []
    # Only CSV has a separator. A user who sets multiLine has said what is meant.
    if table.separator and table.source.option("multiLine") is None:
        defects.append(_unclosed_quote(table, table.separator))
    defects.append(_unparsed_line(table, allows_short_lines=table.source.option("mode") == "permissive"))

    reason = F.coalesce(*(F.when(defect.applies, defect.reason) for defect in defects))
    text = F.coalesce(
        *(F.when(F.col(MALFORMED_REASON) == defect.reason, defect.row_text) for defect in defects)
    )
    # Spark 3.5 would take minutes to compile a copy of this column for each filter that uses it.
    text = F.when(optimiser_barrier(), text)
    marked = table.frame.withColumn(MALFORMED_REASON, reason).withColumn(MALFORMED_TEXT, text)
    return replace(table, frame=marked)


def malformed_row_checks(table: Table) -> list[Check]:
    """Return the checks that reject a CSV or JSON table's malformed rows. Other formats need none.

    The rows were marked in `MALFORMED_REASON` when the table was opened. A single row that fails a fatal
    check stops the job, since the cause is a setting of the reader.
    """
    if not table.is_text:
        return []
    reason = F.col(MALFORMED_REASON)
    return [
        Check(_UNCLOSED_QUOTE, reason == _UNCLOSED_QUOTE, _unclosed_quote_advice(table), is_fatal=True),
        Check(_UNPARSED, reason == _UNPARSED, partial(_unparsed_line_advice, table)),
    ]


def _unparsed_line(table: Table, allows_short_lines: bool) -> _Defect:
    """Find the lines that Spark's reader could not split into the table's columns.

    The reader leaves their text in `MALFORMED_TEXT`. With `allows_short_lines`, a CSV line that only has too
    few fields is accepted.
    """
    line = F.col(MALFORMED_TEXT)
    if table.separator and allows_short_lines:
        line = F.when(_field_count(line, table.separator) >= len(table.names), line)
    return _Defect(_UNPARSED, line.isNotNull(), line)


def _unclosed_quote(table: Table, separator: str) -> _Defect:
    """Find the CSV rows in which a stray quote has made the following rows part of one value.

    No parser reports this, since a quoted value may hold line breaks. Those rows would be lost silently.
    """
    unparsed_line = F.col(MALFORMED_TEXT)
    cells = [quoted(name) for name in table.names]
    rejoined_cells = F.concat_ws(separator, *(F.coalesce(cell, F.lit("")) for cell in cells))
    row_text = F.coalesce(unparsed_line, rejoined_cells)
    # Unlike OR, `greatest` skips nulls.
    has_line_break = F.greatest(F.lit(False), *(text.contains("\n") for text in (unparsed_line, *cells)))
    # A value with line breaks is valid CSV, so it is a defect only if its lines resemble the table's rows.
    applies = has_line_break & _lines_look_like_rows(row_text, separator, len(cells))
    return _Defect(_UNCLOSED_QUOTE, applies, F.substring(row_text, 1, _MAX_TEXT_LENGTH))


def _lines_look_like_rows(row_text: Column, separator: str, column_count: int) -> Column:
    """Say whether the lines of one parsed CSV row look like rows themselves, and not like prose.

    If so, a stray quote has joined several rows into one. With three columns, the first text looks like rows
    and the second does not:

        u1,i1,12 inch           u1,i1,Leave it at the door,
        u2,i2,ok                or else, if I am out, next door
    """
    lines = F.filter(F.split(row_text, r"[\r\n]+"), lambda line: F.trim(line) != "")
    first_line = F.get(lines, 0)
    later_lines = F.slice(lines, 2, F.size(lines))
    separator_pattern = _literal_pattern(separator)

    def first_field_has_a_space(line: Column) -> Column:
        return line.rlike(rf"^((?!{separator_pattern})\S)*(?!{separator_pattern})\s")

    def is_clearly_a_row(line: Column) -> Column:
        # In prose a space follows a comma, so such a separator is not counted.
        has_enough_fields = F.size(F.split(line, f"{separator_pattern}(?! )")) >= column_count
        # Words at the start of a line suggest prose, unless the real row starts with words too.
        words_are_expected = first_field_has_a_space(first_line) & line.rlike(r"^\S")
        return has_enough_fields & (~first_field_has_a_space(line) | words_are_expected)

    def has_exact_width(line: Column) -> Column:
        return _field_count(line, separator) == column_count

    later_count = F.size(later_lines)
    most_are_clearly_rows = 2 * F.size(F.filter(later_lines, is_clearly_a_row)) > later_count
    exact_count = F.size(F.filter(later_lines, has_exact_width))
    # One separator in each line is common in prose, so this test needs more than two columns.
    many_have_exact_width = (exact_count >= 3) & (exact_count >= 0.8 * later_count) & F.lit(column_count > 2)
    first_is_a_whole_row = _field_count(first_line, separator) >= column_count
    return first_is_a_whole_row & (most_are_clearly_rows | many_have_exact_width)


def _field_count(line: Column, separator: str) -> Column:
    """Count the fields of a line, with no regard for quotes."""
    return F.size(F.split(line, _literal_pattern(separator)))


def _literal_pattern(separator: str) -> str:
    """Return a regular expression that matches exactly this separator, as one group."""
    return f"(?:{re.escape(separator)})"


def _unclosed_quote_advice(table: Table) -> Advice:
    """Advise the reader's options for a CSV file in which a stray quote joins rows into one value."""
    row_per_line = table.option_remedy("multiLine", False)
    no_quotes = table.option_remedy("quote", "")
    backslash = table.option_remedy("escape", "\\")
    accept = table.option_remedy("multiLine", True)
    return Advice(
        "A quote there opens a value that takes in the rows after it. "
        f"To read each line as a row, set {row_per_line}. If the file quotes nothing, set {no_quotes}. "
        f'If it writes a quote as \\", set {backslash}. If such values are meant, set {accept}.',
        [row_per_line, no_quotes, backslash, accept],
    )


def _unparsed_line_advice(table: Table) -> Advice:
    """Read the first line that Spark could not parse, and advise by what is wrong with that line."""
    unparsed_rows = table.frame.where(F.col(MALFORMED_REASON) == _UNPARSED)
    # The whole row is selected too, since Spark parses only the columns that a query uses.
    [row] = unparsed_rows.select(MALFORMED_TEXT, *map(quoted, table.names)).head(1)
    line = row[MALFORMED_TEXT]

    if not table.separator:  # The table is JSON.
        multiline = table.option_remedy("multiLine", True)
        return Advice(f"Write a JSON object on each line, or for one array set {multiline}.", [multiline])

    field_count = line.count(table.separator) + 1
    column_count = len(table.source_names)
    if field_count < column_count:
        permissive = table.option_remedy("mode", "PERMISSIVE")
        return Advice(
            f"That line has {field_count} of {column_count} fields. "
            f"If its last cells are simply empty, set {permissive}.",
            [permissive],
        )
    backslash = table.option_remedy("escape", "\\")
    return Advice(
        f'Check the separator and the quoting. If a quote is written \\", set {backslash}.', [backslash]
    )
